// Short rows go a vector's worth at a time, each with a lane for its sums. One by one, they would
// wait on each sum, quotient and root in turn.
#include "kernels/normalization/softmax.hpp"
#include "runtime/operation.hpp"

namespace grenade::GRENADE_ISA {
namespace {

// Lane r is the sum over a row of term(r, i, n), for each r below `rows`.
template <class T, class Term>
INLINE Vec<T> sum_each_row(Whole<T>, Size columns, const Term& term) {
    Vec<T> sums[width<T>] = {};
    for_vectors<T>(columns, [&](Size i, auto n) INLINED {
        unroll<width<T>>([&](auto r) INLINED { sums[r] += keep_first(n, term(r, i, n)); });
    });
    return sum_each<width<T>>(sums);
}

using One = std::integral_constant<Size, 1>;

template <class T, class Length, class Term>
INLINE Vec<T> sum_each_row(One, Length columns, const Term& term) {
    return splat(sum_over<T>(columns, [&](Size i, auto n) INLINED { return term(0, i, n); }));
}

// Calls body(first row, how many, columns). Either way, a row's sums are taken in the same order.
template <class T, class Body>
void for_row_groups(Size rows, Size columns, const Body& body) {
    parallel_rows(rows, columns, 40 + 6 * columns / width<T>, [=](Size row, Size end, auto length) {
        if constexpr (std::is_same_v<decltype(length), Size>) {
            // A group stays in the L1 cache from one pass to the next.
            const bool is_short = vector_bytes * length <= tuning.panel_bytes / 2;
            for (; is_short && row + width<T> <= end; row += width<T>)
                body(row, Whole<T>{}, length);
        }
        for (; row < end; ++row) body(row, One{}, length);
    });
}

// Unless it `centres`, the mean counts as zero.
template <class T>
void layer_norm(const T* x, const T* weight, const T* bias, T* y, T* normalized, T* scales,
                Size rows, Size columns, Size centres, double epsilon) {
    for_row_groups<T>(rows, columns, [=](Size first, auto group, auto columns) {
        const auto mean = [&](const auto& term) INLINED {
            return sum_each_row<T>(group, columns, term) / T(columns);
        };
        // Far from zero the first mean is only rough. What it missed is kept apart from it.
        T rough[width<T>] = {}, missed[width<T>] = {}, scale[width<T>];
        const T* const own = x + first * columns;
        const auto given = [&](Size r, Size i, auto n)
                               INLINED { return load(own + r * columns + i, n); };
        const auto shifted = [&](Size r, Size i, auto n)
                                 INLINED { return given(r, i, n) - rough[r]; };
        if (centres) store(rough, mean(given)), store(missed, mean(shifted));
        const Vec<T> variance = mean([&](Size r, Size i, auto n) INLINED {
            const Vec<T> centred = shifted(r, i, n) - missed[r];
            return centred * centred;
        });
        store(scale, 1 / sqrt(variance + T(epsilon)));
        if (scales) copy<T>(scale, scales + first, Size{group});
        for (Size r = 0, at = first * columns; r < group; ++r, at += columns) {
            const T shift = rough[r], rest = missed[r], factor = scale[r];
            for_vectors<T>(columns, [&](Size i, auto n) INLINED {
                Vec<T> value = (load(x + at + i, n) - shift - rest) * factor;
                if (normalized) store(normalized + at + i, value, n);
                if (weight) value *= load(weight + i, n);
                if (bias) value += load(bias + i, n);
                store(y + at + i, value, n);
            });
        }
    });
}

// With g = weight dy: dx = scale (g - mean(g) - normalized mean(g normalized)).
template <class T>
void layer_norm_backward(const T* dy, const T* weight, const T* normalized, const T* scales, T* dx,
                         Size rows, Size columns, Size centres) {
    for_row_groups<T>(rows, columns, [=](Size first, auto group, auto columns) {
        const auto g = [&](Size r, Size i, auto n) INLINED {
            const Vec<T> given = load(dy + (first + r) * columns + i, n);
            return weight ? given * load(weight + i, n) : given;
        };
        const auto unit = [&](Size r, Size i, auto n)
                              INLINED { return load(normalized + (first + r) * columns + i, n); };
        const auto product = [&](Size r, Size i, auto n)
                                 INLINED { return g(r, i, n) * unit(r, i, n); };
        T means[width<T>] = {}, alongs[width<T>];
        if (centres) store(means, sum_each_row<T>(group, columns, g) / T(columns));
        store(alongs, sum_each_row<T>(group, columns, product) / T(columns));
        for (Size r = 0; r < group; ++r) {
            const T mean = means[r], along = alongs[r], scale = scales[first + r];
            for_vectors<T>(columns, [&](Size i, auto n) INLINED {
                const Vec<T> slope = (g(r, i, n) - mean - unit(r, i, n) * along) * scale;
                store(dx + (first + r) * columns + i, slope, n);
            });
        }
    });
}

}  // namespace

void define_layer_norm(OperationTable& table) {
    define<layer_norm<float>, layer_norm<double>>(
        table, "layer_norm", "x weight? bias? y normalized? scales? rows columns centres epsilon");
    define<layer_norm_backward<float>, layer_norm_backward<double>>(
        table, "layer_norm_backward", "dy weight? normalized scales dx rows columns centres");
}

}  // namespace grenade::GRENADE_ISA
