// The update rules. Each reads its settings in the order that its Python optimizer lists them.
#include "kernels/update.hpp"

namespace grenade::GRENADE_ISA {
namespace {

// Grenade's rule. Decay never enters the momentum.
template <class T>
void descend(const Settings& s, const Span<T>& span) {
    using V = Vec<T>;
    const T rate = T(s.values[0]), momentum = T(s.values[1]), decay = T(s.values[0] * s.values[2]);
    update_span<1>(span, [=](V& w, V g, V* slots) INLINED {
        slots[0] = momentum * slots[0] - rate * g;
        w = w + slots[0] - decay * w;
    });
}

template <class T>
void sgd(const Settings& s, const Span<T>& span) {
    using V = Vec<T>;
    const T rate = T(s.values[0]), momentum = T(s.values[1]), decay = T(s.values[3]);
    const T undamped = s.step == 1 || momentum == 0 ? 1 : T(1 - s.values[2]);
    const bool nesterov = s.values[4] != 0;
    if (decay == 0 && undamped == 1 && !nesterov) {
        return update_span<1>(span, [=](V& w, V g, V* slots) INLINED {
            slots[0] = fma(splat(momentum), slots[0], g);
            w = fma(splat(-rate), slots[0], w);
        });
    }
    update_span<1>(span, [=](V& w, V g, V* slots) INLINED {
        g += decay * w;
        slots[0] = momentum * slots[0] + undamped * g;
        w -= rate * (nesterov ? g + momentum * slots[0] : slots[0]);
    });
}

// Adam and AdamW. The third slot, if there is one, is AMSGrad's running maximum.
template <class T>
void adam(const Settings& s, const Span<T>& span) {
    using V = Vec<T>;
    const T beta1 = T(s.values[1]), rest1 = T(1 - s.values[1]);
    const T beta2 = T(s.values[2]), rest2 = T(1 - s.values[2]);
    const T epsilon = T(s.values[3]), decay = T(s.values[4]);
    const T kept = T(1 - s.values[0] * s.values[5]);
    const T rate = T(s.values[0] / s.corrections[0]), unbias = T(1 / std::sqrt(s.corrections[1]));
    const bool amsgrad = span.has_slot(2);
    update_span<3>(span, [=](V& w, V g, V* slots) INLINED {
        g = fma(splat(decay), w, g);
        slots[0] = fma(splat(beta1), slots[0], rest1 * g);
        slots[1] = fma(splat(beta2), slots[1], rest2 * g * g);
        const V square = amsgrad ? slots[2] = at_least(slots[1], slots[2]) : slots[1];
        w = fma(splat(kept), w,
                -rate * slots[0] / fma(sqrt(square), splat(unbias), splat(epsilon)));
    });
}

// PyTorch's. The slots are the mean square, the momentum and, if it is centred, the mean.
template <class T>
void rmsprop(const Settings& s, const Span<T>& span) {
    using V = Vec<T>;
    const T rate = T(s.values[0]), alpha = T(s.values[1]), rest = T(1 - s.values[1]);
    const T epsilon = T(s.values[2]), decay = T(s.values[3]), momentum = T(s.values[4]);
    const bool centred = span.has_slot(2);
    update_span<3>(span, [=](V& w, V g, V* slots) INLINED {
        g = fma(splat(decay), w, g);
        V variance = slots[0] = fma(splat(alpha), slots[0], rest * g * g);
        if (centred) {
            slots[2] = fma(splat(alpha), slots[2], rest * g);
            // Under a steady gradient, rounding alone could make this negative.
            variance = at_least(variance - slots[2] * slots[2], V{});
        }
        slots[1] = fma(splat(momentum), slots[1], g / (sqrt(variance) + epsilon));
        w = fma(splat(-rate), slots[1], w);
    });
}

// MXNet's rules have four settings of their own after the rate, and then these two.
template <class T>
struct Shared {
    explicit Shared(const Settings& s)
        : rate(T(s.values[0])), decay(T(s.values[5])), limit(limit_of(s.values[6])) {}

    // A negative limit is none.
    static T limit_of(double given) {
        return given < 0 ? std::numeric_limits<T>::infinity() : T(given);
    }
    INLINE Vec<T> clip(Vec<T> g) const { return clamp(g, -limit, limit); }
    INLINE Vec<T> clip_then_decay(Vec<T> g, Vec<T> w) const {
        return fma(splat(decay), w, clip(g));
    }
    INLINE Vec<T> decay_then_clip(Vec<T> g, Vec<T> w) const {
        return clip(fma(splat(decay), w, g));
    }

    T rate, decay, limit;
};

// A running mean. Like MXNet, it rounds the share before subtracting it from 1.
template <class T>
struct Average {
    explicit Average(double share) : kept(T(share)), rest(1 - kept) {}
    INLINE Vec<T> operator()(Vec<T> mean, Vec<T> value) const {
        return fma(splat(kept), mean, rest * value);
    }

