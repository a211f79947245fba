// Rows that go to the places that indices name, in a dense array that is zero elsewhere.
#include "kernels/simd/sums.hpp"
#include "runtime/operation.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {
namespace {

// y[indices[i]] += x[i], for the indices in `own`. A partial vector would make the next entry for
// the same row wait until it had been stored, so a row's end is added an element at a time.
template <class T, class Length>
void add_own_rows(const T* x, const Size* indices, T* y, Size entries, Length length, Range own) {
    const Size size = length;  // often known when compiling
    constexpr Size entries_between_polls = 4096;
    for (Size first = 0; first < entries; first += entries_between_polls) {
        if (first > 0) poll_interrupt(entries_between_polls * (2 + size / width<T>));
        for (Size i = first, end = std::min(first + entries_between_polls, entries); i < end; ++i) {
            if (indices[i] < own.begin || indices[i] >= own.end) continue;
            const T* source = x + i * size;
            T* row = y + indices[i] * size;
            Size j = 0;
            for (; j + width<T> <= size; j += width<T>)
                store(row + j, load(row + j) + load(source + j));
#pragma GCC unroll 4
            for (; j < size; ++j) row[j] += source[j];
        }
    }
}

// The transpose of look_up. Each row sums its entries in the order they came, piece by piece.
template <class T>
void scatter_rows(const T* x, const Size* indices, T* y, Size entries, Size rows, Size size) {
    if (rows == 0 || size == 0) return;
    // Each thread reads every index to find its own, which only long rows repay.
    const Size cycles = size < 16 * width<T> ? 0 : (1 + entries / rows) * 2 * size / width<T>;
    // Each piece of the entries costs a pass over y.
    const auto sum = [=](Range part, const Totals<T>& totals) {
        parallel_shares(rows, cycles, [=](Size begin, Size end) {
            fill(totals.data + begin * size, (end - begin) * size);
            const auto add = [&](auto length) {
                add_own_rows(x + part.begin * size, indices + part.begin, totals.data, part.size(),
                             length, {begin, end});
            };
            size <= 4 ? with_constant<4>(size, add) : add(size);
        });
    };
    sum_in_pieces<T>({0, entries}, std::max(2 * longest_sum, 32 * rows),
                     {y, 1, rows * size, rows * size}, sum);
}

// The dense form of what sum_by_row writes.
template <class T>
void spread_rows(const Size* touched, const T* sums, T* y, Size rows, Size size) {
    const Size *listed = touched + 1, *last = listed + touched[0];
    parallel_for(rows, 1 + 2 * size / width<T>, [=](Size begin, Size end) {
        fill(y + begin * size, (end - begin) * size);
        for (const Size* row = std::lower_bound(listed, last, begin); row < last && *row < end;
             ++row) {
            copy(sums + (row - listed) * size, y + *row * size, size);
        }
    });
}

}  // namespace

void define_scatter(OperationTable& table) {
    define<scatter_rows<float>, scatter_rows<double>>(table, "scatter_rows",
                                                      "x indices y entries rows size");
    define<spread_rows<float>, spread_rows<double>>(table, "spread_rows",
                                                    "touched sums y rows size");
}

}  // namespace grenade::GRENADE_ISA
