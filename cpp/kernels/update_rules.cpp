// The update rules. Each reads its settings in the order that its Python optimizer lists them.
#include "kernels/update.hpp"

namespace grenade::GRENADE_ISA {
namespace {

// Grenade's rule. Decay never enters the momentum.
template <class T>
void descend(const Settings& s, const T* gradient, const Updated<T>& span, Size count) {
    using V = Vec<T>;
    const T rate = T(s.values[0]), momentum = T(s.values[1]), decay = T(s.values[0] * s.values[2]);
    update_span<1>(s, gradient, span, count, [=](V& w, V g, V* slots) INLINED {
        slots[0] = momentum * slots[0] - rate * g;
        w = w + slots[0] - decay * w;
    });
}

template <class T>
void sgd(const Settings& s, const T* gradient, const Updated<T>& span, Size count) {
    using V = Vec<T>;
    const T rate = T(s.values[0]), momentum = T(s.values[1]), decay = T(s.values[3]);
    const T undamped = s.step == 1 || momentum == 0 ? 1 : T(1 - s.values[2]);
    const bool nesterov = s.values[4] != 0;
    if (decay == 0 && undamped == 1 && !nesterov) {
        return update_span<1>(s, gradient, span, count, [=](V& w, V g, V* slots) INLINED {
            slots[0] = fma(splat(momentum), slots[0], g);
            w = fma(splat(-rate), slots[0], w);
        });
    }
    update_span<1>(s, gradient, span, count, [=](V& w, V g, V* slots) INLINED {
        g += decay * w;
        slots[0] = momentum * slots[0] + undamped * g;
        w -= rate * (nesterov ? g + momentum * slots[0] : slots[0]);
    });
}

// Adam and AdamW. The third slot, if there is one, is AMSGrad's running maximum.
template <class T>
void adam(const Settings& s, const T* gradient, const Updated<T>& span, Size count) {
    using V = Vec<T>;
    const T beta1 = T(s.values[1]), rest1 = T(1 - s.values[1]);
    const T beta2 = T(s.values[2]), rest2 = T(1 - s.values[2]);
    const T epsilon = T(s.values[3]), decay = T(s.values[4]);
    const T kept = T(1 - s.values[0] * s.values[5]);
    const T rate = T(s.values[0] / s.corrections[0]), unbias = T(1 / std::sqrt(s.corrections[1]));
    const bool amsgrad = span.slots[2] != nullptr;
    update_span<3>(s, gradient, span, count, [=](V& w, V g, V* slots) INLINED {
        g = fma(splat(decay), w, g);
        slots[0] = fma(splat(beta1), slots[0], rest1 * g);
        slots[1] = fma(splat(beta2), slots[1], rest2 * g * g);
        const V square = amsgrad ? slots[2] = at_least(slots[1], slots[2]) : slots[1];
        w = fma(splat(kept), w,
                -rate * slots[0] / fma(sqrt(square), splat(unbias), splat(epsilon)));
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
        default:
            fail_unknown("update rule");
    }
}

template Rule<float> rule_named(Name);
template Rule<double> rule_named(Name);

}  // namespace grenade::GRENADE_ISA
