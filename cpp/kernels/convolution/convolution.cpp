// The convolution operations, each handed to the method that suits its layout.
#include "kernels/convolution/convolution.hpp"

#include "kernels/simd/vector.hpp"
#include "runtime/operation.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {
namespace {

struct Channels {
    static constexpr const char* kinds = "iii";
    Size in_x, in_y, groups;

    Convolution with(Size batch, const Window& window) const {
        return {batch, groups, in_x / groups, in_y / groups, window};
    }
};

template <class T, class Use>
void with_method(const Convolution& c, Size lanes, const Use& use) {
    if (lanes == 1) return use(ByRows<T>{}, c);
    Winograd<T>::suits(c) ? use(Winograd<T>{}, c) : use(Interleaved<T>{}, c);
}

template <class T>
void convolve(const T* x, const T* weights, const T* bias, T* y, Size batch, Size lanes,
              Channels channels, Window window, Activation activation) {
    with_method<T>(channels.with(batch, window), lanes, [&](auto method, const Convolution& c) {
        method.to_y(c, x, weights, y, {bias, activation});
    });
}

template <class T>
void convolve_transposed(const T* y, const T* weights, const T* bias, T* x, Size batch, Size lanes,
                         Channels channels, Window window, Activation activation) {
    with_method<T>(channels.with(batch, window), lanes, [&](auto method, const Convolution& c) {
        method.to_x(c, y, weights, x, {bias, activation});
    });
}

template <class T>
void correlate(const T* x, const T* y, T* weights, Size batch, Size lanes, Channels channels,
               Window window) {
    with_method<T>(channels.with(batch, window), lanes,
                   [&](auto method, const Convolution& c) { method.to_weights(c, x, y, weights); });
}

Patch whole_output(const Window& window) {
    return {{0, window.rows.outputs}, {0, window.columns.outputs}, 0};
}

template <class T>
void im2col(const T* x, T* columns, Size channels, Window window) {
    const Size size = window.taps() * window.outputs();
    parallel_for(channels, size / 2, [&](Size begin, Size end) {
        unfold(x + begin * window.inputs(), columns + begin * size, end - begin, window,
               whole_output(window));
    });
}

template <class T>
void col2im(const T* columns, T* x, Size channels, Window window) {
    const Size size = window.taps() * window.outputs();
    parallel_for(channels, size / 2, [&](Size begin, Size end) {
        T* planes = x + begin * window.inputs();
        fill(planes, (end - begin) * window.inputs());
        fold(columns + begin * size, planes, end - begin, window, whole_output(window));
    });
}

}  // namespace

void define_convolution(OperationTable& table) {
    define<convolve<float>, convolve<double>>(
        table, "convolve", "x weights bias? y batch lanes channels window activation");
    define<convolve_transposed<float>, convolve_transposed<double>>(
        table, "convolve_transposed", "y weights bias? x batch lanes channels window activation");
    define<correlate<float>, correlate<double>>(table, "correlate",
                                                "x y weights batch lanes channels window");
    define<im2col<float>, im2col<double>>(table, "im2col", "x columns channels window");
    define<col2im<float>, col2im<double>>(table, "col2im", "columns x channels window");
}

}  // namespace grenade::GRENADE_ISA
