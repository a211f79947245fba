// An update rule is a function over a span of weights. Dense, row-wise and fused updates all call
// the same function, so adding a rule adds no other code.
#pragma once

#include "kernels/simd.hpp"

namespace grenade::GRENADE_ISA {

constexpr int most_slots = 3;

// Weights and their optimizer state, before and after. The two may be the same arrays.
// A slot that a rule's settings leave unused is null.
template <class T>
struct Updated {
    static constexpr const char* kinds = "rrrrwwww";
    const T* weights;
    const T* slots[most_slots];
    T* new_weights;
    T* new_slots[most_slots];

    Updated from(Size offset) const {
        Updated later = *this;
        later.weights += offset, later.new_weights += offset;
        for (int i = 0; i < most_slots; ++i) {
            if (slots[i]) later.slots[i] += offset, later.new_slots[i] += offset;
        }
        return later;
    }
};

struct Settings {
    const double* values;  // the rate, then the rule's own
    Size step;             // counted from 1
    double gradient_scale;
    double corrections[2];  // 1 - values[1]^step and 1 - values[2]^step, for rules that ask
};

template <class T>
struct Rule {
    void (*apply)(const Settings&, const T* gradient, const Updated<T>&, Size count);
    bool corrects_bias = false;
};

template <class T>
Rule<T> rule_named(Name name);

// Runs formula(weight, gradient, slots) over a span. It changes the weight and slots in place.
template <int slot_count, class T, class Formula>
INLINE void update_span(const Settings& settings, const T* gradient, const Updated<T> span,
                        Size count, const Formula formula) {
    const T scale = T(settings.gradient_scale);
    for_vectors<T>(count, [&](Size i, auto n) INLINED {
        Vec<T> weight = load(span.weights + i, n), slots[most_slots] = {};
        unroll<slot_count>([&](auto k) INLINED {
            if (span.slots[k]) slots[k] = load(span.slots[k] + i, n);
        });
        formula(weight, load(gradient + i, n) * scale, slots);
        store(span.new_weights + i, weight, n);
        unroll<slot_count>([&](auto k) INLINED {
            if (span.slots[k]) store(span.new_slots[k] + i, slots[k], n);
        });
    });
}

}  // namespace grenade::GRENADE_ISA
