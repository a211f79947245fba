// The order of each row. Equals keep their order and NaN comes last, so every method agrees.
// And the places of numbers in a row that is in order.
#include <bit>
#include <functional>
#include <numeric>

#include "kernels/simd/lanes.hpp"
#include "runtime/memory.hpp"
#include "runtime/operation.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {
namespace {

// Integers in the order of the numbers.
template <class V>
INLINE auto keys_of(V x) {
    using T = Scalar<V>;
    if constexpr (std::is_integral_v<T>) {
        return x;
    } else {
        constexpr Int<T> most = std::numeric_limits<Int<T>>::max();
        const auto bits = bits_as<Vec<Int<T>>>(x), size = bits & most;
        return x != x ? splat(most) : x == 0 ? Vec<Int<T>>{} : bits < 0 ? -size : size;
    }
}

// Calls exchange(i, j) on the pairs of Batcher's merge exchange, which sorts any count.
template <class Exchange>
INLINE void for_network(Size count, const Exchange& exchange) {
    const Size half = Size(std::bit_ceil(Word(count))) / 2;
    for (Size bit = half; bit > 0; bit /= 2) {
        for (Size rest = half, first = 0, gap = bit;; gap = rest - bit, rest /= 2, first = bit) {
            for (Size run = first; run + gap < count; run += 2 * bit) {
                for (Size i = run; i < std::min(run + bit, count - gap); ++i) exchange(i, i + gap);
            }
            if (rest == bit) break;
        }
    }
}

// Each row has a lane, as a network compares the same places whatever they hold.
template <class T>
void sort_in_lanes(const T* x, Size* y, Size rows, Size count) {
    using Key = Int<T>;
    constexpr Size lanes = width<T>;
    const Workspace<T> turned(count * lanes);
    const Workspace<Key> keys(2 * count * lanes);
    Key* const places = keys + count * lanes;
    for (Size first = 0; first < rows; first += lanes) {
        const Size own = std::min(lanes, rows - first);
        into_lanes<T>(x + first * count, own, count, turned);
        for (Size i = 0; i < count; ++i) {
            store<Key>(keys + i * lanes, keys_of(load<T>(turned + i * lanes)));
            store(places + i * lanes, splat(Key(i)));
        }
        for_network(count, [&](Size i, Size j) INLINED {
            const auto a = load<Key>(keys + i * lanes), b = load<Key>(keys + j * lanes);
            const auto p = load(places + i * lanes), q = load(places + j * lanes);
            const auto swaps = (b < a) | ((b == a) & (q < p));
            store<Key>(keys + i * lanes, swaps ? b : a), store(places + i * lanes, swaps ? q : p);
            store<Key>(keys + j * lanes, swaps ? a : b), store(places + j * lanes, swaps ? p : q);
        });
        out_of_lanes<Key>(places, own, count, keys);
        std::copy_n(keys + 0, own * count, y + first * count);
    }
}

// A byte of the key at a time, from the lowest. Place is wide enough to count the row.
template <class Place, class T>
void sort_by_radix(const T* x, Size* y, Size count) {
    using Key = std::make_unsigned_t<Int<T>>;
    struct Item {
        Key key;
        Place place;
    };
    constexpr int digits = sizeof(Key);
    const auto digit_of = [](Key key, int digit) INLINED { return key >> 8 * digit & 255; };
    const Workspace<Item> memory(2 * count);
    Item *from = memory, *to = memory + count;
    Place starts[digits][256] = {};
    for_vectors<T>(Long{count}, [&](Size i, auto n) INLINED {
        Int<T> keys[width<T>];
        store(keys, keys_of(load(x + i, n)) ^ std::numeric_limits<Int<T>>::min());
        for (Size j = 0; j < n; ++j) {
            from[i + j] = {Key(keys[j]), Place(i + j)};
            unroll<digits>([&](auto digit) INLINED { ++starts[digit][digit_of(keys[j], digit)]; });
        }
    });
    for (int digit = 0; digit < digits; ++digit) {
        Place* const next = starts[digit];
        if (next[digit_of(from->key, digit)] == count) continue;
        std::exclusive_scan(next, next + 256, next, Place{0});
        for_polling({0, count}, [&](Size i) INLINED {
            const Item item = from[i];
            to[next[digit_of(item.key, digit)]++] = item;
        });
        std::swap(from, to);
    }
    for_polling({0, count}, [&](Size i) INLINED { y[i] = from[i].place; });
}

template <class T>
void arg_sort_as(const T* x, Size* y, Size rows, Size count) {
    if (rows == 0 || count == 0) return;
    const Size depth = std::bit_width(Word(count)),
               by_network = count * (8 + 3 * depth * depth / 2);
    const Size by_radix = Size(sizeof(T)) * (500 + 5 * count);
    if (count <= 1024 && by_network < std::min(rows, width<T>) * by_radix) {
        return parallel_blocks(rows, width<T>, by_network, [=](Size begin, Size end) {
            sort_in_lanes(x + begin * count, y + begin * count, end - begin, count);
        });
    }
    const bool is_short = count <= std::numeric_limits<std::uint32_t>::max();
    const auto sort = is_short ? sort_by_radix<std::uint32_t, T> : sort_by_radix<Size, T>;
    parallel_for(rows, by_radix, [=](Size begin, Size end) {
        for (Size row = begin; row < end; ++row) sort(x + row * count, y + row * count, count);
    });
}

template <class T>
void arg_sort(const void* x, Size* y, Size rows, Size count, Size integers) {
    if (integers) return arg_sort_as(static_cast<const Size*>(x), y, rows, count);
    arg_sort_as(static_cast<const T*>(x), y, rows, count);
}

// Several bisections go in step, so that none waits on its loads.
template <class T, class IsBefore>
void bisect(const T* table, Size size, const T* x, Size* y, Size count, IsBefore is_before) {
    const auto some = [&](Size first, auto n) INLINED {
        const T* places[decltype(n)::value];
        unroll<n>([&](auto i) INLINED { places[i] = table; });
        for (Size left = size; left > 1; left -= left / 2) {
            unroll<n>([&](auto i) INLINED {
                places[i] += left / 2 & -Size(is_before(places[i][left / 2], x[first + i]));
            });
        }
        unroll<n>([&](auto i) INLINED {
            y[first + i] = places[i] - table + is_before(*places[i], x[first + i]);
        });
    };
    constexpr std::integral_constant<int, 8> several;
    Size i = 0;
    for (; i + several <= count; i += several) some(i, several);
    for (; i < count; ++i) some(i, std::integral_constant<int, 1>{});
}

template <class T, class IsBefore>
void count_before_as(const T* table, const T* x, Size* y, Size tables, Size size, Size each) {
    constexpr Size block = 256;
    const Size cycles = 3 * block * std::bit_width(Word(size));
    parallel_blocks(tables * each, block, cycles, [=](Size begin, Size end) {
        while (begin < end) {
            const Size own = begin / each, stop = std::min(end, (own + 1) * each);
            bisect(table + own * size, size, x + begin, y + begin, stop - begin, IsBefore{});
            begin = stop;
        }
    });
}

// How many entries of a table that is in order, and not empty, are below each of its `each`
// numbers.
template <class T>
void count_before(const void* table, const void* x, Size* y, Size tables, Size size, Size each,
                  Size or_equal, Size integers) {
    const auto run = [&]<class U>(const U* entries) {
        const auto count =
            or_equal ? count_before_as<U, std::less_equal<>> : count_before_as<U, std::less<>>;
        count(entries, static_cast<const U*>(x), y, tables, size, each);
    };
    integers ? run(static_cast<const Size*>(table)) : run(static_cast<const T*>(table));
}

}  // namespace

void define_sort(OperationTable& table) {
    define<arg_sort<float>, arg_sort<double>>(table, "arg_sort", "x y rows count integers");
    define<count_before<float>, count_before<double>>(
        table, "count_before", "table x y tables size each or_equal integers");
}

}  // namespace grenade::GRENADE_ISA
