// An update rule is a function over a span of weights. Dense, row-wise and fused updates all call
// the same function, so adding a rule adds no other code.
#pragma once

#include "kernels/simd/float16.hpp"
#include "kernels/training/bound.hpp"
#include "runtime/update_group.hpp"

namespace grenade::GRENADE_ISA {

struct Optimizer {
    static constexpr const char* kinds = "nrrr";
    Name rule;
    const double* settings;
    const Counters* counters;      // may be null for a rule that does not count
    const double* gradient_scale;  // may be null
};

// Weights and their optimizer state.
template <class T>
struct Trained {
    static constexpr const char* kinds = "rrrr";
    const T* arrays[1 + most_slots];
};

// Weights and their optimizer state, before and after. The two may be the same arrays.
// A slot that a rule's settings leave unused is null.
template <class T>
struct Updated {
    static constexpr const char* kinds = "rrrrwwww";
    const T* weights;
    const T* slots[most_slots];
    T* new_weights;
    T* new_slots[most_slots];

    INLINE Updated from(Size offset) const {
        Updated later = *this;
        later.weights += offset, later.new_weights += offset;
        unroll<most_slots>([&](auto i) INLINED {
            if (slots[i]) later.slots[i] += offset, later.new_slots[i] += offset;
        });
        return later;
    }
};

// A moving average of weights, which an update moves while it has them in registers.
template <class T>
struct MovingAverage {
    static constexpr const char* kinds = "wwf";
    T* values;    // null for none
    Size* steps;  // of a lazy table: for each row, the step that its average has reached
    double decay;
};

// Leaves an infinite weight, such as a bias that masks a class, as its own average.
template <class T>
INLINE Vec<T> moved_towards(Vec<T> average, Vec<T> weight, Vec<T> share) {
    return average == weight ? average : fma(share, weight - average, average);
}

struct Settings {
    Settings(const double* values, Size step, bool corrects_bias) : values(values), step(step) {
        for (int i = 0; corrects_bias && i < 2; ++i) {
            corrections[i] = 1 - std::pow(values[1 + i], double(step));
        }
    }

    const double* values;        // the rate, then the rule's own
    Size step;                   // counted from 1
    double corrections[2] = {};  // 1 - values[1]^step and 1 - values[2]^step, for rules that ask
};

// The gradient of a span is `values` times each of `factors` in turn: a vector and its scale, or an
// outer product that never has to exist.
template <class T>
struct Gradient {
    const T* values;
    Size count;
    const T* factors;
    Size factor_count = 1;
};

template <class T>
struct Span {
    Gradient<T> gradient;
    Updated<T> arrays;
    T* average = nullptr;
    double share = 0;  // of each new weight in its average

    bool has_slot(int slot) const { return arrays.slots[slot]; }
};

// Float16 weights, rounded from a float32 master copy that is updated in place.
struct MixedSpan {
    Size count;
    float *master, *momentum;  // the second may be null
    Half* weights;
    const float* gradient;      // or null, and then
    const Half* half_gradient;  // this is given
    float scale;

    bool has_slot(int) const { return momentum; }
};

template <class T>
struct Rule {
    void (*apply)(const Settings&, const Span<T>&);
    bool corrects_bias = false;
};

template <class T>
Rule<T> rule_named(Name name);

// A rule with its settings for this step.
template <class T>
class PreparedRule {
  public:
    explicit PreparedRule(const Optimizer& optimizer)
        : scale(optimizer.gradient_scale ? *optimizer.gradient_scale : 1),
          rule_(rule_named<T>(optimizer.rule)),
          settings_(optimizer.settings, optimizer.counters ? optimizer.counters->updates + 1 : 1,
                    rule_.corrects_bias) {}

    void operator()(const Span<T>& span) const { rule_.apply(settings_, span); }

    T scale;  // of the gradient

