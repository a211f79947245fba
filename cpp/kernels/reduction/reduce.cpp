// Sums, products and extremes over the middle axis of [outer][count][inner]. A long axis is reduced
// in pieces, and then the pieces are: that keeps sums accurate, and gives threads a fixed order.
#include "kernels/simd/lanes.hpp"
#include "runtime/memory.hpp"
#include "runtime/operation.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {
namespace {

// Each rule joins two scalars or two vectors.
template <class T>
struct Sum {
    static constexpr T identity = 0;
    template <class V>
    static INLINE V join(V a, V b) {
        return a + b;
    }
};

template <class T>
struct Prod {
    static constexpr T identity = 1;
    template <class V>
    static INLINE V join(V a, V b) {
        return a * b;
    }
};

template <class T>
struct Max {
    using Limits = std::numeric_limits<T>;
    static constexpr T identity = Limits::has_infinity ? -Limits::infinity() : Limits::min();
    template <class V>
    static INLINE V join(V a, V b) {
        return b != b ? b : b > a ? b : a;
    }
};

template <class T>
struct Min {
    using Limits = std::numeric_limits<T>;
    static constexpr T identity = Limits::has_infinity ? Limits::infinity() : Limits::max();
    template <class V>
    static INLINE V join(V a, V b) {
        return b != b ? b : b < a ? b : a;
    }
};

// Lane i of the result joins the lanes of vectors[i]: `sum_each`, for any rule.
template <class Rule, int count, class V, int block = width<Scalar<V>> / 2>
INLINE V join_each(V* vectors) {
    constexpr int remaining = std::min(count, block);
    unroll<remaining>([&](auto i) INLINED {
        const V a = vectors[i], b = vectors[i + block < count ? i + block : i];
        vectors[i] = Rule::join(interleave<block, false>(a, b), interleave<block, true>(a, b));
    });
    if constexpr (block > 1) return join_each<Rule, remaining, V, block / 2>(vectors);
    return vectors[0];
}

// Joins term(i) for i below `count`, in enough totals that none is waited for.
template <class Rule, class Term>
INLINE auto join_terms(Size count, const Term& term) {
    auto total = splat(Rule::identity);
    Size i = 0;
    if (count >= 4) {
        decltype(total) totals[4];
        unroll<4>([&](auto j) INLINED { totals[j] = term(j); });
        for (i = 4; i + 4 <= count; i += 4) {
            unroll<4>([&](auto j) INLINED { totals[j] = Rule::join(totals[j], term(i + j)); });
        }
        total = Rule::join(Rule::join(totals[0], totals[1]), Rule::join(totals[2], totals[3]));
    }
    for (; i < count; ++i) total = Rule::join(total, term(i));
    return total;
}

template <class Rule, class T>
INLINE Vec<T> load_or_identity(const T* x, Size count) {
    if constexpr (Rule::identity == 0) return load(x, count);
    return keep_first(count, load(x, count), splat(Rule::identity));
}

template <class Rule, class T>
T reduce_run(const T* x, Size count) {
    const Size whole = count / width<T>, rest = count % width<T>;
    Vec<T> total = join_terms<Rule>(whole, [=](Size i) INLINED { return load(x + i * width<T>); });
    if (rest > 0) total = Rule::join(total, load_or_identity<Rule>(x + count - rest, rest));
    return join_each<Rule, 1>(&total)[0];
}

template <class Rule, class T>
void reduce_tiny_runs(const T* x, T* y, Size runs, Size count) {
    with_constant<tiny_row_length>(count, [=](auto length) {
        for_vectors<T>(runs, [=](Size first, auto n) INLINED {
            T turned[length * width<T>];
            into_lanes(x + first * length, n, length, turned);
            Vec<T> total = load(turned);
            unroll<length - 1>([&](auto i) INLINED {
                total = Rule::join(total, load(turned + (i + 1) * width<T>));
            });
            store(y + first, total, n);
        });
    });
}

// A vector's worth of runs share the shuffles that join their lanes.
template <class Rule, class T>
void reduce_short_runs(const T* x, T* y, Size runs, Size count) {
    const Size whole = (count - 1) / width<T> * width<T>;
    for (Size first = 0; first < runs; first += width<T>) {
        const Size present = std::min(width<T>, runs - first);
        const T* starts[width<T>];
        Vec<T> totals[width<T>];
        unroll<width<T>>([&](auto r) INLINED {
            starts[r] = x + (first + std::min<Size>(r, present - 1)) * count;
            totals[r] = load_or_identity<Rule>(starts[r] + whole, count - whole);
        });
        for (Size i = 0; i < whole; i += width<T>) {
            unroll<width<T>>(
                [&](auto r) INLINED { totals[r] = Rule::join(totals[r], load(starts[r] + i)); });
        }
        store(y + first, join_each<Rule, width<T>>(totals), present);
    }
}

// y = the `rows` rows of x joined, each `columns` long and `stride` after the last.
template <class Rule, class T>
INLINE void reduce_rows(const T* x, T* y, Size rows, Size columns, Size stride) {
    for_vectors<T>(columns, [&](Size column, auto n) INLINED {
        const auto row = [&](Size i) INLINED { return load(x + i * stride + column, n); };
        store(y + column, join_terms<Rule>(rows, row), n);
    });
}

// The same for rows so far apart that a column of them would not fit in the cache's few ways.
template <class Rule, class T>
void reduce_distant_rows(const T* x, T* y, Size rows, Size columns, Size stride) {
    constexpr Size band = 8;
    fill(y, columns, Rule::identity);
    for (Size first = 0; first < rows; first += band) {
        for_vectors<T>(columns, [&](Size column, auto n) INLINED {
            const auto row = [&](Size i)
                                 INLINED { return load(x + (first + i) * stride + column, n); };
            const Vec<T> total = join_terms<Rule>(std::min(band, rows - first), row);
            store(y + column, Rule::join(load(y + column, n), total), n);
        });
    }
}

// Makes [outer][pieces][inner], from pieces of `piece` along the middle axis.
template <class Rule, class T>
void reduce_pieces(const T* x, T* y, Size outer, Size count, Size inner, Size piece) {
    constexpr Size strip = 64 * width<T>;
    const Size pieces = ceil_divide(count, piece), strips = ceil_divide(inner, strip);
    const Size vectors =
        inner == 1 ? piece / width<T> : piece * ceil_divide(inner / strips, width<T>);
    parallel_for(outer * pieces * strips, 8 + vectors, [=](Size begin, Size end) {
        Size item = begin / strips / pieces, first = begin / strips % pieces * piece;
        Size column = begin % strips * strip;
        T* target = y + begin / strips * inner + column;
        for (Size task = begin; task < end; ++task) {
            const Size rows = std::min(piece, count - first),
                       columns = std::min(strip, inner - column);
            const T* source = x + (item * count + first) * inner + column;
            if (inner == 1) {
                *target = reduce_run<Rule>(source, rows);
            } else if (rows > 16 && inner >= 16 * width<T>) {
                reduce_distant_rows<Rule>(source, target, rows, columns, inner);
            } else {
                reduce_rows<Rule>(source, target, rows, columns, inner);
            }
            target += columns;
            if ((column += strip) < inner) continue;
            column = 0;
            if ((first += piece) >= count) first = 0, ++item;
        }
    });
}

// No method is chosen by `outer`, so threads may share out the samples of a loop that has one.
template <class Rule, class T>
void reduce_by(const T* x, T* y, Size outer, Size count, Size inner) {
    if (outer == 0 || inner == 0) return;
    if (count == 0) return fill(y, outer * inner, Rule::identity);
    if (count == 1) outer *= std::exchange(inner, 1);
    if (inner == 1 && count <= 16 * width<T>) {
        const auto method =
            count <= tiny_row_length ? reduce_tiny_runs<Rule, T> : reduce_short_runs<Rule, T>;
        return parallel_for(ceil_divide(outer, width<T>), 12 + count, [=](Size begin, Size end) {
            const Size first = begin * width<T>, last = std::min(end * width<T>, outer);
            method(x + first * count, y + first, last - first, count);
        });
    }
    if (inner > 1 && count <= 16 && inner <= 16 * width<T>) {
        return parallel_for(
            outer, 4 + count * ceil_divide(inner, width<T>), [=](Size begin, Size end) {
                for (Size i = begin; i < end; ++i) {
                    reduce_rows<Rule>(x + i * count * inner, y + i * inner, count, inner, inner);
                }
            });
    }
    const Size piece = inner == 1 ? reduced_run : reduced_rows;
    if (count <= piece) return reduce_pieces<Rule>(x, y, outer, count, inner, count);
    const Size pieces = ceil_divide(count, piece);
    const Workspace<T> partial(outer * pieces * inner);
    reduce_pieces<Rule, T>(x, partial, outer, count, inner, piece);
    reduce_by<Rule, T>(partial, y, outer, pieces, inner);
}

// Integers are added and multiplied without a sign, so that they wrap.
template <class T, class Wrapping = T>
void reduce_as(Name function, const void* x, void* y, Size outer, Size count, Size inner) {
    const auto run = [=]<template <class> class Rule, class Element>(Rule<Element>) {
        reduce_by<Rule<Element>>(static_cast<const Element*>(x), static_cast<Element*>(y), outer,
                                 count, inner);
    };
    switch (function) {
        case "sum"_name:
            return run(Sum<Wrapping>{});
        case "prod"_name:
            return run(Prod<Wrapping>{});
        case "max"_name:
            return run(Max<T>{});
        case "min"_name:
            return run(Min<T>{});
        default:
            fail_unknown("reduction");
    }
}

template <class T>
void reduce(Name function, const void* x, void* y, Size outer, Size count, Size inner,
            Size integers) {
    if (integers) return reduce_as<Size, Word>(function, x, y, outer, count, inner);
    reduce_as<T>(function, x, y, outer, count, inner);
}

}  // namespace

void define_reduce(OperationTable& table) {
    define<reduce<float>, reduce<double>>(table, "reduce",
                                          "function x y outer count inner integers");
}

}  // namespace grenade::GRENADE_ISA
