// The functions of a chain that floats and integers share. Integers wrap, as NumPy's do.
#include "kernels/chain/functions.hpp"

namespace grenade::GRENADE_ISA::chain {
namespace {

struct Division {
    Size quotient, remainder;
};

// The quotient is rounded down, so the remainder takes the sign of the divisor.
Division divide_down(Size a, Size b) {
    if (b == 0) return {0, 0};
    if (b == -1) return {Size(-Word(a)), 0};  // the lowest integer would trap
    const Size quotient = a / b, remainder = a % b;
    if (remainder != 0 && (remainder < 0) != (b < 0)) return {quotient - 1, remainder + b};
    return {quotient, remainder};
}

// Programs refuse a negative exponent, as NumPy does. In padding it gives the power, truncated.
Size integer_power(Size base, Size exponent) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    Word result = 1;
    for (Word square = base, bits = exponent; bits != 0; bits >>= 1, square *= square) {
        if (bits & 1) result *= square;
    }
    return Size(result);
}

// The same lanes, in a type whose overflow is defined.
template <class V>
INLINE auto wrapping(V x) {
    if constexpr (std::is_integral_v<Scalar<V>>) {
        return bits_as<Vec<Word>>(x);
    } else {
        return x;
    }
}

template <class V>
INLINE V negative(V x) {
    return bits_as<V>(-wrapping(x));
}
template <class V>
INLINE V add(V a, V b) {
    return bits_as<V>(wrapping(a) + wrapping(b));
}
template <class V>
INLINE V subtract(V a, V b) {
    return bits_as<V>(wrapping(a) - wrapping(b));
}
template <class V>
INLINE V multiply(V a, V b) {
    return bits_as<V>(wrapping(a) * wrapping(b));
}

template <class V>
INLINE V times(V dy, V slope) {
    return dy == 0 ? V{} : multiply(dy, slope);
}

// The slope of maximum(a, b) by a. Ties share it.
template <class T>
INLINE Vec<T> share(Vec<T> a, Vec<T> b) {
    return a > b ? splat(T(1)) : a == b ? splat(T(0.5)) : Vec<T>{};
}

template <class T>
INLINE Vec<T> truth(Vec<Int<T>> mask) {
    return bits_as<Vec<T>>(mask & bits_as<Int<T>>(T(1)));
}

template <class T>
Function<T> comparison(Name name) {
    using V = Vec<T>;
    switch (name) {
        case "less"_name:
            return short_formula<T>([](V a, V b) { return truth<T>(a < b); });
        case "less_equal"_name:
            return short_formula<T>([](V a, V b) { return truth<T>(a <= b); });
        case "greater"_name:
            return short_formula<T>([](V a, V b) { return truth<T>(a > b); });
        case "greater_equal"_name:
            return short_formula<T>([](V a, V b) { return truth<T>(a >= b); });
        case "equal"_name:
            return short_formula<T>([](V a, V b) { return truth<T>(a == b); });
        case "not_equal"_name:
            return short_formula<T>([](V a, V b) { return truth<T>(a != b); });
        case "logical_and"_name:
            return short_formula<T>([](V a, V b) { return truth<T>((a != 0) & (b != 0)); });
        case "logical_or"_name:
            return short_formula<T>([](V a, V b) { return truth<T>((a != 0) | (b != 0)); });
        case "logical_xor"_name:
            return long_formula<T>([](V a, V b) { return truth<T>((a != 0) ^ (b != 0)); });
        case "logical_not"_name:
            return short_formula<T>([](V x) { return truth<T>(x == 0); });
        // x - x is NaN unless x is finite.
        case "isnan"_name:
            return short_formula<T>([](V x) { return truth<T>(x != x); });
        case "isinf"_name:
            return long_formula<T>([](V x) { return truth<T>((x == x) & (x - x != 0)); });
        case "isfinite"_name:
            return long_formula<T>([](V x) { return truth<T>(x - x == 0); });
        default:
            return nullptr;
    }
}

// Two steps in one, which spares a store and a load. Each still rounds, so no bit changes.
template <class T>
Function<T> pair(Name name) {
    using V = Vec<T>;
    switch (name) {
        case "a * b + c"_name:
            return short_formula<T>([](V a, V b, V c) { return a * b + c; });
        case "a * b - c"_name:
            return short_formula<T>([](V a, V b, V c) { return a * b - c; });
        case "c - a * b"_name:
            return short_formula<T>([](V a, V b, V c) { return c - a * b; });
        case "a * b * c"_name:
            return short_formula<T>([](V a, V b, V c) { return a * b * c; });
        case "a + b + c"_name:
            return short_formula<T>([](V a, V b, V c) { return a + b + c; });
        case "(a + b) * c"_name:
            return short_formula<T>([](V a, V b, V c) { return (a + b) * c; });
        case "(a - b) * c"_name:
            return short_formula<T>([](V a, V b, V c) { return (a - b) * c; });
        case "times(a, b) + c"_name:
            return short_formula<T>([](V a, V b, V c) { return times(a, b) + c; });
        case "times(c, a - b)"_name:
            return short_formula<T>([](V a, V b, V c) { return times(c, a - b); });
        case "times(c, share(a, b))"_name:
            return short_formula<T>([](V a, V b, V c) { return times(c, share<T>(a, b)); });
        case "times(c, a * b)"_name:
            return short_formula<T>([](V a, V b, V c) { return times(c, a * b); });
        case "a < b ? c : d"_name:
            return short_formula<T>([](V a, V b, V c, V d) { return a < b ? c : d; });
        case "a <= b ? c : d"_name:
            return short_formula<T>([](V a, V b, V c, V d) { return a <= b ? c : d; });
        case "a == b ? c : d"_name:
            return short_formula<T>([](V a, V b, V c, V d) { return a == b ? c : d; });
        default:
            return nullptr;
    }
}

Function<Size> integer_function(Name name) {
    using V = Vec<Size>;
    switch (name) {
        case "absolute"_name:
            return long_formula<Size>([](V x) { return x < 0 ? negative(x) : x; });
        case "power"_name:
            return by_lane<Size>([](Size a, Size b) { return integer_power(a, b); });
        case "floor_divide"_name:
            return by_lane<Size>([](Size a, Size b) { return divide_down(a, b).quotient; });
        case "remainder"_name:
            return by_lane<Size>([](Size a, Size b) { return divide_down(a, b).remainder; });
        case "bitwise_and"_name:
            return short_formula<Size>([](V a, V b) { return a & b; });
        case "bitwise_or"_name:
            return short_formula<Size>([](V a, V b) { return a | b; });
        case "bitwise_xor"_name:
            return short_formula<Size>([](V a, V b) { return a ^ b; });
        // A count that is negative or past 63 shifts every bit out, as in NumPy.
        case "left_shift"_name:
            return long_formula<Size>([](V a, V b) {
                return (b & ~63) == 0 ? bits_as<V>(wrapping(a) << wrapping(b & 63)) : V{};
            });
        case "right_shift"_name:
            return long_formula<Size>(
                [](V a, V b) { return a >> ((b & ~63) == 0 ? b : V{} + 63); });
        case "floor"_name:
        case "ceil"_name:
        case "trunc"_name:
        case "rint"_name:
            return long_formula<Size>([](V x) { return x; });
        default:
            fail_unknown("function of integers");
    }
}

}  // namespace

