// The gamma function's logarithm and its derivatives, as SciPy has them.
#pragma once

#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/simd/elementary.hpp"
#include "runtime/system.hpp"

namespace grenade::GRENADE_ISA::chain {

// Both series below are Euler and Maclaurin's. They take B₂, B₄, ..., and need x past `far_enough`.
constexpr double bernoulli[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};
constexpr int far_enough = 12;

inline double digamma(double x) {
    if (x < 0) {
        const double turn = std::numbers::pi * (x - std::round(x));
        if (turn == 0) return std::numeric_limits<double>::quiet_NaN();
        return digamma(1 - x) - std::numbers::pi / std::tan(turn);
    }
    double sum = 0;
    for (; x < far_enough; x += 1) sum -= 1 / x;
    double power = 1, order = 0;
    for (const double number : bernoulli) {
        power /= x * x, order += 2;
        sum -= number * power / order;
    }
    return sum + (std::log(x) - 0.5 / x);
}

// The sum of (x + k)^-s over k = 0, 1, 2, ..., for a whole s above 1.
inline double hurwitz_zeta(double s, double x) {
    if (x <= 0) {
        const double above = x - std::floor(x), below = std::ceil(x) - x;
        if (x == std::floor(x)) return std::numeric_limits<double>::infinity();
        const double negative_terms = hurwitz_zeta(s, below) - hurwitz_zeta(s, 1 - x);
        return hurwitz_zeta(s, above) + std::pow(-1, s) * negative_terms;
    }
    double sum = 0;
    for (int k = 0; k < far_enough; ++k, x += 1) sum += std::pow(x, -s);
    double tail = 1 / (s - 1) + 0.5 / x, factor = s / (2 * x * x), order = 2;
    for (const double number : bernoulli) {
        tail += number * factor;
        factor *= (s + order - 1) * (s + order) / ((order + 1) * (order + 2) * x * x);
        order += 2;
    }
    return sum + tail * std::pow(x, 1 - s);
}

inline double polygamma(double order, double x) {
    if (order == 0) return digamma(x);
    return -std::pow(-1, order) * std::tgamma(order + 1) * hurwitz_zeta(order + 1, x);
}

// For floats, double has digits to spare. A positive x is moved up by 8, where Stirling's series
// is quick, by way of x (x + 1) … (x + 7). Any other lane is left to exact(x).
template <class Formula, class Exact>
INLINE Vec<float> by_stirling(Vec<float> x, const Formula& formula, const Exact& exact) {
    using Wide = Vec<double>;
    const Vec<float> result = elementary::in_double(
        [&](Wide own) INLINED {
            Wide product = own, slope = splat(1.0), curvature{};
            unroll<7>([&](auto i) INLINED {
                const Wide factor = own + (i + 1);
                curvature = fma(curvature, factor, slope + slope);
                slope = fma(slope, factor, product);
                product *= factor;
            });
            return formula(own + 8, product, slope / product, curvature / product);
        },
        x);
    const auto is_usual = (x > 0) & (x < 1e30f);
    if (!nonzero_lanes(is_usual ? Vec<float>{} : splat(1.f))) return result;
    return is_usual ? result : each_lane(x, exact);
}

// ln Γ(z), for z from 8 on.
INLINE Vec<double> stirling_series(Vec<double> z) {
    constexpr double half_log_two_pi = 0.9189385332046727;
    const Vec<double> inverse = 1 / z;
    const Vec<double> tail = series<6>(
        inverse * inverse, [](int i) { return bernoulli[i] / ((2 * i + 2) * (2 * i + 1)); });
    return (z - 0.5) * elementary::log_of_positive(z) - z + half_log_two_pi + tail * inverse;
}

INLINE Vec<float> gamma_of_floats(Vec<float> x) {
    using Wide = Vec<double>;
    const auto formula = [](Wide z, Wide product, Wide, Wide)
                             INLINED { return GRENADE_ISA::exp(stirling_series(z)) / product; };
    return by_stirling(x, formula, [](float own) { return float(std::tgamma(double(own))); });
}

INLINE Vec<float> log_gamma_of_floats(Vec<float> x) {
    using Wide = Vec<double>;
    const auto formula = [](Wide z, Wide product, Wide, Wide) INLINED {
        return stirling_series(z) - elementary::log_of_positive(product);
    };
    const auto result = by_stirling(x, formula, [](float own) { return float(log_gamma(own)); });
    return ((x == 1) | (x == 2)) ? Vec<float>{} : result;
}

// Of the order 0 or 1.
INLINE Vec<float> low_polygamma_of_floats(double order, Vec<float> x) {
    using Wide = Vec<double>;
    const auto formula = [=](Wide z, Wide, Wide slope, Wide curvature) INLINED {
        const Wide inverse = 1 / z, square = inverse * inverse;
        if (order == 1) {
            const Wide tail = series<6>(square, [](int i) { return bernoulli[i]; });
            return inverse + square * (0.5 + inverse * tail) + (slope * slope - curvature);
        }
        const Wide tail = series<6>(square, [](int i) { return bernoulli[i] / (2 * i + 2); });
        return elementary::log_of_positive(z) - inverse / 2 - square * tail - slope;
    };
    return by_stirling(x, formula, [=](float own) { return float(polygamma(order, own)); });
}

}  // namespace grenade::GRENADE_ISA::chain
