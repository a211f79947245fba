// Walks along the middle axis of [outer][count][inner], in order: running sums and products, and
// the places of extremes.
#include <algorithm>
#include <functional>

#include "kernels/simd/lanes.hpp"
#include "runtime/memory.hpp"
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

// The best so far in each lane, and its place. The first of equals wins, and the first NaN beats
// every number.
template <class Beats, class T>
struct Leaders {
    Vec<T> best;
    Vec<Int<T>> places;

    INLINE void meet(Vec<T> values, Vec<Int<T>> own) {
        const auto wins = Beats{}(values, best) | ((values != values) & (best == best));
        best = wins ? values : best, places = wins ? own : places;
    }
};

// Each lane takes a line of its own. read(i) gives element i of them all.
template <class Beats, class T, class Read>
INLINE void find_in_lanes(const Read& read, Size count, Size* y, Size lines) {
    Leaders<Beats, T> leaders{read(0), {}};
    for (Size i = 1; i < count; ++i) leaders.meet(read(i), splat(Int<T>(i)));
    Int<T> places[width<T>];
    store(places, leaders.places);
    std::copy_n(places, lines, y);
}

// For a line of at least a vector, which all the lanes share.
template <class Beats, class T>
Size find_in_line(const T* line, Size count) {
    Leaders<Beats, T> leaders{load(line), lane_numbers<T>()};
    for (Size i = width<T>; i < count; i += width<T>) {
        const Size first = std::min(i, count - width<T>);
        leaders.meet(load(line + first), lane_numbers<T>() + Int<T>(first));
    }
    Size place = leaders.places[0];
    for (int lane = 1; lane < width<T>; ++lane) {
        const Size other = leaders.places[lane];
        const T earlier = line[std::min(place, other)], later = line[std::max(place, other)];
        const bool is_later = Beats{}(later, earlier) | ((later != later) & (earlier == earlier));
        place = is_later ? std::max(place, other) : std::min(place, other);
    }
    return place;
}

template <class Beats, class T>
void find_extremes(const T* x, Size* y, Size outer, Size count, Size inner) {
    constexpr Size lanes = width<T>;
    if (count == 0 || inner == 0) return fill(y, outer * inner);
    if (count > std::numeric_limits<Int<T>>::max()) {
        fail(Failure::Cause::bad_value, "argmax and argmin take an axis of under 2**31 elements");
    }
    if (inner > 1) {
        return for_strips(outer, count, inner, [=](Size item, Size first, Size columns) {
            for_vectors<T>(columns, [&](Size column, auto n) INLINED {
                const T* lines = x + item * count * inner + first + column;
                find_in_lanes<Beats, T>([&](Size i) INLINED { return load(lines + i * inner, n); },
                                        count, y + item * inner + first + column, n);
            });
        });
    }
    if (count >= 2 * lanes) {
        return parallel_for(outer, 60 + 3 * count / lanes, [=](Size begin, Size end) {
            for (Size i = begin; i < end; ++i) y[i] = find_in_line<Beats>(x + i * count, count);
        });
    }
    parallel_blocks(outer, lanes, 20 + 12 * count, [=](Size begin, Size end) {
        alignas(cache_line) T turned[2 * lanes][lanes];
        for (Size first = begin; first < end; first += lanes) {
            const Size lines = std::min(lanes, end - first);
            into_lanes(x + first * count, lines, count, turned[0]);
            find_in_lanes<Beats, T>([&](Size i) INLINED { return load(turned[i]); }, count,
                                    y + first, lines);
        }
    });
}

template <class T>
void arg_reduce_as(Name function, const T* x, Size* y, Size outer, Size count, Size inner) {
    if (function == "max"_name) return find_extremes<std::greater<>>(x, y, outer, count, inner);
    if (function == "min"_name) return find_extremes<std::less<>>(x, y, outer, count, inner);
    fail_unknown("extreme");
}

template <class T>
void arg_reduce(Name function, const void* x, Size* y, Size outer, Size count, Size inner,
                Size integers) {
    if (integers)
        return arg_reduce_as(function, static_cast<const Size*>(x), y, outer, count, inner);
    arg_reduce_as(function, static_cast<const T*>(x), y, outer, count, inner);
}

struct Lines {
    Size outer, count, inner;
    bool reverse;
};