template <class T>
Function<T> function_named(Name name) {
    using V = Vec<T>;
    switch (name) {
        case "positive"_name:
            return long_formula<T>([](V x) { return x; });
        case "negative"_name:
            return short_formula<T>([](V x) { return negative(x); });
        case "add"_name:
            return short_formula<T>([](V a, V b) { return add(a, b); });
        case "subtract"_name:
            return short_formula<T>([](V a, V b) { return subtract(a, b); });
        case "multiply"_name:
            return short_formula<T>([](V a, V b) { return multiply(a, b); });
        case "square"_name:
            return short_formula<T>([](V x) { return multiply(x, x); });
        case "times"_name:
            return short_formula<T>([](V dy, V slope) { return times(dy, slope); });
        case "sign"_name:
            return long_formula<T>([](V x) { return sign(x) + 0; });  // the sum drops a zero's sign
        case "minimum"_name:
            return short_formula<T>([](V a, V b) { return a != a ? a : at_most(b, a); });
        case "maximum"_name:
            return short_formula<T>([](V a, V b) { return a != a ? a : at_least(b, a); });
        case "share"_name:
            return long_formula<T>([](V a, V b) { return share<T>(a, b); });
        case "where"_name:
            return short_formula<T>([](V condition, V a, V b) { return condition != 0 ? a : b; });
        default:
            if (const Function<T> function = comparison<T>(name)) return function;
            if constexpr (std::is_integral_v<T>) {
                return integer_function(name);
            } else {
                const Function<T> joined = pair<T>(name);
                return joined ? joined : real_function<T>(name);
            }
    }
}

template Function<float> function_named(Name);
template Function<double> function_named(Name);
template Function<Size> function_named(Name);

}  // namespace grenade::GRENADE_ISA::chain