  private:
    Rule<T> rule_;
    Settings settings_;
};

// Only MXNet's SGD has a mixed form.
void apply_mixed_sgd(const Settings& settings, const MixedSpan& span);

// As for_vectors, but last to first, with the whole vectors aligned in `array`.
template <class T, class Body>
INLINE void for_vectors_backwards(const T* array, Size count, const Body& body) {
    const Size over = reinterpret_cast<std::uintptr_t>(array + count) / sizeof(T) % width<T>;
    // The first round takes what is over and all the whole vectors, and the second what is left.
    // Written out, it would hold a third copy of every rule.
    for (Size part = std::min(over, count); count > 0; part = count) {
        if (part > 0) body(count -= part, part);
        while (count >= width<T>) body(count -= width<T>, Whole<T>{});
    }
}

// Runs formula(weight, gradient, slots) over a span. It changes the weight and slots in place.
// It goes backwards: the products left the end of the span in the cache, and will next want its
// start. The first `required` slots are there, and the `optional` ones after them may be.
template <int required, int optional, bool averages, class T, class Formula>
INLINE void update_vectors(const Span<T>& whole, const Formula formula) {
    const Gradient<T> gradient = whole.gradient;
    const Vec<T> share = splat(T(whole.share));
    for (Size row = gradient.factor_count; row-- > 0;) {
        const Updated<T> span = whole.arrays.from(row * gradient.count);
        const Vec<T> factor = splat(gradient.factors[row]);
        T* const average = averages ? whole.average + row * gradient.count : nullptr;
        for_vectors_backwards(span.new_weights, gradient.count, [&](Size i, auto n) INLINED {
            Vec<T> weight = load(span.weights + i, n), slots[most_slots] = {};
            unroll<required + optional>([&](auto k) INLINED {
                if (k < required || span.slots[k]) slots[k] = load(span.slots[k] + i, n);
            });
            formula(weight, load(gradient.values + i, n) * factor, slots);
            store(span.new_weights + i, weight, n);
            unroll<required + optional>([&](auto k) INLINED {
                if (k < required || span.slots[k]) store(span.new_slots[k] + i, slots[k], n);
            });
            if constexpr (averages)
                store(average + i, moved_towards<T>(load(average + i, n), weight, share), n);
        });
    }
}

template <int required, int optional = 0, class T, class Formula>
INLINE void update_span(const Span<T>& span, const Formula formula) {
    span.average ? update_vectors<required, optional, true>(span, formula)
                 : update_vectors<required, optional, false>(span, formula);
}

// On the one bound that stands for each array.
template <int required, int optional = 0, class T, class Formula>
INLINE void update_span(const Span<Bound<T>>& span, const Formula formula) {
    const Updated<Bound<T>>& arrays = span.arrays;
    Bound<T> weight = *arrays.weights, slots[most_slots];
    for (int k = 0; k < most_slots; ++k) {
        if (arrays.slots[k]) slots[k] = *arrays.slots[k];
    }
    formula(weight, *span.gradient.values * *span.gradient.factors, slots);
    *arrays.new_weights = weight;
    for (int k = 0; k < most_slots; ++k) {
        if (arrays.slots[k]) *arrays.new_slots[k] = slots[k];
    }
}

template <int required, class Formula>
INLINE void update_span(const MixedSpan span, const Formula formula) {
    for_vectors_backwards(span.master, span.count, [&](Size i, auto n) INLINED {
        Vec<float> weight = load(span.master + i, n), momentum{};
        if constexpr (required > 0) momentum = load(span.momentum + i, n);
        const Vec<float> gradient =
            span.gradient ? load(span.gradient + i, n) : load_widened(span.half_gradient + i, n);
        formula(weight, gradient * span.scale, &momentum);
        store(span.master + i, weight, n);
        store_narrowed(span.weights + i, weight, n);
        if constexpr (required > 0) store(span.momentum + i, momentum, n);
    });
}

}  // namespace grenade::GRENADE_ISA
