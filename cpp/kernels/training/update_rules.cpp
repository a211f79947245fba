// The update rules. Each reads its settings in the order that its Python optimizer lists them.
#include "kernels/training/update.hpp"

namespace grenade::GRENADE_ISA {
namespace {

// Settings become vectors before the loop, where GCC would otherwise broadcast them again and
// again.
template <class T>
INLINE Vec<T> all(double setting) {
    return splat(T(setting));
}

// x + decay w. No decay adds nothing even to a weight of -∞, such as a bias that masks a class.
template <class V>
INLINE V with_decay(V x, V decay, V w) {
    return decay[0] == 0 ? x : fma(decay, w, x);
}

// Grenade's rule. Decay never enters the momentum.
template <class T, class V = Vec<T>>
void descend(const Settings& s, const Span<T>& span) {
    const V rate = all<T>(s.values[0]), momentum = all<T>(s.values[1]);
    const V decay = all<T>(s.values[0] * s.values[2]);
    update_span<0, 1>(span, [=](V& w, V g, V* slots) INLINED {
        slots[0] = momentum * slots[0] - rate * g;
        w = with_decay(w + slots[0], -decay, w);
    });
}

template <class T, class V = Vec<T>>
void sgd(const Settings& s, const Span<T>& span) {
    const V rate = all<T>(s.values[0]), momentum = all<T>(s.values[1]), decay = all<T>(s.values[3]);
    const V undamped = all<T>(s.step == 1 || momentum[0] == 0 ? 1 : 1 - s.values[2]);
    const bool nesterov = s.values[4] != 0;
    if (decay[0] == 0 && undamped[0] == 1 && !nesterov) {
        return update_span<0, 1>(span, [=](V& w, V g, V* slots) INLINED {
            slots[0] = fma(momentum, slots[0], g);
            w = fma(-rate, slots[0], w);
        });
    }
    update_span<0, 1>(span, [=](V& w, V g, V* slots) INLINED {
        g = with_decay(g, decay, w);
        slots[0] = momentum * slots[0] + undamped * g;
        w -= rate * (nesterov ? g + momentum * slots[0] : slots[0]);
    });
}

// Adam and AdamW. The third slot, if there is one, is AMSGrad's running maximum.
template <class T, class V = Vec<T>>
void adam(const Settings& s, const Span<T>& span) {
    const V beta1 = all<T>(s.values[1]), rest1 = all<T>(1 - s.values[1]);
    const V beta2 = all<T>(s.values[2]), rest2 = all<T>(1 - s.values[2]);
    const V epsilon = all<T>(s.values[3]), decay = all<T>(s.values[4]);
    const V kept = all<T>(1 - s.values[0] * s.values[5]);
    const V rate = all<T>(s.values[0] / s.corrections[0]);
    const V unbias = all<T>(1 / std::sqrt(s.corrections[1]));
    const bool amsgrad = span.has_slot(2);
    update_span<2, 1>(span, [=](V& w, V g, V* slots) INLINED {
        g = with_decay(g, decay, w);
        slots[0] = fma(beta1, slots[0], rest1 * g);
        slots[1] = fma(beta2, slots[1], rest2 * g * g);
        const V square = amsgrad ? slots[2] = at_least(slots[1], slots[2]) : slots[1];
        w = fma(kept, w, -rate * slots[0] / fma(sqrt(square), unbias, epsilon));
    });
}

// PyTorch's. The slots are the mean square, the momentum and, if it is centred, the mean.
template <class T, class V = Vec<T>>
void rmsprop(const Settings& s, const Span<T>& span) {
    const V rate = all<T>(s.values[0]), alpha = all<T>(s.values[1]), rest = all<T>(1 - s.values[1]);
    const V epsilon = all<T>(s.values[2]), decay = all<T>(s.values[3]),
            momentum = all<T>(s.values[4]);
    const bool centred = span.has_slot(2);
    update_span<1, 2>(span, [=](V& w, V g, V* slots) INLINED {
        g = with_decay(g, decay, w);
        V variance = slots[0] = fma(alpha, slots[0], rest * g * g);
        if (centred) {
            slots[2] = fma(alpha, slots[2], rest * g);
            // Under a steady gradient, rounding alone could make this negative.
            variance = at_least(variance - slots[2] * slots[2], V{});
        }
        slots[1] = fma(momentum, slots[1], g / (sqrt(variance) + epsilon));
        w = fma(-rate, slots[1], w);
    });
}

// For a rule in NumPy, which has already worked out the new values, and gives those as the
// gradient.
template <class T, class V = Vec<T>>
void assign(const Settings&, const Span<T>& span) {
    update_span<0>(span, [](V& w, V made, V*) INLINED { w = made; });
}

// A range about zero. A negative limit is none.
template <class T>
struct Limit {
    explicit Limit(double given)
        : high(all<T>(given < 0 ? std::numeric_limits<double>::infinity() : given)), low(-high) {}
    INLINE Vec<T> operator()(Vec<T> x) const {
        if constexpr (is_bound<T>) return Vec<T>::up_to(x.most);
        if constexpr (!is_bound<T>) return at_most(at_least(x, low), high);
    }