    T kept, rest;
};

template <class T, class AnySpan = Span<T>>
void mxnet_sgd(const Settings& s, const AnySpan& span) {
    using V = Vec<T>;
    const Shared<T> c(s);
    if (!span.has_slot(0)) {
        return update_span<0>(span, [=](V& w, V g, V*) INLINED {
            w = fma(splat(-c.rate), c.clip_then_decay(g, w), w);
        });
    }
    const T momentum = T(s.values[1]);
    update_span<1>(span, [=](V& w, V g, V* slots) INLINED {
        slots[0] = fma(splat(momentum), slots[0], -c.rate * c.clip_then_decay(g, w));
        w += slots[0];
    });
}

template <class T>
void signsgd(const Settings& s, const Span<T>& span) {
    using V = Vec<T>;
    const Shared<T> c(s);
    update_span<0>(span, [=](V& w, V g, V*) INLINED {
        w = fma(splat(-c.rate), fma(splat(c.decay), w, sign(g)), w);
    });
}

template <class T>
void signum(const Settings& s, const Span<T>& span) {
    using V = Vec<T>;
    const Shared<T> c(s);
    const Average<T> average(s.values[1]);
    const T kept = T(1 - s.values[0] * s.values[2]);
    update_span<1>(span, [=](V& w, V g, V* slots) INLINED {
        slots[0] = average(slots[0], -c.clip_then_decay(g, w));
        w = fma(splat(kept), w, c.rate * sign(slots[0]));
    });
}

// It corrects no bias.
template <class T>
void mxnet_adam(const Settings& s, const Span<T>& span) {
    using V = Vec<T>;
    const Shared<T> c(s);
    const Average<T> first(s.values[1]), second(s.values[2]);
    const T epsilon = T(s.values[3]);
    update_span<2>(span, [=](V& w, V g, V* slots) INLINED {
        g = c.decay_then_clip(g, w);
        slots[0] = first(slots[0], g), slots[1] = second(slots[1], g * g);
        w = fma(splat(-c.rate), slots[0] / (sqrt(slots[1]) + epsilon), w);
    });
}

// With a mean and a last step as further slots, this is Alex Graves's form.
template <class T>
void mxnet_rmsprop(const Settings& s, const Span<T>& span) {
    using V = Vec<T>;
    const Shared<T> c(s);
    const Average<T> average(s.values[1]);
    const T momentum = T(s.values[2]), epsilon = T(s.values[3]), most = c.limit_of(s.values[4]);
    if (!span.has_slot(1)) {
        return update_span<1>(span, [=](V& w, V g, V* slots) INLINED {
            g = c.decay_then_clip(g, w);
            slots[0] = average(slots[0], g * g);
            w = clamp(fma(splat(-c.rate), g / sqrt(slots[0] + epsilon), w), -most, most);
        });
    }
    update_span<3>(span, [=](V& w, V g, V* slots) INLINED {
        V &square = slots[0], &mean = slots[1], &step = slots[2];
        g = c.decay_then_clip(g, w);
        square = average(square, g * g), mean = average(mean, g);
        step = fma(splat(momentum), step, -c.rate * g / sqrt(square - mean * mean + epsilon));
        w = clamp(w + step, -most, most);
    });
}

template <class T>
void ftml(const Settings& s, const Span<T>& span) {
    using V = Vec<T>;
    const Shared<T> c(s);
    const Average<T> first(s.values[1]), second(s.values[2]);
    const T epsilon = T(s.values[3]), unbias = T(1 / s.corrections[1]);
    const T stiffness = T(s.corrections[0] / s.values[0]);
    update_span<3>(span, [=](V& w, V g, V* slots) INLINED {
        V &d = slots[0], &v = slots[1], &z = slots[2];
        g = c.decay_then_clip(g, w);
        v = second(v, g * g);
        const V next = stiffness * (sqrt(v * unbias) + epsilon);
        z = fma(fma(splat(first.kept), d, -next), w, first(z, g));
        d = next;
        w = -z / d;
    });
}

template <class T>
void ftrl(const Settings& s, const Span<T>& span) {
    using V = Vec<T>;
    const Shared<T> c(s);
    const T threshold = T(s.values[1]), beta = T(s.values[2]), per_rate = T(1 / s.values[0]);
    update_span<2>(span, [=](V& w, V g, V* slots) INLINED {
        V &z = slots[0], &n = slots[1];
        g = c.clip(g);
        const V before = sqrt(n), after = sqrt(n = fma(g, g, n));
        z += fma((before - after) * per_rate, w, g);
        const V shrunk = sign(z) * threshold - z;
        w = abs(z) <= threshold ? V{} : shrunk / fma(beta + after, splat(per_rate), splat(c.decay));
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

}  // namespace grenade::GRENADE_ISA
