// Convolutions of single samples: along their rows, unless unfolding them is less work.
#include "kernels/convolution/convolution.hpp"
#include "kernels/convolution/stage.hpp"

namespace grenade::GRENADE_ISA {
namespace {

// A stage is a copy of all that the windows span, so they must not be mostly gaps.
bool is_compact(const Axis& axis) {
    return axis.span(1) <= 4 * axis.taps + axis.inputs / 4 && axis.stride <= axis.span(1);
}

// Whether `vectors` multiplications for each weight take less time than the unfolded product.
template <class T>
bool beats_unfolding(const Convolution& c, Size vectors) {
    const Window& window = c.window;
    const Size by_rows = vectors * width<T> * c.filters;
    const Size unfolded = window.outputs() * (c.filters + filters_per_unfolding);
    return window.columns.stride == 1 && window.taps() > 1 && is_compact(window.rows) &&
           is_compact(window.columns) && by_rows < unfolded;
}

// At a stride of one, the way back is a convolution too, with the kernel turned over.
Convolution reversed(const Convolution& c) {
    const auto back = [](const Axis& axis) {
        const Size padding = axis.span(1) - 1 - axis.padding;
        return Axis{axis.outputs, axis.inputs, axis.taps, 1, axis.dilation, padding};
    };
    const Window window{back(c.window.rows), back(c.window.columns)};
    return {c.batch, c.groups, c.filters, c.channels, window};
}

template <class T>
void turn_over(const Convolution& c, const T* weights, T* turned) {
    const Size taps = c.window.taps();
    for (Size filter = 0; filter < c.groups * c.filters; ++filter) {
        T* target = turned + filter / c.filters * c.weights_size() + filter % c.filters * taps;
        for (Size channel = 0; channel < c.channels; ++channel, weights += taps) {
            std::reverse_copy(weights, weights + taps, target + channel * c.filters * taps);
        }
    }
}

}  // namespace

template <class T>
void ByRows<T>::to_y(const Convolution& c, const T* x, const T* weights, T* y,
                     const Finish<T>& finish) {
    if (!beats_unfolding<T>(c, in_vectors<T>(c.window).outputs()))
        return Unfolded<T>::to_y(c, x, weights, y, finish);
    convolve_staged(c, 1, x, weights, y, finish);
}

template <class T>
void ByRows<T>::to_x(const Convolution& c, const T* y, const T* weights, T* x,
                     const Finish<T>& finish) {
    const Convolution back = reversed(c);
    // Turning a weight over costs four multiplications, which the samples share.
    const Size vectors = in_vectors<T>(back.window).outputs() + 4 / std::max<Size>(c.batch, 1);
    if (c.window.rows.stride > 1 || !beats_unfolding<T>(c, vectors))
        return Unfolded<T>::to_x(c, y, weights, x, finish);
    const Workspace<T> turned(c.groups * c.weights_size());
    turn_over<T>(c, weights, turned);
    convolve_staged<T>(back, 1, y, turned, x, finish);
}

template <class T>
void ByRows<T>::to_weights(const Convolution& c, const T* x, const T* y, T* weights) {
    const Window window = in_vectors<T>(c.window);
    // The sum across lanes that ends each patch costs two multiplications.
    const Size vectors = window.outputs() + 2 * Patches(window, patch_pixels).count();
    if (!beats_unfolding<T>(c, vectors)) return Unfolded<T>::to_weights(c, x, y, weights);
    correlate_staged(c, 1, x, y, weights);
}

template struct ByRows<float>;
template struct ByRows<double>;

}  // namespace grenade::GRENADE_ISA
