// Shows that an update will stay finite, as a rule without reading what it updates. A trainer keeps
// a bound on the magnitudes in its weights and in each slot, and each step carries those through
// the rule. They only grow, so they are measured afresh when they no longer prove anything.
#include <array>

#include "kernels/simd/shuffle.hpp"
#include "kernels/training/update.hpp"
#include "runtime/operation.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {
namespace {

template <class T>
using Magnitudes = std::array<T, 1 + most_slots>;

// Zeros, before the first step.
template <class T>
struct Record {
    T is_measured;
    Magnitudes<T> most;
};

// As integers, the magnitudes are in the same order, with NaN above them all.
template <class T>
INLINE Vec<Int<T>> largest_bits(const T* values, Size count, Vec<Int<T>> largest) {
    for_vectors<T>(count, [&](Size i, auto n) INLINED {
        largest = at_least(largest, bits_as<Vec<Int<T>>>(abs(load(values + i, n))));
    });
    return largest;
}

// Of all the rows, or of those that are `touched`. The sums of a few parts' bounds are bounds too.
template <class T>
Magnitudes<T> measure(const Trained<T>& trained, const Size* touched, Size rows, Size size) {
    const Size count = touched ? touched[0] : rows * size, cycles = touched ? 50 + size / 2 : 1;
    Magnitudes<T> most{};
    for (int k = 0; k <= most_slots; ++k) {
        const T* array = trained.arrays[k];
        if (!array) continue;
        most[k] = T(parallel_sum(count, cycles, [&](Size begin, Size end) {
            Vec<Int<T>> largest{};
            if (!touched) largest = largest_bits(array + begin, end - begin, largest);
            for (Size i = begin; touched && i < end; ++i) {
                largest = largest_bits(array + touched[1 + i] * size, size, largest);
            }
            return double(bits_as<T>(largest_lane(largest)));
        }));
    }
    return most;
}

// Widens `most` to cover the update's results as well, and says whether they are sure to be finite.
template <class T>
bool carry(const PreparedRule<Bound<T>>& rule, const Trained<T>& trained, double squares,
           Magnitudes<T>& most) {
    // For rounding, which differs where a rule fuses, and for gradients whose squares vanished.
    constexpr T slack = T(1.0001), too_small_to_square = T(1e-18);
    const auto gradient = Bound<T>::up_to(T(std::sqrt(squares)) * slack + too_small_to_square);
    Bound<T> bounds[1 + most_slots], *used[1 + most_slots];
    for (int k = 0; k <= most_slots; ++k) {
        bounds[k] = Bound<T>::up_to(most[k] * slack);
        used[k] = trained.arrays[k] ? bounds + k : nullptr;
    }
    rule({{&gradient, 1, &rule.scale},
          {used[0], {used[1], used[2], used[3]}, used[0], {used[1], used[2], used[3]}}});
    bool is_finite = true;
    for (int k = 0; k <= most_slots; ++k) {
        most[k] = std::max(bounds[k].most, most[k]);  // in this order, NaN is kept
        is_finite &= std::isfinite(most[k]);
    }
    return is_finite;
}

// For a stretch of `rows` × `size` weights, or a lazy table of which only `touched` rows change.
// `squares` is the sum of the squares of every gradient.
template <class T>
void bound_update(Optimizer optimizer, Trained<T> trained, const double* squares,
                  const Size* touched, Record<T>* record, Size* doubt, Size rows, Size size) {
    const PreparedRule<Bound<T>> rule(optimizer);
    *doubt = 0;
    if (record->is_measured && carry(rule, trained, *squares, record->most)) return;
    // A lazy table is read whole only once. When that bound is used up, it stays so.
    const Size* only = record->is_measured ? touched : nullptr;
    Magnitudes<T> most = measure(trained, only, rows, size);
    *doubt = !carry(rule, trained, *squares, most);
    if (!only) *record = {1, most};
}

}  // namespace

void define_update_bounds(OperationTable& table) {
    define<bound_update<float>, bound_update<double>>(
        table, "bound_update", "optimizer arrays squares touched? record doubt rows size");
}

}  // namespace grenade::GRENADE_ISA