// y[i] = step(total, x[i], factors[i]), where each line's total begins as `first`. The step takes
// vectors or scalars. One that has no factors is given x for them.
template <class T, class Step>
void run_along(Lines lines, T first, const T* x, const T* factors, T* y, const Step& step) {
    const Size outer = lines.outer, count = lines.count, inner = lines.inner;
    if (count == 0) return;
    if (inner == 1 && count <= tiny_row_length) {
        return parallel_blocks(outer, width<T>, 8 * count, [=](Size begin, Size end) {
            for_vectors<T>(end - begin, [&](Size done, auto n) INLINED {
                const Size start = (begin + done) * count;
                T turned[tiny_row_length * width<T>], others[tiny_row_length * width<T>];
                into_lanes(x + start, n, count, turned);
                if (factors != x) into_lanes(factors + start, n, count, others);
                const T* const own = factors != x ? others : turned;
                Vec<T> total = splat(first);
                for (Size i = 0; i < count; ++i) {
                    const Size at = (lines.reverse ? count - 1 - i : i) * width<T>;
                    store(turned + at, step(total, load(turned + at), load(own + at)));
                }
                out_of_lanes(turned, n, count, y + start);
            });
        });
    }
    const Size stride = lines.reverse ? -inner : inner;
    for_strips(outer, count, inner, [=](Size item, Size column, Size columns) {
        const Size start = (item * count + (lines.reverse ? count - 1 : 0)) * inner + column;
        if (inner == 1) {
            T total = first;
            for (Size i = 0, at = start; i < count; ++i, at += stride) {
                y[at] = step(total, x[at], factors[at]);
            }
            return;
        }
        for_vectors<T>(columns, [&](Size offset, auto n) INLINED {
            Vec<T> total = splat(first);
            for (Size i = 0, at = start + offset; i < count; ++i, at += stride) {
                store(y + at, step(total, load(x + at, n), load(factors + at, n)), n);
            }
        });
    });
}

// Integers go without a sign, so that they wrap.
template <class T, class Step>
void run_along_either(Lines lines, bool integers, int first, const void* x, void* y, Step step) {
    const auto run = [&]<class U>(U* target) {
        const U* source = static_cast<const U*>(x);
        run_along(lines, U(first), source, source, target, step);
    };
    integers ? run(static_cast<Word*>(y)) : run(static_cast<T*>(y));
}

template <class T>
void cumulate(const void* x, void* y, Size outer, Size count, Size inner, Size reverse,
              Size integers) {
    run_along_either<T>({outer, count, inner, reverse != 0}, integers, 0, x, y,
                        [](auto& total, auto term, auto) INLINED { return total += term; });
}

template <class T>
void running_product(const void* x, void* y, Size outer, Size count, Size inner, Size integers) {
    run_along_either<T>({outer, count, inner, false}, integers, 1, x, y,
                        [](auto& total, auto factor, auto) INLINED { return total *= factor; });
}

// A total is multiplied by factor i on its way between places i - 1 and i. Zero stays zero.
template <class T>
void discounted_sum(const T* x, const T* factors, T* y, Size outer, Size count, Size inner,
                    Size reverse) {
    run_along({outer, count, inner, reverse != 0}, T(0), x, factors, y,
              [=]<class V>(V& total, V term, V factor) INLINED {
                  const V sum = term + (reverse ? total : total == 0 ? V{} : total * factor);
                  total = !reverse ? sum : sum == 0 ? V{} : sum * factor;
                  return sum;
              });
}

void count_up(Size* y, Size count) {
    for_vectors<Size>(count,
                      [=](Size i, auto n) INLINED { store(y + i, lane_numbers<Size>() + i, n); });
}

}  // namespace

void define_running(OperationTable& table) {
    define<arg_reduce<float>, arg_reduce<double>>(table, "arg_reduce",
                                                  "function x y outer count inner integers");
    define<cumulate<float>, cumulate<double>>(table, "cumulate",
                                              "x y outer count inner reverse integers");
    define<running_product<float>, running_product<double>>(table, "running_product",
                                                            "x y outer count inner integers");
    define<discounted_sum<float>, discounted_sum<double>>(table, "discounted_sum",
                                                          "x factors y outer count inner reverse");
    define<count_up>(table, "count_up", "y count");
}

}  // namespace grenade::GRENADE_ISA
