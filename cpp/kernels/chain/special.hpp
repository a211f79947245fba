// The normal distribution's functions and Bessel's, within a few units in the last place over their
// whole range. Beside a root of J, it is the last place of the wave's height.
#pragma once

#include "kernels/chain/special_fits.hpp"
#include "kernels/simd/elementary.hpp"

namespace grenade::GRENADE_ISA::special {

using elementary::polynomial;

template <class V>
constexpr Scalar<V> root_two = std::numbers::sqrt2_v<Scalar<V>>;

// e^(-rate x²), for a rate that is a power of two. What rounding takes from the square is put back.
template <class V>
INLINE V gaussian(V x, Scalar<V> rate) {
    using T = Scalar<V>;
    constexpr Int<T> high_half = -(Int<T>{1} << (std::numeric_limits<T>::digits + 1) / 2);
    x = at_most(abs(x), splat(T(40)));
    const V high = bits_as<V>(bits_as<Vec<Int<T>>>(x) & high_half), square = x * x;
    const V lost = (high * high - square) + (x - high) * (x + high);
    return GRENADE_ISA::exp(-rate * square) * (1 - rate * lost);
}

// (x + 3) e^(x²) erfc(x), for x from 0 on.
template <class V>
INLINE V tail_ratio(V x) {
    return polynomial<NormalFit<Scalar<V>>::tail>(1 - 6 / (x + 3));
}

template <class V>
INLINE V erfc(V x) {
    const V size = abs(x), tail = tail_ratio(size) / (size + 3) * gaussian(x, 1);
    return x == 0 ? 1 - V{} : x < 0 ? 2 - tail : tail;
}

// ndtr(-|x|) e^(x² / 2)
template <class V>
INLINE V scaled_tail(V x) {
    const V size = abs(x) * (root_two<V> / 2);
    return x == 0 ? Scalar<V>(0.5) - V{} : tail_ratio(size) / (size + 3) / 2;
}

template <class V>
INLINE V ndtr(V x) {
    const V tail = scaled_tail(x) * gaussian(x, 0.5);
    return x < 0 ? tail : 1 - tail;
}

template <class V>
INLINE V log_ndtr(V x) {
    const V scaled = scaled_tail(x), tail = scaled * gaussian(x, 0.5), rest = 1 - tail;
    const V lost = (1 - rest) - tail;  // in rounding the difference
    return elementary::log(x < 0 ? scaled : rest) + (x < 0 ? x / -2 * x : lost / rest);
}

// The normal density over ndtr(-x). It is x itself long before the scaled tail underflows.
template <class V>
INLINE V normal_hazard(V x) {
    using T = Scalar<V>;
    constexpr T peak = T(std::numbers::inv_sqrtpi / std::numbers::sqrt2);
    const V scaled = scaled_tail(x), bell = x < 0 ? gaussian(x, 0.5) : 1 - V{};
    return x > T(1e9) ? x : peak * bell / (x < 0 ? 1 - scaled * bell : scaled);
}

// erfinv(x), given also 1 - x² with all its digits.
template <class V>
INLINE V erfinv(V x, V rest) {
    using T = Scalar<V>;
    using Fit = NormalFit<T>;
    const V w = -elementary::log(rest);
    V ratio = polynomial<Fit::middle>(w / 2 - 1);
    if (const auto is_far = w > 4; nonzero_lanes(is_far ? w : V{})) {
        ratio = is_far ? polynomial<Fit::outer>(sqrt(w) - 3) : ratio;
    }
    if (const auto is_far = w > 16; nonzero_lanes(is_far ? w : V{})) {
        constexpr double low = 2.75, high = Fit::last_log;
        const V place = (2 * elementary::log(w) - T(low + high)) * T(1 / (high - low));
        ratio = is_far ? sqrt(w) * polynomial<Fit::ends>(at_most(place, splat(T(1)))) : ratio;
    }
    return x * ratio;
}

template <class V>
INLINE V erfinv(V x) {
    return erfinv(x, (1 - x) * (1 + x));
}

template <class V>
INLINE V ndtri(V p) {
    return root_two<V> * erfinv(2 * p - 1, 4 * p * (1 - p));
}

template <class V>
INLINE V entr(V x) {
    return x < 0 ? splat(-elementary::infinity<V>) : x == 0 ? V{} : -x * elementary::log(x);
}

// I(x), times e^-|x| if it is scaled. The exponential comes in halves, lest it overflow first.
template <int order, bool is_scaled, class V>
INLINE V modified_bessel(V x) {
    using T = Scalar<V>;
    const V size = abs(x);
    V y = series<by_precision<T>(16, 24)>(size * size / 16, [](int i) {
        return double(Size{1} << 2 * i) / (factorial(i) * factorial(i + order));
    });
    if constexpr (order == 1) y *= size / 2;
    if constexpr (is_scaled) y *= GRENADE_ISA::exp(-size);
    if (const auto is_far = size > 10; nonzero_lanes(is_far ? size : V{})) {
        const V far = polynomial<BesselFit<T, order>::modified>(20 / size - 1) / sqrt(size);
        const V root = is_scaled ? 1 - V{} : elementary::exp(size / 2);
        y = is_far ? far * root * root : y;
    }
    return order == 1 ? flip_bits(y, sign_bit(x)) : y;
}

// J(x). The phase is never subtracted from x, which would round it.
template <int order, class V>
INLINE V bessel(V x) {
    using Fit = BesselFit<Scalar<V>, order>;
    const V size = abs(x);
    V y = polynomial<Fit::near>(size * size / 8 - 1);
    if constexpr (order == 1) y *= size;
    if (const auto is_far = size > 4; nonzero_lanes(is_far ? size : V{})) {
        const V inverse = 1 / size, place = 32 * inverse * inverse - 1;
        const V p = polynomial<Fit::p>(place), q = polynomial<Fit::q>(place) * inverse;
        const V sine = elementary::sine<0>(size), cosine = elementary::sine<1>(size);
        const V sum = sine + cosine, difference = sine - cosine;
        y = is_far ? (order == 0 ? p * sum - q * difference : p * difference + q * sum) / sqrt(size)
                   : y;
    }
    return order == 1 ? flip_bits(y, sign_bit(x)) : y;
}

}  // namespace grenade::GRENADE_ISA::special
