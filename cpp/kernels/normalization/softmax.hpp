#pragma once

#include "kernels/simd/math.hpp"
#include "kernels/simd/shuffle.hpp"

namespace grenade::GRENADE_ISA {

// The sum over a row of term(i, n), which returns a vector whose first n lanes count. Short runs
// are summed in T and their totals in double, so rounding does not grow with the row.
template <class T, class Term>
INLINE T sum_over(Size count, const Term& term) {
    constexpr Size run = 256 * width<T>;
    double total = 0;
    for (Size first = 0;; first += run) {
        Vec<T> sum{};
        for_vectors<T>(std::min(run, count - first),
                       [&](Size i, auto n) INLINED { sum += keep_first(n, term(first + i, n)); });
        if (count <= run) [[likely]]
            return sum_lanes(sum);
        total += sum_lanes(sum);
        if (first + run >= count) return T(total);
        poll_interrupt(run);
    }
}

template <class T>
struct Exponentials {
    T largest, sum;
};

// y = exp(x - largest), which cannot overflow.
template <class T>
INLINE Exponentials<T> exponentiate(const T* x, T* y, Size count) {
    Vec<T> best = splat(-std::numeric_limits<T>::infinity());
    for_vectors_polling<T>(count, [&](Size i, auto n) INLINED {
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
