// The derivatives of the gamma function's logarithm, one number at a time, as SciPy has them.
#pragma once

#include <cmath>
#include <limits>
#include <numbers>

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

}  // namespace grenade::GRENADE_ISA::chain