    Vec<T> high, low;
};

// MXNet's rules have four settings of their own after the rate, and then these two.
template <class T>
struct Shared {
    explicit Shared(const Settings& s)
        : rate(all<T>(s.values[0])), decay(all<T>(s.values[5])), clip(s.values[6]) {}

    INLINE Vec<T> clip_then_decay(Vec<T> g, Vec<T> w) const { return fma(decay, w, clip(g)); }
    INLINE Vec<T> decay_then_clip(Vec<T> g, Vec<T> w) const { return clip(fma(decay, w, g)); }

    Vec<T> rate, decay;
    Limit<T> clip;
};

// A running mean. Like MXNet, it rounds the share before subtracting it from 1.
template <class T>
struct Average {
    explicit Average(double share) : kept(all<T>(share)), rest(1 - kept) {}
    INLINE Vec<T> operator()(Vec<T> mean, Vec<T> value) const {
        return fma(kept, mean, rest * value);
    }

    Vec<T> kept, rest;
};

template <class T, class AnySpan = Span<T>, class V = Vec<T>>
void mxnet_sgd(const Settings& s, const AnySpan& span) {
    const Shared<T> c(s);
    if (!span.has_slot(0)) {
        return update_span<0>(
            span, [=](V& w, V g, V*) INLINED { w = fma(-c.rate, c.clip_then_decay(g, w), w); });
    }
    const V momentum = all<T>(s.values[1]);
    update_span<1>(span, [=](V& w, V g, V* slots) INLINED {
        slots[0] = fma(momentum, slots[0], -c.rate * c.clip_then_decay(g, w));
        w += slots[0];
    });
}

template <class T, class V = Vec<T>>
void signsgd(const Settings& s, const Span<T>& span) {
    const Shared<T> c(s);
    update_span<0>(span,
                   [=](V& w, V g, V*) INLINED { w = fma(-c.rate, fma(c.decay, w, sign(g)), w); });
}

template <class T, class V = Vec<T>>
void signum(const Settings& s, const Span<T>& span) {
    const Shared<T> c(s);
    const Average<T> average(s.values[1]);
    const V kept = all<T>(1 - s.values[0] * s.values[2]);
    update_span<1>(span, [=](V& w, V g, V* slots) INLINED {
        slots[0] = average(slots[0], -c.clip_then_decay(g, w));
        w = fma(kept, w, c.rate * sign(slots[0]));
    });
}

// It corrects no bias.
template <class T, class V = Vec<T>>
void mxnet_adam(const Settings& s, const Span<T>& span) {
    const Shared<T> c(s);
    const Average<T> first(s.values[1]), second(s.values[2]);
    const V epsilon = all<T>(s.values[3]);
    update_span<2>(span, [=](V& w, V g, V* slots) INLINED {
        g = c.decay_then_clip(g, w);
        slots[0] = first(slots[0], g), slots[1] = second(slots[1], g * g);
        w = fma(-c.rate, slots[0] / (sqrt(slots[1]) + epsilon), w);
    });
}

// With a mean and a last step as further slots, this is Alex Graves's form.
template <class T, class V = Vec<T>>
void mxnet_rmsprop(const Settings& s, const Span<T>& span) {
    const Shared<T> c(s);
    const Average<T> average(s.values[1]);
    const V momentum = all<T>(s.values[2]), epsilon = all<T>(s.values[3]);
    const Limit<T> limit(s.values[4]);
    if (!span.has_slot(1)) {
        return update_span<1>(span, [=](V& w, V g, V* slots) INLINED {
            g = c.decay_then_clip(g, w);
            slots[0] = average(slots[0], g * g);
            w = limit(fma(-c.rate, g / sqrt(slots[0] + epsilon), w));
        });
    }
    update_span<3>(span, [=](V& w, V g, V* slots) INLINED {
        V &square = slots[0], &mean = slots[1], &step = slots[2];
        g = c.decay_then_clip(g, w);
        square = average(square, g * g), mean = average(mean, g);
        step = fma(momentum, step, -c.rate * g / sqrt(square - mean * mean + epsilon));
        w = limit(w + step);
    });
}

template <class T, class V = Vec<T>>
void ftml(const Settings& s, const Span<T>& span) {
    const Shared<T> c(s);
    const Average<T> first(s.values[1]), second(s.values[2]);
    const V epsilon = all<T>(s.values[3]), unbias = all<T>(1 / s.corrections[1]);
    const V stiffness = all<T>(s.corrections[0] / s.values[0]);
    update_span<3>(span, [=](V& w, V g, V* slots) INLINED {
        V &d = slots[0], &v = slots[1], &z = slots[2];
        g = c.decay_then_clip(g, w);
        v = second(v, g * g);
        const V next = stiffness * (sqrt(v * unbias) + epsilon);
        z = fma(fma(first.kept, d, -next), w, first(z, g));
        d = next;
        w = -z / d;
    });
}

template <class T, class V = Vec<T>>
void ftrl(const Settings& s, const Span<T>& span) {
    const Shared<T> c(s);
    const V threshold = all<T>(s.values[1]), beta = all<T>(s.values[2]),
            per_rate = all<T>(1 / s.values[0]);
    update_span<2>(span, [=](V& w, V g, V* slots) INLINED {
        V &z = slots[0], &n = slots[1];
        g = c.clip(g);
        const V before = sqrt(n), after = sqrt(n = fma(g, g, n));
        z += fma((before - after) * per_rate, w, g);
        const V shrunk = sign(z) * threshold - z;
        w = shrunk / fma(beta + after, per_rate, c.decay);
        if constexpr (!is_bound<T>) w = abs(z) <= threshold ? V{} : w;
    });
}

}  // namespace

template <class T>
Rule<T> rule_named(Name name) {
    switch (name) {
        case "descend"_name:
            return {descend<T>};
        case "sgd"_name:
            return {sgd<T>};
        case "adam"_name:
            return {adam<T>, true};
        case "rmsprop"_name:
            return {rmsprop<T>};
        case "assign"_name:
            return {assign<T>};
        case "mxnet_sgd"_name:
            return {mxnet_sgd<T>};
        case "signsgd"_name:
            return {signsgd<T>};
        case "signum"_name:
            return {signum<T>};
        case "mxnet_adam"_name:
            return {mxnet_adam<T>};
        case "mxnet_rmsprop"_name:
            return {mxnet_rmsprop<T>};
        case "ftml"_name:
            return {ftml<T>, true};
        case "ftrl"_name:
            return {ftrl<T>};
        default:
            fail_unknown("update rule");
    }
}

void apply_mixed_sgd(const Settings& settings, const MixedSpan& span) {
    mxnet_sgd<float>(settings, span);
}

template Rule<float> rule_named(Name);
template Rule<double> rule_named(Name);
template Rule<Bound<float>> rule_named(Name);
template Rule<Bound<double>> rule_named(Name);

}  // namespace grenade::GRENADE_ISA
