// The functions of a chain that only floats have.
#include "kernels/chain/functions.hpp"
#include "kernels/chain/gamma.hpp"
#include "kernels/simd/elementary.hpp"
#include "runtime/system.hpp"

namespace grenade::GRENADE_ISA::chain {
namespace {

template <class T>
Function<T> general_power() {
    if constexpr (sizeof(T) == 4) {
        return long_formula<T>([](Vec<T> x, Vec<T> y) { return elementary::power(x, y); });
    } else {
        return by_lane<T>([](T x, T y) { return std::pow(x, y); });
    }
}

// Most exponents are constants, for which a root or a few products will do.
template <class T>
Function<T> power_of(T exponent) {
    using V = Vec<T>;
    if (exponent == 2) return short_formula<T>([](V x) { return x * x; });
    if (exponent == 3) return short_formula<T>([](V x) { return x * x * x; });
    if (exponent == 4) return long_formula<T>([](V x) { return (x * x) * (x * x); });
    if (exponent == 1) return long_formula<T>([](V x) { return x; });
    if (exponent == -1) return long_formula<T>([](V x) { return 1 / x; });
    if (exponent == -2) return long_formula<T>([](V x) { return 1 / x / x; });
    if (exponent == T(0.5)) return long_formula<T>([](V x) { return sqrt(x); });
    if (exponent == T(-0.5)) {
        return long_formula<T>(
            [](V x) { return x == -elementary::infinity<V> ? V{} : 1 / sqrt(x + 0); });
    }
    return general_power<T>();
}

template <class T>
void power(const Step& step, const Register<T>* registers, Size count) {
    const Register<T> base = registers[step.operands[0]], exponent = registers[step.operands[1]];
    if (!base.mask && *base.data == 2) {
        return apply<1>(step, registers, count,
                        [](Vec<T>, Vec<T> y) { return elementary::exp2(y); });
    }
    (exponent.mask ? general_power<T>() : power_of(*exponent.data))(step, registers, count);
}

// The quotient is rounded down, so the remainder takes the sign of the divisor.
template <class V>
INLINE V remainder(V a, V b) {
    const V rest = elementary::fmod(a, b);
    return rest == 0 ? flip_bits(V{}, sign_bit(b)) : (rest < 0) != (b < 0) ? rest + b : rest;
}

template <class V>
INLINE V floor_divide(V a, V b) {
    const V rest = elementary::fmod(a, b), plain = a / b;
    V quotient = (a - rest) / b;  // whole, but for rounding
    quotient = ((rest != 0) & ((rest < 0) != (b < 0))) ? quotient - 1 : quotient;
    const V below = elementary::floor(quotient);
    const V whole = quotient - below > Scalar<V>(0.5) ? below + 1 : below;
    return b == 0 ? plain : quotient == 0 ? flip_bits(V{}, sign_bit(plain)) : whole;
}

// Neighbouring numbers of one sign have neighbouring bits.
template <class V>
INLINE V next_after(V a, V b) {
    const auto bits = bits_as<elementary::BitsOf<V>>(a);
    const V least = flip_bits(bits_as<V>(decltype(bits){} + 1), sign_bit(b));
    const V next = a == 0 ? least : bits_as<V>((a < b) == (a > 0) ? bits + 1 : bits - 1);
    return a == b ? b : ((a != a) | (b != b)) ? a + b : next;
}

template <class T>
void polygamma_of_order(const Step& step, const Register<T>* registers, Size count) {
    if constexpr (sizeof(T) == 4) {
        const double order = step.settings.first;
        if (order <= 1) {
            return apply<1>(step, registers, count,
                            [=](Vec<T> x) { return low_polygamma_of_floats(order, x); });
        }
    }
    for (Size i = 0; i < count; ++i) {
        const T x = *registers[step.operands[0]].at(i);
        registers[step.result].data[i] = T(polygamma(step.settings.first, x));
    }
}

// Activations are never given a constant's register, which is shorter than a block.
template <class T>
void activate(const Step& step, const Register<T>* registers, Size count) {
    apply_activation<T>(step.settings, registers[step.operands[0]].data,
                        registers[step.result].data, count);
}

template <class T>
void activate_backward(const Step& step, const Register<T>* registers, Size count) {
    apply_activation_backward<T>(step.settings, registers[step.operands[0]].data,
                                 registers[step.operands[1]].data, registers[step.result].data,
                                 count);
}

// The library's root can be a few digits out, even of an exact cube. A step of Newton's refines it.
double cube_root(double x) {
    const double root = std::cbrt(x);
    if (root == 0 || !std::isfinite(root)) return root;
    const double whole = std::rint(root);
    return whole * whole * whole == x ? whole : root - (root - x / (root * root)) / 3;
}

template <class T>
Function<T> rare_function(Name name) {
    using V = Vec<T>;
    using elementary::arctan2, elementary::other_leg, elementary::sine;
    switch (name) {
        case "tan"_name:
            return long_formula<T>([](V x) { return sine<0>(x) / sine<1>(x); });
        case "arcsin"_name:
            return long_formula<T>([](V x) { return arctan2(x, other_leg(x)); });
        case "arccos"_name:
            return long_formula<T>([](V x) { return arctan2(other_leg(x), x); });
        case "arctan"_name:
            return long_formula<T>([](V x) { return arctan2(x, splat(T(1))); });
        case "arctan2"_name:
            return long_formula<T>([](V y, V x) { return arctan2(y, x); });
        case "sinh"_name:
            return long_formula<T>([](V x) { return elementary::sinh(x); });
        case "cosh"_name:
            return long_formula<T>([](V x) { return elementary::cosh(x); });
        case "arcsinh"_name:
            return long_formula<T>([](V x) { return elementary::arcsinh(x); });
        case "arccosh"_name:
            return long_formula<T>([](V x) { return elementary::arccosh(x); });
        case "log10"_name:
            if constexpr (sizeof(T) == 4) {
                return long_formula<T>([](Vec<T> x) { return elementary::log10(x); });
            } else {
                return by_lane<T>([](T x) { return std::log10(x); });
            }
        case "cbrt"_name:
            if constexpr (sizeof(T) == 4) {
                return long_formula<T>([](Vec<T> x) { return elementary::cbrt(x); });
            } else {
                return by_lane<T>([](T x) { return cube_root(x); });
            }
        case "gammaln"_name:
            if constexpr (sizeof(T) == 4) {
                return long_formula<T>([](V x) { return log_gamma_of_floats(x); });
            } else {
                return by_lane<T>([](T x) { return log_gamma(x); });
            }
        case "polygamma"_name:
            return polygamma_of_order<T>;
        case "signbit"_name:
            return long_formula<T>([](V x) { return sign_bit(x) != 0 ? 1 - V{} : V{}; });
        case "nextafter"_name:
            return long_formula<T>([](V a, V b) { return next_after(a, b); });
        default:
            return special_function<T>(name);
    }
}

}  // namespace

template <class T>
Function<T> real_function(Name name) {
    using V = Vec<T>;
    using elementary::floor;
    switch (name) {
        case "divide"_name:
            return long_formula<T>([](V a, V b) { return a / b; });
        case "absolute"_name:
            return short_formula<T>([](V x) { return abs(x); });
        case "sqrt"_name:
            return long_formula<T>([](V x) { return sqrt(x); });
        case "floor_divide"_name:
            return long_formula<T>([](V a, V b) { return floor_divide(a, b); });
        case "remainder"_name:
            return long_formula<T>([](V a, V b) { return remainder(a, b); });
        case "power"_name:
            return power<T>;
        case "rint"_name:
            return long_formula<T>([](V x) { return elementary::rint(x); });
        case "floor"_name:
            return long_formula<T>([](V x) { return floor(x); });
        case "ceil"_name:
            return long_formula<T>([](V x) { return -floor(-x); });
        case "trunc"_name:
            return long_formula<T>([](V x) { return flip_bits(floor(abs(x)), sign_bit(x)); });
        case "exp"_name:
            return long_formula<T>([](V x) { return elementary::exp(x); });
        case "expm1"_name:
            return long_formula<T>([](V x) { return elementary::expm1(x); });
        case "log"_name:
            return long_formula<T>([](V x) { return elementary::log(x); });
        case "log2"_name:
            return long_formula<T>([](V x) { return elementary::log2(x); });
        case "log1p"_name:
            return long_formula<T>([](V x) { return elementary::log1p(x); });
        case "logaddexp"_name:
            return long_formula<T>([](V a, V b) { return elementary::logaddexp(a, b); });
        case "sin"_name:
            return long_formula<T>([](V x) { return elementary::sine<0>(x); });
        case "cos"_name:
            return long_formula<T>([](V x) { return elementary::sine<1>(x); });
        case "tanh"_name:
            return long_formula<T>([](V x) { return tanh(x); });
        case "arctanh"_name:
            return long_formula<T>([](V x) { return elementary::arctanh(x); });
        case "expit"_name:
            return long_formula<T>([](V x) { return sigmoid(x); });
        case "erf"_name:
            return long_formula<T>([](V x) { return elementary::erf(x); });
        case "activate"_name:
            return activate<T>;
        case "activate_backward"_name:
            return activate_backward<T>;
        default:
            return rare_function<T>(name);
    }
}

template Function<float> real_function(Name);
template Function<double> real_function(Name);

}  // namespace grenade::GRENADE_ISA::chain
