// Elementary functions on vectors. Each reduces its argument to a short interval and sums a Taylor
// series there, with as many terms as the element type can tell apart.
#pragma once

#include <array>
#include <numbers>

#include "kernels/simd/vector.hpp"

namespace grenade::GRENADE_ISA {

template <class T, class Value>
constexpr Value by_precision(Value in_float, Value in_double) {
    return sizeof(T) == 4 ? in_float : in_double;
}

constexpr double factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }

// The sum of coefficient(i) * x^i for i below `terms`.
template <int terms, class V, class Coefficient>
INLINE V series(V x, Coefficient) {
    using T = Scalar<V>;
    constexpr T last = T(Coefficient{}(terms - 1));
    V sum = splat(last);
    unroll<terms - 1>([&](auto i) INLINED {
        constexpr T next = T(Coefficient{}(terms - 2 - decltype(i)::value));
        sum = fma(sum, x, splat(next));
    });
    return sum;
}

// The same as two series in x², side by side. A processor cannot look far enough ahead to overlap
// formulas that each wait on a long chain of steps.
template <int terms, class V, class Coefficient>
INLINE V paired_series(V x, Coefficient) {
    const V even = series<(terms + 1) / 2>(x * x, [](int i) { return Coefficient{}(2 * i); });
    const V odd = series<terms / 2>(x * x, [](int i) { return Coefficient{}(2 * i + 1); });
    return fma(odd, x, even);
}

// Adding this rounds to a whole number, and leaves that number in the low bits.
template <class T>
constexpr T rounder = T(1.5) * T(Size{1} << (std::numeric_limits<T>::digits - 1));

// e^x = power * (1 + fraction), where `power` is a power of two.
template <class V>
struct Exponential {
    V power, fraction;
};

template <class V>
INLINE Exponential<V> split_exponential(V x) {
    using T = Scalar<V>;
    constexpr int bias = std::numeric_limits<T>::max_exponent - 1;
    // ln 2 in two parts, the first short enough that its multiples are exact.
    constexpr T ln2_high = T(0.693145751953125), ln2_low = T(1.4286068203094172321e-6);
    const V shifted = fma(x, splat(std::numbers::log2e_v<T>), splat(rounder<T> + bias));
    const V twos = shifted - (rounder<T> + bias);
    const V r = fma(twos, splat(-ln2_low), fma(twos, splat(-ln2_high), x));
    const V tail = series<by_precision<T>(6, 12)>(r, [](int i) { return 1 / factorial(i + 2); });
    using Bits = Vec<std::make_unsigned_t<Int<T>>>;
    const Bits exponent = bits_as<Bits>(shifted) << (std::numeric_limits<T>::digits - 1);
    return {bits_as<V>(exponent), fma(r * r, tail, r)};
}

// At these limits the power's exponent field is all zeros or all ones: 0 and infinity.
template <class V>
INLINE V clamp_exponent(V x) {
    using T = Scalar<V>;
    return clamp(x, by_precision<T, T>(-88, -709), by_precision<T, T>(89, 710));
}

template <class V>
INLINE V exp(V x) {
    const auto [power, fraction] = split_exponential(clamp_exponent(x));
    return power * (fraction + 1);
}

// 2^x in float32, for x up to 0. A minimax fit, within 1e-7 of the result.
template <class V>
INLINE V exp2_to_one(V x) {
    x = at_least(x, splat(-127.f));
    const V shifted = x + (rounder<float> + 127);
    const V mantissa = paired_series<6>(x - (shifted - (rounder<float> + 127)), [](int i) {
        return std::array{
            1.0, 0.693146978, 0.24022242, 0.0555073376, 9.67151798e-3, 1.32647423e-3}[i];
    });
    return bits_as<V>(bits_as<Vec<std::uint32_t>>(shifted) << 23) * mantissa;
}

// e^x - 1, for x that cannot overflow.
template <class V>
INLINE V expm1(V x) {
    const auto [power, fraction] = split_exponential(clamp_exponent(x));
    return fma(power, fraction, power - 1);
}

template <class V>
INLINE V sigmoid(V x) {
    return 1 / (1 + exp(-x));
}

