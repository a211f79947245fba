#include "kernels/normalization/softmax.hpp"
#include "runtime/operation.hpp"

namespace grenade::GRENADE_ISA {
namespace {

template <class T>
void layer_norm(const T* x, const T* weight, const T* bias, T* y, T* normalized, T* scales,
                Size rows, Size columns, double epsilon) {
    const T count = T(columns);
    parallel_rows(
        rows, columns, 80 + 6 * columns / width<T>, [=](Size begin, Size end, auto columns) {
            for (Size row = begin, at = begin * columns; row < end; ++row, at += columns) {
                // Far from zero the first mean is only rough. What it missed is kept apart from it.
                const T rough =
                    sum_over<T>(columns, [&](Size i, auto n) { return load(x + at + i, n); }) /
                    count;
                const auto shifted = [&](Size i, auto n) { return load(x + at + i, n) - rough; };
                const T missed = sum_over<T>(columns, shifted) / count;
                const T squares = sum_over<T>(columns, [&](Size i, auto n) {
                    const Vec<T> centred = shifted(i, n) - missed;
                    return centred * centred;
                });
                const T scale = 1 / std::sqrt(squares / count + T(epsilon));
                if (scales) scales[row] = scale;
                for_vectors<T>(columns, [&](Size i, auto n) {
                    Vec<T> value = (shifted(i, n) - missed) * scale;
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
                         Size rows, Size columns) {
    const T count = T(columns);
    parallel_rows(
        rows, columns, 50 + 6 * columns / width<T>, [=](Size begin, Size end, auto columns) {
            for (Size row = begin, at = begin * columns; row < end; ++row, at += columns) {
                const auto g = [&](Size i, auto n) {
                    return weight ? load(dy + at + i, n) * load(weight + i, n)
                                  : load(dy + at + i, n);
                };
                const auto unit = [&](Size i, auto n) { return load(normalized + at + i, n); };
                const T mean = sum_over<T>(columns, g) / count;
                const T along =
                    sum_over<T>(columns, [&](Size i, auto n) { return g(i, n) * unit(i, n); }) /
                    count;
                for_vectors<T>(columns, [&](Size i, auto n) {
                    store(dx + at + i, (g(i, n) - mean - unit(i, n) * along) * scales[row], n);
                });
            }
        });
}

}  // namespace

void define_layer_norm(OperationTable& table) {
    define<layer_norm<float>, layer_norm<double>>(
        table, "layer_norm", "x weight? bias? y normalized? scales? rows columns epsilon");
    define<layer_norm_backward<float>, layer_norm_backward<double>>(
        table, "layer_norm_backward", "dy weight? normalized scales dx rows columns");
}

}  // namespace grenade::GRENADE_ISA
