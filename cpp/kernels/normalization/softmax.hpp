#pragma once

#include "kernels/simd/math.hpp"
#include "kernels/simd/shuffle.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {

// Calls body(begin, end, columns) as parallel_for does, with `columns` a Long if it is one.
template <class Body>
void parallel_rows(Size rows, Size columns, Size cycles, const Body& body) {
    with_length(columns, [&](auto length) {
        parallel_for(rows, cycles, [=](Size begin, Size end) { body(begin, end, length); });
    });
}

// The sum over a row of term(i, n), which returns a vector whose first n lanes count.
template <class T, class Term>
INLINE T sum_over(Size count, const Term& term) {
    Vec<T> sum{};
    for_vectors<T>(count, [&](Size i, auto n) INLINED { sum += keep_first(n, term(i, n)); });
    return sum_lanes(sum);
}

// Short runs are summed in T and their totals in double, so rounding does not grow with the row.
template <class T, class Term>
INLINE T sum_over(Long count, const Term& term) {
    constexpr Size run = 256 * width<T>;
    double total = 0;
    for (Size first = 0; first < count; first += run) {
        if (first > 0 && first % (32 * run) == 0) poll_interrupt(32 * run);
        total += sum_over<T>(std::min(run, count - first),
                             [&](Size i, auto n) INLINED { return term(first + i, n); });
    }
    return T(total);
}

template <class T>
struct Exponentials {
    T largest, sum;
};

// y = exp(x - largest), which cannot overflow.
template <class T, class Length>
INLINE Exponentials<T> exponentiate(const T* x, T* y, Length count) {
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
