#pragma once

#include "kernels/simd/math.hpp"
#include "kernels/simd/shuffle.hpp"

namespace grenade::GRENADE_ISA {

// The sum over a row of term(i, n), which returns a vector whose first n lanes count.
template <class T, class Term>
INLINE T sum_over(Size count, const Term& term) {
    Vec<T> sum{};
    for_vectors<T>(count, [&](Size i, auto n) INLINED { sum += keep_first(n, term(i, n)); });
    return sum_lanes(sum);
}

template <class T>
struct Exponentials {
    T largest, sum;
};

// y = exp(x - largest), which cannot overflow.
template <class T>
INLINE Exponentials<T> exponentiate(const T* x, T* y, Size count) {
    Vec<T> best = splat(-std::numeric_limits<T>::infinity());
    for_vectors<T>(count, [&](Size i, auto n) INLINED {
        best = at_least(best, keep_first(n, load(x + i, n), best));
    });
    const T largest = largest_lane(best);
    return {largest, sum_over<T>(count, [&](Size i, auto n) INLINED {
                const Vec<T> power = exp(load(x + i, n) - largest);
                store(y + i, power, n);
                return power;
            })};
}

}  // namespace grenade::GRENADE_ISA
