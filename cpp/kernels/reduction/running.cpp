// Walks along the middle axis of [outer][count][inner], in order: running sums, and the places of
// extremes. Also sorts rows.
#include <algorithm>
#include <functional>

#include "kernels/simd/vector.hpp"
#include "runtime/operation.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {
namespace {

constexpr Size strip = 64;

// Calls body(item, column, columns) on strips of the inner axis.
template <class Body>
void for_strips(Size outer, Size count, Size inner, const Body& body) {
    const Size strips = ceil_divide(inner, strip);
    parallel_for(outer * strips, 4 + count * std::min(inner, strip), [&](Size begin, Size end) {
        Size item = begin / strips, column = begin % strips * strip;
        for (Size task = begin; task < end; ++task) {
            body(item, column, std::min(strip, inner - column));
            if ((column += strip) >= inner) column = 0, ++item;
        }
    });
}

// The first of equals wins, and the first NaN beats every number.
template <class Beats, class T>
void find_extremes(const T* x, Size* y, Size outer, Size count, Size inner) {
    if (count == 0) return fill(y, outer * inner);
    for_strips(outer, count, inner, [=](Size item, Size first, Size columns) {
        for (Size column = first; column < first + columns; ++column) {
            const T* line = x + item * count * inner + column;
            T best = line[0];
            Size place = 0;
            for (Size i = 1; i < count && best == best; ++i) {
                const T value = line[i * inner];
                // By arithmetic, since a branch here would often be guessed wrong.
                place += (i - place) & -Size(Beats{}(value, best) | (value != value));
                best = Beats{}(best, value) ? best : value;
            }
            y[item * inner + column] = place;
        }
    });
}

template <class T>
void arg_reduce_as(Name function, const T* x, Size* y, Size outer, Size count, Size inner) {
    if (function == "max"_name) return find_extremes<std::greater<T>>(x, y, outer, count, inner);
    if (function == "min"_name) return find_extremes<std::less<T>>(x, y, outer, count, inner);
    fail_unknown("extreme");
}

template <class T>
void arg_reduce(Name function, const void* x, Size* y, Size outer, Size count, Size inner,
                Size integers) {
    if (integers)
        return arg_reduce_as(function, static_cast<const Size*>(x), y, outer, count, inner);
    arg_reduce_as(function, static_cast<const T*>(x), y, outer, count, inner);
}

// Equals keep their order, and NaN comes last.
template <class T>
void arg_sort_as(const T* x, Size* y, Size rows, Size count) {
    parallel_for(rows, 4 + 50 * count, [=](Size begin, Size end) {
        Pacer pace;
        for (Size row = begin; row < end; ++row) {
            const T* line = x + row * count;
            Size* places = y + row * count;
            for (Size i = 0; i < count; ++i) places[i] = i;
            std::sort(places, places + count, [&](Size i, Size j) {
                pace(10);
                const T a = line[i], b = line[j];
                if (a < b || b < a) return a < b;
                return (a != a) == (b != b) ? i < j : b != b;
            });
        }
    });
}

template <class T>
void arg_sort(const void* x, Size* y, Size rows, Size count, Size integers) {
    if (integers) return arg_sort_as(static_cast<const Size*>(x), y, rows, count);
    arg_sort_as(static_cast<const T*>(x), y, rows, count);
}

template <class T>
void cumulate_as(const void* source, void* target, Size outer, Size count, Size inner,
                 bool reverse) {
    if (count == 0) return;
    const T* x = static_cast<const T*>(source);
    T* y = static_cast<T*>(target);
    const Size step = reverse ? -inner : inner;
    for_strips(outer, count, inner, [=](Size item, Size column, Size columns) {
        const Size start = (item * count + (reverse ? count - 1 : 0)) * inner + column;
        if (inner == 1) {
            T sum = 0;
            for (Size i = 0, at = start; i < count; ++i, at += step) y[at] = sum += x[at];
            return;
        }
        for_vectors<T>(columns, [&](Size offset, auto n) INLINED {
            Vec<T> sum{};
            for (Size i = 0, at = start + offset; i < count; ++i, at += step) {
                store(y + at, sum += load(x + at, n), n);
            }
        });
    });
}

// Integers are added without a sign, so that they wrap.
template <class T>
void cumulate(const void* x, void* y, Size outer, Size count, Size inner, Size reverse,
              Size integers) {
    if (integers) return cumulate_as<Word>(x, y, outer, count, inner, reverse);
    cumulate_as<T>(x, y, outer, count, inner, reverse);
}

void count_up(Size* y, Size count) {
    for_vectors<Size>(count,
                      [=](Size i, auto n) INLINED { store(y + i, lane_numbers<Size>() + i, n); });
}

}  // namespace

void define_running(OperationTable& table) {
    define<arg_reduce<float>, arg_reduce<double>>(table, "arg_reduce",
                                                  "function x y outer count inner integers");
    define<arg_sort<float>, arg_sort<double>>(table, "arg_sort", "x y rows count integers");
    define<cumulate<float>, cumulate<double>>(table, "cumulate",
                                              "x y outer count inner reverse integers");
    define<count_up>(table, "count_up", "y count");
}

}  // namespace grenade::GRENADE_ISA
