// Arithmetic on bounds. An update rule that is run on these in place of vectors says how large its
// results can be, without a look at any weight.
#pragma once

#include "kernels/simd/vector.hpp"

namespace grenade::GRENADE_ISA {

// Of values of type T. It is worked out in T as well, so it overflows or vanishes where they might.
template <class T>
struct Bound {
    static constexpr T unknown = std::numeric_limits<T>::quiet_NaN();

    T most;   // no magnitude is larger; not finite if a value, or any step on the way, may not be
    T least;  // no value is smaller; unknown if one may be negative

    Bound(double exactly = 0) : most(T(std::abs(exactly))), least(exactly < 0 ? unknown : most) {}
    Bound(T most, T least) : most(most), least(least) {}
    static Bound up_to(T most) { return {most, unknown}; }

    T operator[](int) const { return most; }  // for a rule that looks at a setting

    friend Bound operator+(Bound a, Bound b) { return {a.most + b.most, a.least + b.least}; }
    friend Bound operator*(Bound a, Bound b) { return {a.most * b.most, a.least * b.least}; }
    friend Bound operator/(Bound a, Bound b) { return up_to(a.most / b.least + 0 * b.most); }
    friend Bound operator-(Bound a) { return up_to(a.most); }
    friend Bound operator-(Bound a, Bound b) { return a + -b; }
    friend Bound operator+=(Bound& a, Bound b) { return a = a + b; }
    friend Bound operator-=(Bound& a, Bound b) { return a = a - b; }
    friend Bound fma(Bound a, Bound b, Bound c) { return a * b + c; }
    friend Bound at_least(Bound a, Bound b) { return up_to(a.most + b.most); }
    friend Bound sign(Bound a) { return up_to(1 + 0 * a.most); }
    // The rules take roots only of sums of squares.
    friend Bound sqrt(Bound a) { return {std::sqrt(a.most), 0}; }
    friend Bound splat(Bound a) { return a; }
};

template <class T>
constexpr bool is_bound = false;
template <class T>
constexpr bool is_bound<Bound<T>> = true;

template <class T, int bytes>
struct VectorOf<Bound<T>, bytes> {
    using Type = Bound<T>;
};

}  // namespace grenade::GRENADE_ISA
