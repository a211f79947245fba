// A convolution relates three arrays: x (channels × inputs), the weights (filters × channels of a
// group × taps) and y (filters × outputs). Each kernel computes one of them from the other two,
// and between them they are both passes of Convolution and of Deconvolution.
#pragma once

#include "kernels/convolution/window.hpp"
#include "kernels/elementwise/activation.hpp"

namespace grenade::GRENADE_ISA {

struct Convolution {
    Size batch, groups;
    Size channels, filters;  // in each group
    Window window;

    Size depth() const { return channels * window.taps(); }
    // Of one group of one sample, or of one block of interleaved samples.
    Size x_size() const { return channels * window.inputs(); }
    Size y_size() const { return filters * window.outputs(); }
    Size weights_size() const { return filters * depth(); }
};

// What is done to each finished plane: activation(plane + bias[plane's channel]).
template <class T>
struct Finish {
    const T* bias;
    Activation activation;

    T bias_of(Size channel) const { return bias ? bias[channel] : 0; }
    Finish from(Size channel) const { return {bias ? bias + channel : nullptr, activation}; }
};

// One sample at a time, as matrix products with its unfolded windows.
template <class T>
struct Unfolded {
    static void to_y(const Convolution&, const T* x, const T* weights, T* y, const Finish<T>&);
    static void to_x(const Convolution&, const T* y, const T* weights, T* x, const Finish<T>&);
    static void to_weights(const Convolution&, const T* x, const T* y, T* weights);
};

// One sample at a time, with a vector of neighbours in a row. Nothing is unfolded, but the last
// vector of each row may be partly idle. Each kernel hands over to Unfolded if that is cheaper.
template <class T>
struct ByRows {
    static void to_y(const Convolution&, const T* x, const T* weights, T* y, const Finish<T>&);
    static void to_x(const Convolution&, const T* y, const T* weights, T* x, const Finish<T>&);
    static void to_weights(const Convolution&, const T* x, const T* y, T* weights);
};

// On interleaved samples, where every vector is full whatever the channels, stride or width.
template <class T>
struct Interleaved {
    static void to_y(const Convolution&, const T* x, const T* weights, T* y, const Finish<T>&);
    static void to_x(const Convolution&, const T* y, const T* weights, T* x, const Finish<T>&);
    static void to_weights(const Convolution&, const T* x, const T* y, T* weights);
};

// The same with fewer multiplications, for wide layers with 3 × 3 kernels.
template <class T>
struct Winograd {
    static bool suits(const Convolution&);
    static void to_y(const Convolution&, const T* x, const T* weights, T* y, const Finish<T>&);
    static void to_x(const Convolution&, const T* y, const T* weights, T* x, const Finish<T>&);
    static void to_weights(const Convolution&, const T* x, const T* y, T* weights);
};

// What ByRows, with `lanes` of 1, shares with Interleaved.
template <class T>
void convolve_staged(const Convolution&, Size lanes, const T* x, const T* weights, T* y,
                     const Finish<T>&);
template <class T>
void correlate_staged(const Convolution&, Size lanes, const T* x, const T* y, T* weights);

// columns[channel][tap][pixel of the patch] = what that tap reads.
template <class T>
void unfold(const T* x, T* columns, Size channels, const Window& window, const Patch& patch);

// The reverse: adds each element of `columns` to the input that it would be read from.
template <class T>
void fold(const T* columns, T* x, Size channels, const Window& window, const Patch& patch);

}  // namespace grenade::GRENADE_ISA
