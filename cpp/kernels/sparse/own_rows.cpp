// Reads and writes the rows of tables of which each sample has its own: [sample][row][size].
#include "kernels/simd/shuffle.hpp"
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

// The same few columns of short rows, for as many samples at a time as a vector holds.
template <class T>
void pick_columns(const T* x, const Size* places, T* y, Size samples, Size entries, Size rows) {
    const Size together = width<T> / std::max(rows, entries);
    Vec<Int<T>> from = splat(Int<T>(-1));
    for (Size i = 0; i < together * entries; ++i) {
        if (places[i % entries] >= 0) from[i] = Int<T>(i / entries * rows + places[i % entries]);
    }
    const auto picked = [=](Vec<T> own)
                            INLINED { return from < 0 ? Vec<T>{} : permuted(own, from); };
    parallel_for(samples, 2, [=](Size begin, Size end) {
        Size sample = begin;
        for (; sample + width<T> <= end; sample += together) {  // the next covers each one's excess
            store(y + sample * entries, picked(load(x + sample * rows)));
        }
        for (; sample < end; ++sample) {
            store(y + sample * entries, picked(load(x + sample * rows, rows)), entries);
        }
    });
}

template <class T>
void look_up_own(const T* tables, const Size* indices, T* y, Size samples, Size stride,
                 Size entries, Size rows, Size size) {
    if (entries == 0) return;
    const bool fits = rows > 0 && std::max(rows, entries) <= width<T> && vector_bytes >= 32;
    if (fits && stride == 0 && size == 1)
        return pick_columns(tables, indices, y, samples, entries, rows);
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

// The other rows stay as they are.
template <class T>
void put_own(const T* x, const Size* indices, T* tables, Size samples, Size stride, Size entries,
             Size rows, Size size) {
    const Places places{indices, stride, entries, rows, size};
    parallel_for(samples, 4 + 2 * entries * (1 + size / width<T>), [=](Size begin, Size end) {
        for (Size sample = begin; sample < end; ++sample) {
            places.for_each(sample, {0, entries}, [=](Size row, Size entry, auto length) INLINED {
                if (row < 0) [[unlikely]]
                    return;
                length == 1 ? void(tables[row] = x[entry]) : copy(x + entry, tables + row, length);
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
    define<put_own<float>, put_own<double>>(table, "put_own",
                                            "x indices tables samples stride entries rows size");
}

}  // namespace grenade::GRENADE_ISA