template <class V>
INLINE V tanh(V x) {
    if constexpr (sizeof(Scalar<V>) == 4) {
        // A minimax fit on [0, 9], within 3e-7 of the result, at half the cost of an exponential.
        // Past 10 it becomes a straight line, which the last clamp cuts off.
        const V square = at_most(x * x, splat(100.f));
        const V above = series<5>(square, [](int i) {
            return std::array{1.0, 0.133839801, 3.49899614e-3, 2.0661264e-5, 1.34198253e-8}[i];
        });
        const V below = series<5>(square, [](int i) {
            return std::array{1.0, 0.46717301, 2.58902069e-2, 3.29103845e-4, 7.80473044e-7}[i];
        });
        return clamp(x * above / below, -1, 1);
    } else {
        const V grown = expm1(at_most(abs(x + x), splat(40.0)));
        return flip_bits(grown / (grown + 2), sign_bit(x));
    }
}

// ln(1 + e^x), without overflow: ln(1 + u) = 2 atanh(u / (2 + u)), with u = e^-|x| at most 1.
template <class V>
INLINE V softplus(V x) {
    const V u = exp(-abs(x));
    const V s = u / (2 + u);
    const V ratio =
        series<by_precision<Scalar<V>>(7, 16)>(s * s, [](int i) { return 2.0 / (2 * i + 1); });
    return fma(s, ratio, at_least(x, V{}));
}

// sin(x), or cos(x) as a sine a quarter turn on.
template <bool cosine, class V>
INLINE V sinusoid(V x) {
    using T = Scalar<V>;
    // Pi in parts short enough that their multiples are exact, up to `largest`.
    constexpr T parts[] = {T(3.140625), T(0.0009670257568359375), T(6.277114152908325e-7),
                           T(1.2154201013012384203e-10)};
    constexpr T largest = 4096;
    constexpr T phase = cosine ? T(0.5) : T(0);
    const V shifted = fma(x, splat(std::numbers::inv_pi_v<T>), splat(phase)) + rounder<T>;
    const V half_turns = shifted - rounder<T> - phase;
    V r = x;
    for (const T part : parts) r = fma(half_turns, splat(-part), r);
    const V sine = r * series<by_precision<T>(7, 12)>(
                           r * r, [](int i) { return (i % 2 ? -1 : 1) / factorial(2 * i + 1); });
    using Bits = Vec<std::make_unsigned_t<Int<T>>>;
    V result = flip_bits(sine, bits_as<Bits>(shifted) << (8 * sizeof(T) - 1));
    const auto huge = abs(x) > largest;
    if (constexpr decltype(huge) none{}; std::memcmp(&huge, &none, sizeof huge) != 0) {
        const auto exact = [](T lane) { return cosine ? std::cos(lane) : std::sin(lane); };
        result = huge ? each_lane(x, exact) : result;
    }
    return result;
}

// The standard normal distribution's density, and its integral up to x.
template <class V>
INLINE V normal_density(V x) {
    using T = Scalar<V>;
    constexpr T peak = T(std::numbers::inv_sqrtpi / std::numbers::sqrt2);
    if constexpr (sizeof(T) == 8) {
        return exp(x * x * -0.5) * peak;
    } else {
        return exp2_to_one(x * x * T(-std::numbers::log2e / 2)) * peak;
    }
}

template <class V>
INLINE V normal_probability(V x) {
    using T = Scalar<V>;
    if constexpr (sizeof(T) == 8) {
        return each_lane(x, [](T lane) { return std::erfc(-lane / std::numbers::sqrt2) / 2; });
    } else {
        // A fit to the tail's logarithm, within 4e-8 of the tail, and past any float's range at 16.
        const V tail = exp2_to_one(paired_series<9>(at_most(abs(x), splat(16.f)), [](int i) {
            return std::array{-1.0,           -1.15110829,   -0.459171718,
                              -0.0526344504,  0.0072996849,  -3.42765323e-4,
                              -9.20453362e-5, 1.80338059e-5, -9.58468945e-7}[i];
        }));
        return x < 0 ? tail : 1 - tail;
    }
}

}  // namespace grenade::GRENADE_ISA
