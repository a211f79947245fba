#include "kernels/elementwise/activation.hpp"

#include "kernels/simd/math.hpp"
#include "runtime/operation.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {
namespace {

// Calls use(value, backward) with an activation's formulas: y = value(x), dx = backward(x, dy).
// Relu, tanh and the sigmoid take y in place of x going backward, so that x need not be kept.
template <class T, class Use>
INLINE void with_formulas(const Activation& activation, const Use& use) {
    using V = Vec<T>;
    const T first = T(activation.first), second = T(activation.second);
    switch (activation.name) {
        case "relu"_name:
            return use([](V x) { return at_least(x, V{}); },
                       [](V y, V dy) { return y <= 0 ? V{} : dy; });
        case "ramp"_name:  // NumPy's maximum(x, 0), where a tie shares the gradient
            return use([](V x) { return at_least(x, V{}); },
                       [](V x, V dy) { return x > 0    ? dy
                                              : x == 0 ? dy * T(0.5)
                                                       : V{}; });
        case "tanh"_name:
            return use([](V x) { return tanh(x); }, [](V y, V dy) { return dy * (1 - y * y); });
        case "sigmoid"_name:
            return use([](V x) { return sigmoid(x); }, [](V y, V dy) { return dy * y * (1 - y); });
        case "leaky_relu"_name:
            return use([=](V x) { return x > 0 ? x : x * first; },
                       [=](V x, V dy) { return x > 0 ? dy : dy * first; });
        case "elu"_name:
            return use([=](V x) { return x > 0 ? x : expm1(x) * first; },
                       [=](V x, V dy) { return x > 0 ? dy : dy * exp(x) * first; });
        case "gelu"_name:
            return use(
                [](V x) { return x * normal_probability(x); },
                [](V x, V dy) { return dy * (normal_probability(x) + x * normal_density(x)); });
        case "gelu_tanh"_name: {
            // (1 + tanh u) / 2 is sigmoid(2u), and 2u = x (linear + cubic x²).
            constexpr T linear = T(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
            constexpr T cubic = linear * T(0.044715);
            return use([](V x) { return x * sigmoid(x * (linear + cubic * x * x)); },
                       [](V x, V dy) {
                           x = clamp(x, -30, 30);
                           const V s = sigmoid(x * (linear + cubic * x * x));
                           return dy * s * (1 + x * (1 - s) * (linear + 3 * cubic * x * x));
                       });
        }
        case "silu"_name:
            return use([](V x) { return x * sigmoid(x); },
                       [](V x, V dy) {
                           const V s = sigmoid(x);
                           return dy * s * (1 + x * (1 - s));
                       });
        case "softplus"_name:
            return use(
                [=](V x) { return x * first > second ? x : softplus(x * first) / first; },
                [=](V x, V dy) { return x * first > second ? dy : dy * sigmoid(x * first); });
        case "sine"_name:
            return use([](V x) { return sinusoid<false>(x); },
                       [](V x, V dy) { return dy * sinusoid<true>(x); });
        default:
            fail_unknown("activation");
    }
}

constexpr Size block = 256;

template <class T>
Size cycles_per_block(const Activation& activation) {
    const bool is_quick = activation.name == "relu"_name || activation.name == "ramp"_name;
    return block / width<T> * (is_quick ? 2 : 10);
}

template <class T>
void activate(const T* x, T* y, Size batch, Size lanes, Size size, Activation activation) {
    parallel_blocks(round_up(batch, lanes) * size, block, cycles_per_block<T>(activation),
                    [&](Size begin, Size end) {
                        apply_activation(activation, x + begin, y + begin, end - begin);
                    });
}

template <class T>
void activate_backward(const T* saved, const T* dy, T* dx, Size batch, Size lanes, Size size,
                       Activation activation) {
    parallel_blocks(round_up(batch, lanes) * size, block, cycles_per_block<T>(activation),
                    [&](Size begin, Size end) {
                        apply_activation_backward(activation, saved + begin, dy + begin, dx + begin,
                                                  end - begin);
                    });
}

}  // namespace

template <class T>
[[gnu::flatten]] void apply_activation(const Activation& activation, const T* x, T* y, Size count) {
    with_formulas<T>(activation, [&](auto value, auto) {
        for_vectors<T>(Long{count},
                       [=](Size i, auto n) { store(y + i, value(load(x + i, n)), n); });
    });
}

template <class T>
[[gnu::flatten]] void apply_activation_backward(const Activation& activation, const T* saved,
                                                const T* dy, T* dx, Size count) {
    with_formulas<T>(activation, [&](auto, auto backward) {
        for_vectors<T>(count, [=](Size i, auto n) {
            const Vec<T> incoming = load(dy + i, n);
            const Vec<T> outgoing = backward(load(saved + i, n), incoming);
            store(dx + i, incoming == 0 ? Vec<T>{} : outgoing, n);
        });
    });
}

template void apply_activation(const Activation&, const float*, float*, Size);
template void apply_activation(const Activation&, const double*, double*, Size);
template void apply_activation_backward(const Activation&, const float*, const float*, float*,
                                        Size);
template void apply_activation_backward(const Activation&, const double*, const double*, double*,
                                        Size);

void define_activation(OperationTable& table) {
    define<activate<float>, activate<double>>(table, "activate", "x y batch lanes size activation");
    define<activate_backward<float>, activate_backward<double>>(
        table, "activate_backward", "saved dy dx batch lanes size activation");
}

}  // namespace grenade::GRENADE_ISA
