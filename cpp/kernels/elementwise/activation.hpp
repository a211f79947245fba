#pragma once

#include "runtime/common.hpp"

namespace grenade::GRENADE_ISA {

// An element-wise function. Products take one too, and apply it while their output is in cache.
struct Activation {
    static constexpr const char* kinds = "nff";
    Name name = "none"_name;
    double first = 0, second = 0;  // the function's own constants

    explicit operator bool() const { return name != "none"_name; }
};

// y = activation(x) on the calling thread. x and y may be the same array.
template <class T>
void apply_activation(const Activation& activation, const T* x, T* y, Size count);

// dx = dy times the slope, and 0 wherever dy is 0. `saved` is y for relu, tanh and the sigmoid, and
// x for the rest.
template <class T>
void apply_activation_backward(const Activation& activation, const T* saved, const T* dy, T* dx,
                               Size count);

}  // namespace grenade::GRENADE_ISA
