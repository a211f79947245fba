#pragma once

#include "kernels/convolution/convolution.hpp"
#include "kernels/simd/vector.hpp"
#include "runtime/memory.hpp"

namespace grenade::GRENADE_ISA {

// The window of single samples, with its outputs counted in vectors of neighbours in a row.
template <class T>
Window in_vectors(Window window) {
    window.columns.outputs = ceil_divide(window.columns.outputs, width<T>);
    window.columns.stride = width<T>;
    return window;
}

// Patches of `window` whose stage stays in the L2 cache while every filter passes over it.
inline Patches compact_patches(const Convolution& c, const Window& window) {
    const Size inputs = tuning.block_bytes / 2 / vector_bytes / c.channels;
    const Size fitting = inputs / c.window.rows.stride / c.window.columns.stride;
    return {window, std::clamp(fitting, least_patch_pixels, patch_pixels)};
}

// The inputs under one patch, padding included, in a compact copy. There the vector for a pixel and
// a tap is at pixels[pixel] + taps[tap], with no bounds to check, for any geometry.
template <class T>
class Stage {
  public:
    // An input is `lanes` interleaved samples. If it is one number, a "pixel" is a vector of them.
    Stage(const Window& window, const Patches& patches, Size channels, Size lanes);

    const Size* taps() const { return taps_; }
    T* const* pixels() const { return pixels_; }

    // y[filter][pixel] = finish(Σ weights[filter][tap] x[pixel, tap]), with y's planes `plane`
    // apart.
    void convolve(Size pixels, const T* weights, Size filters, Size depth, const Finish<T>& finish,
                  T* y, Size plane) const;

    // weights[filter][tap] += Σ y[filter][pixel] · x[pixel, tap], for the first `taps` of `depth`.
    void correlate(Size pixels, const T* y, Size plane, Size filters, Size taps, T* weights,
                   Size depth) const;

    void read(const T* x, Size channels, const Patch& patch) const {
        for_lines(channels, patch, [&](T* line, Size length, Range real, Size in_x) INLINED {
            fill(line, real.begin);
            if (real.size() > 0) copy(x + in_x, line + real.begin, real.size());
            fill(line + real.end, length - real.end);
        });
    }

    void clear(Size channels) const { fill<T>(data_, channels * plane_); }

    void add_into(T* x, Size channels, const Patch& patch) const {
        for_lines(channels, patch, [&](const T* line, Size, Range real, Size in_x) INLINED {
            if (real.size() > 0) add_to(line + real.begin, x + in_x, real.size());
        });
    }

  private:
    // In inputs, under this many neighbouring pixels.
    Size span(Size pixels) const { return window_.columns.span(pixels) + width<T> / lanes_ - 1; }

    // Calls body(line, length, real, in_x) for each staged line, whose part `real` is x from in_x.
    template <class Body>
    INLINE void for_lines(Size channels, const Patch& patch, const Body& body) const {
        const Axis &rows = window_.rows, &columns = window_.columns;
        const Size top = rows.input(patch.rows.begin, 0),
                   left = columns.input(patch.columns.begin, 0);
        Size height = rows.span(patch.rows.size()), length = span(patch.columns.size());
        Range real = inside({0, length}, left, 1, columns.inputs);
        // Whole rows with no padding are as good as one line.
        if (left == 0 && length == columns.inputs && length * lanes_ == line_ && top >= 0 &&
            top + height <= rows.inputs) {
            length *= height;
            height = 1;
            real = {0, length};
        }
        for (Size channel = 0; channel < channels; ++channel) {
            for (Size row = top; row < top + height; ++row) {
                const bool is_real = row >= 0 && row < rows.inputs;
                body(data_ + channel * plane_ + (row - top) * line_, length * lanes_,
                     is_real ? Range{real.begin * lanes_, real.end * lanes_} : Range{0, 0},
                     ((channel * rows.inputs + row) * columns.inputs + left + real.begin) * lanes_);
            }
        }
    }

    const Window& window_;
    Size lanes_, line_, plane_;
    Workspace<T> data_;
    Workspace<Size> taps_;
    T* pixels_[patch_pixels];
};

}  // namespace grenade::GRENADE_ISA
