// Elementary functions as NumPy has them: within a few units in the last place over their whole
// range, and right for zeros, infinities and NaN. Those of math.hpp trade some of that for speed.
#pragma once

#include "kernels/simd/math.hpp"
#include "kernels/simd/shuffle.hpp"

namespace grenade::GRENADE_ISA::elementary {

template <class V>
constexpr Scalar<V> infinity = std::numeric_limits<Scalar<V>>::infinity();
template <class V>
constexpr Scalar<V> not_a_number = std::numeric_limits<Scalar<V>>::quiet_NaN();
template <class V>
using BitsOf = Vec<std::make_unsigned_t<Int<Scalar<V>>>>;

// The polynomial with these coefficients, the constant one first.
template <const auto& coefficients, class V>
INLINE V polynomial(V x) {
    return series<int(std::size(coefficients))>(x, [](int i) { return coefficients[i]; });
}

// To the nearest whole number, and halves to the even one.
template <class V>
INLINE V rint(V x) {
    constexpr Scalar<V> all_whole = 1 / std::numeric_limits<Scalar<V>>::epsilon();
    const V size = abs(x);
    return size < all_whole ? flip_bits(size + all_whole - all_whole, sign_bit(x)) : x;
}

template <class V>
INLINE V floor(V x) {
    const V nearest = rint(x);
    return nearest > x ? nearest - 1 : nearest;
}

template <class V>
INLINE V exp(V x) {
    using T = Scalar<V>;
    // The power of two overflows a little before the result does.
    const auto [power, fraction] = split_exponential(clamp_exponent(x));
    const V finite = at_most(power, splat(T(by_precision<T>(0x1p127, 0x1p1023))));
    const V result = finite * (fraction + 1);
    return power > finite ? result + result : result;
}

// Exact for a whole x. The power of two comes in halves, since it may overflow by itself.
template <class V>
INLINE V exp2(V x) {
    using T = Scalar<V>;
    using Limits = std::numeric_limits<T>;
    constexpr T reach = Limits::max_exponent + Limits::digits;
    const auto two_to = [](V whole) INLINED {
        const V biased = whole + (rounder<T> + (Limits::max_exponent - 1));
        return bits_as<V>(bits_as<BitsOf<V>>(biased) << (Limits::digits - 1));
    };
    x = clamp(x, -reach, reach);
    const V whole = rint(x), half = rint(whole / 2), r = (x - whole) * std::numbers::ln2_v<T>;
    const V power = series<by_precision<T>(8, 14)>(r, [](int i) { return 1 / factorial(i); });
    return power * two_to(half) * two_to(whole - half);
}

template <class V>
INLINE V expm1(V x) {
    return x > 40 ? elementary::exp(x) : x == 0 ? x : GRENADE_ISA::expm1(x);
}

// ln x = twos ln 2 + rest
template <class V>
struct Logarithm {
    V twos, rest;
};

// x = 2^twos (1 + f), with 1 + f between √½ and √2, and ln(1 + f) = 2 atanh(f / (2 + f)).
template <class V, int terms = by_precision<Scalar<V>>(4, 10)>
INLINE Logarithm<V> split_logarithm(V x) {
    using T = Scalar<V>;
    using Bits = std::make_unsigned_t<Int<T>>;
    constexpr int fraction_bits = std::numeric_limits<T>::digits - 1;
    constexpr int bias = std::numeric_limits<T>::max_exponent - 1;
    const Bits least = bits_as<Bits>(std::numbers::sqrt2_v<T> / 2);
    const BitsOf<V> shifted = bits_as<BitsOf<V>>(x) + (bits_as<Bits>(T(1)) - least);
    const V twos =
        bits_as<V>((shifted >> fraction_bits) + bits_as<Bits>(rounder<T>)) - (rounder<T> + bias);
    const V f = bits_as<V>((shifted & ((Bits{1} << fraction_bits) - 1)) + least) - 1;
    const V s = f / (2 + f), square = s * s;
    const V rest = series<terms>(square, [](int i) { return 2.0 / (2 * i + 3); });
    return {twos, fma(s, fma(square, rest, -f), f)};
}

template <class V, int terms = by_precision<Scalar<V>>(4, 10)>
INLINE V log_of_positive(V x) {
    const auto [twos, rest] = split_logarithm<V, terms>(x);
    return fma(twos, splat(std::numbers::ln2_v<Scalar<V>>), rest);
}

// A logarithm of x, given one that is right wherever x is positive and finite.
template <class V>
INLINE V with_log_limits(V x, V logarithm) {
    const V otherwise = x == 0 ? splat(-infinity<V>) : x < 0 ? splat(not_a_number<V>) : x;
    return ((x > 0) & (x < infinity<V>)) ? logarithm : otherwise;
}

template <class V, int terms = by_precision<Scalar<V>>(4, 10)>
INLINE V log(V x) {
    return with_log_limits(x, log_of_positive<V, terms>(x));
}

// Exact at powers of two.
template <class V>
INLINE V log2(V x) {
    const auto [twos, rest] = split_logarithm(x);
    return with_log_limits(x, fma(rest, splat(std::numbers::log2e_v<Scalar<V>>), twos));
}

template <class V>
INLINE V log1p(V x) {
    const V sum = 1 + x, logarithm = log(sum);
    const V lost = x - (sum - 1);  // in rounding the sum
    return x == 0 ? x : abs(logarithm) < infinity<V> ? logarithm + lost / sum : logarithm;
}

template <class V>
INLINE V logaddexp(V a, V b) {
    const V distance = a == b ? V{} : abs(a - b);  // equal infinities have no difference
    return at_least(a, b) + softplus(-distance);
}

template <class V>
INLINE V arctanh(V x) {
    const V size = abs(x);
    return flip_bits(log1p((size + size) / (1 - size)) / 2, sign_bit(x));
}

// sin(x + quarters π/2)
template <int quarters, class V>
INLINE V sine(V x) {
    using T = Scalar<V>;
    // A quarter turn in parts short enough that their multiples are exact, up to `largest`.
    constexpr auto parts = by_precision<T>(
        std::array{0x1.922p0, -0x1.2aep-18, -0x1.deap-31, 0x1.184698p-44},
        std::array{0x1.921fb544p0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69, 0x1.b839a252049c1p-104});
    constexpr T largest = by_precision<T, T>(6000, 3e6);
    const V shifted = fma(x, splat(2 * std::numbers::inv_pi_v<T>), splat(rounder<T>));
    const V turned = shifted - rounder<T>;
    V r = x;
    unroll<4>([&](auto i) INLINED { r = fma(turned, splat(T(-parts[i])), r); });
    const V square = r * r;
    const V odd = series<by_precision<T>(4, 8)>(
        square, [](int i) { return (i % 2 ? 1 : -1) / factorial(2 * i + 3); });
    const V even = series<by_precision<T>(5, 9)>(
        square, [](int i) { return (i % 2 ? -1 : 1) / factorial(2 * i); });
    const BitsOf<V> quadrant = bits_as<BitsOf<V>>(shifted) + quarters;
    V result = (quadrant & 1) == 0 ? fma(r * square, odd, r) : even;
    result = flip_bits(result, (quadrant & 2) << (8 * sizeof(T) - 2));
    if constexpr (quarters == 0) result = x == 0 ? x : result;
    const auto huge = abs(x) > largest;
    if (nonzero_lanes(huge ? x : V{})) {
        const auto exact = [](T lane) { return quarters ? std::cos(lane) : std::sin(lane); };
        result = huge ? each_lane(x, exact) : result;
    }
    return result;
}

// Of a number from 0 to 1.
template <class V>
INLINE V arctan_of_fraction(V x) {
    using T = Scalar<V>;
    const auto is_far = x > std::numbers::sqrt2_v<T> - 1;
    const V near = is_far ? (x - 1) / (x + 1) : x, square = near * near;
    const V rest = series<by_precision<T>(8, 19)>(
        square, [](int i) { return (i % 2 ? 1.0 : -1.0) / (2 * i + 3); });
    return fma(near * square, rest, near) + (is_far ? splat(std::numbers::pi_v<T> / 4) : V{});
}

template <class V>
INLINE V arctan2(V y, V x) {
    constexpr Scalar<V> pi = std::numbers::pi_v<Scalar<V>>;
    const V up = abs(y), across = abs(x);
    const auto is_steep = up > across;
    V slope = (is_steep ? across : up) / (is_steep ? up : across);
    slope = up != across ? slope : up == 0 ? V{} : 1 - V{};  // zeros and infinities have none
    V angle = arctan_of_fraction(slope);
    angle = is_steep ? pi / 2 - angle : angle;
    return flip_bits(sign_bit(x) != 0 ? pi - angle : angle, sign_bit(y));
}

// √(1 - x²), without the loss of digits near 1.
template <class V>
INLINE V other_leg(V x) {
    return sqrt((1 - x) * (1 + x));
}

// e^x / 2 for a large x, which may be finite where e^x is not.
template <class V>
INLINE V half_of_exp(V x) {
    const V root = elementary::exp(x / 2);
    return root / 2 * root;
}

template <class V>
INLINE V sinh(V x) {
    const V size = abs(x), grown = GRENADE_ISA::expm1(size);
    V result = (grown + grown / (grown + 1)) / 2;
    if (const auto is_large = size > 40; nonzero_lanes(is_large ? size : V{})) {
        result = is_large ? half_of_exp(size) : result;
    }
    return flip_bits(result, sign_bit(x));
}

template <class V>
INLINE V cosh(V x) {
    const V size = abs(x), power = elementary::exp(size), result = (power + 1 / power) / 2;
    const auto is_large = size > 40;
    return nonzero_lanes(is_large ? size : V{}) ? (is_large ? half_of_exp(size) : result) : result;
}

// ln(1 + excess), or else ln 2x where x is so large that its square would overflow or hide 1.
template <class V>
INLINE V log_of_root_sum(V x, V excess) {
    const auto is_large = x > Scalar<V>(1e9);
    const V ln2 = splat(std::numbers::ln2_v<Scalar<V>>);
    return log1p(is_large ? x - 1 : excess) + (is_large ? ln2 : V{});
}

template <class V>
INLINE V arcsinh(V x) {
    const V size = abs(x), square = size * size;
    return flip_bits(log_of_root_sum(size, size + square / (1 + sqrt(1 + square))), sign_bit(x));
}

template <class V>
INLINE V arccosh(V x) {
    const V excess = x - 1, result = log_of_root_sum(x, excess + sqrt(excess * (x + 1)));
    return x < 1 ? splat(not_a_number<V>) : result;
}

// C's fmod, which is exact.
template <class V>
INLINE V fmod(V a, V b) {
    using T = Scalar<V>;
    const V size = abs(a), divisor = abs(b), times = floor(size / divisor);
    V rest = fma(-times, divisor, size);
    rest = flip_bits(rest < 0 ? rest + divisor : rest, sign_bit(a));
    constexpr T most = is_fma_fused ? T(0.25) / std::numeric_limits<T>::epsilon() : 0;
    constexpr T least = std::numeric_limits<T>::min() / std::numeric_limits<T>::epsilon();
    const auto is_exact = (times < most) & (divisor > least) & (divisor < infinity<V>);
    if (!nonzero_lanes(is_exact ? V{} : 1 - V{})) return rest;
    for (int i = 0; i < width<T>; ++i) rest[i] = is_exact[i] ? rest[i] : std::fmod(a[i], b[i]);
    return rest;
}

// Chebyshev fits: of erf(x) / x in x², up to x = 1; and from there, until erf rounds to 1, of
// erfc(x) e^(x²) in (x - 2.5) / (x + 2.5).
template <class T>
struct ErfFit {
    static constexpr double near[] = {1.1283791658,    -0.37612626667,  0.11283594715,
                                      -0.026854212011, 5.1890874234e-3, -8.0168642872e-4,
                                      7.8758750627e-5};
    static constexpr double far[] = {0.21080636780,   -0.37173678471, 0.25171221651,
                                     -0.12503018127,  0.039964386605, -3.9863503138e-3,
                                     -3.1158498090e-3};
    static constexpr T end = 4;
};
template <>
struct ErfFit<double> {
    static constexpr double near[] = {
        1.1283791670955126,     -0.37612638903183543,  0.11283791670945006,
        -0.02686617064323777,   5.2239776071164225e-3, -8.548325975389692e-4,
        1.2055294904839707e-4,  -1.492473690741966e-5, 1.6447424703317362e-6,
        -1.6208483801871705e-7, 1.3720064546777686e-8, -7.795898827002142e-10};
    static constexpr double far[] = {
        0.2108063640611436,   -0.37173673394897294,   0.2517131932174488,     -0.12503305237891782,
        0.03992253907546523,  -3.993701160123029e-3,  -2.6423659518134547e-3, 8.759152875774328e-4,
        2.283799633257643e-4, -1.2887483134837842e-4, -3.4175718896856294e-5, 1.8596747731144528e-5,
        7.499735050763299e-6, -2.2328516517555215e-6, -1.587633893127344e-6};
    static constexpr double end = 6;
};

template <class V>
INLINE V erf(V x) {
    using T = Scalar<V>;
    using Fit = ErfFit<T>;
    const V size = at_most(abs(x), splat(Fit::end)), square = size * size;
    const V ratio = polynomial<Fit::far>((size - T(2.5)) / (size + T(2.5)));
    const V far = fma(-GRENADE_ISA::exp(-square), ratio, splat(T(1)));
    return flip_bits(size < 1 ? size * polynomial<Fit::near>(square) : far, sign_bit(x));
}

// As many floats as a vector has doubles.
using Narrow = VectorOf<float, vector_bytes / 2>::Type;

template <int half>
INLINE Vec<double> widened_half(Vec<float> x) {
    return [&]<int... i>(std::integer_sequence<int, i...>) INLINED {
        return __builtin_convertvector(__builtin_shufflevector(x, x, (half * width<double> + i)...),
                                       Vec<double>);
    }(std::make_integer_sequence<int, width<double>>{});
}

INLINE Vec<float> joined(Narrow low, Narrow high) {
    return [&]<int... i>(std::integer_sequence<int, i...>) INLINED {
        return __builtin_shufflevector(low, high, i...);
    }(std::make_integer_sequence<int, width<float>>{});
}

// formula(x...) worked in double, so that a result which a float can hold comes out exact.
template <class Formula, class... Floats>
INLINE Vec<float> in_double(const Formula& formula, Floats... x) {
    return joined(__builtin_convertvector(formula(widened_half<0>(x)...), Narrow),
                  __builtin_convertvector(formula(widened_half<1>(x)...), Narrow));
}

// With digits to spare for a float, even after it is multiplied by an exponent.
INLINE Vec<double> log_for_float(Vec<double> x) { return log<Vec<double>, 6>(x); }

INLINE Vec<float> log10(Vec<float> x) {
    return in_double(
        [](Vec<double> wide) INLINED { return log_for_float(wide) * std::numbers::log10e; }, x);
}

// A step of Newton's leaves less than half a unit of error, so an exact cube's root is exact.
INLINE Vec<float> cbrt(Vec<float> x) {
    const Vec<float> size = abs(x), rough = GRENADE_ISA::exp(log_of_positive(size) * (1.f / 3));
    const Vec<float> root = rough - (rough - size / (rough * rough)) * (1.f / 3);
    return ((size > 0) & (size < infinity<Vec<float>>)) ? flip_bits(root, sign_bit(x)) : x;
}

// e^(y ln |x|)
INLINE Vec<float> power(Vec<float> x, Vec<float> y) {
    using V = Vec<float>;
    const V base = abs(x), one = splat(1.f);
    const auto raised = [](Vec<double> size, Vec<double> exponent)
                            INLINED { return GRENADE_ISA::exp(exponent * log_for_float(size)); };
    V result = in_double(raised, base, y);
    result = (y == 0) | (x == 1) | ((base == 1) & (y == y)) ? one : result;
    const auto whole = rint(y) == y;
    result = flip_bits(result, sign_bit(x) & whole & (rint(y / 2) != y / 2));
    return (x < 0) & (x > -infinity<V>)&~whole ? splat(not_a_number<V>) : result;
}

}  // namespace grenade::GRENADE_ISA::elementary
