// Reads and adds to the rows of tables of which each sample has its own: [sample][row][size].
#include "kernels/simd/vector.hpp"
#include "runtime/operation.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {
namespace {

// Each sample has `entries` places among its rows. With a `stride` of 0 they all have the same.
struct Places {
    const Size* data;
    Size stride, entries, rows, size;

    // Calls body(offset of the row, offset of the entry, size) for some of a sample's entries.
    // The first is -1 for padding.
    template <class Body>
    INLINE void for_each(Size sample, Range own, const Body& body) const {
        const auto run = [&](auto length) INLINED {
            const Size* places = data + sample * stride;
            const Size table = sample * rows * length, first = sample * entries * length;
#pragma GCC unroll 4
            for (Size i = own.begin; i < own.end; ++i) {
                body(places[i] < 0 ? -1 : table + places[i] * length, first + i * length, length);
            }
        };
        size == 1 ? run(std::integral_constant<Size, 1>{}) : run(size);
    }
};

template <class T>
void look_up_own(const T* tables, const Size* indices, T* y, Size samples, Size stride,
                 Size entries, Size rows, Size size) {
    if (entries == 0) return;
    const Places places{indices, stride, entries, rows, size};
    const Size cycles = size == 1 ? 1 : 8 + 2 * size / width<T>;
    parallel_for(samples * entries, cycles, [=](Size begin, Size end) {
        for (Size sample = begin / entries; sample * entries < end; ++sample) {
            const Size first = sample * entries;
            const Range own{std::max<Size>(begin - first, 0), std::min(end - first, entries)};
            places.for_each(sample, own, [=](Size row, Size entry, auto length) INLINED {
                if (row < 0) [[unlikely]]
                    return fill(y + entry, length);
                length == 1 ? void(y[entry] = tables[row]) : copy(tables + row, y + entry, length);
            });
        }
    });
}

template <class T>
void scatter_own(const T* x, const Size* indices, T* tables, Size samples, Size stride,
                 Size entries, Size rows, Size size) {
    const Places places{indices, stride, entries, rows, size};
    const Size cycles = 4 + 2 * entries + (2 * entries + rows) * size / width<T>;
    parallel_for(samples, cycles, [=](Size begin, Size end) {
        fill(tables + begin * rows * size, (end - begin) * rows * size);
        for (Size sample = begin; sample < end; ++sample) {
            places.for_each(sample, {0, entries}, [=](Size row, Size entry, auto length) INLINED {
                if (row < 0) [[unlikely]]
                    return;
                length == 1 ? void(tables[row] += x[entry])
                            : add_to(x + entry, tables + row, length);
            });
        }
    });
}

}  // namespace

void define_own_rows(OperationTable& table) {
    define<look_up_own<float>, look_up_own<double>>(
        table, "look_up_own", "tables indices y samples stride entries rows size");
    define<scatter_own<float>, scatter_own<double>>(
        table, "scatter_own", "x indices tables samples stride entries rows size");
}

}  // namespace grenade::GRENADE_ISA
