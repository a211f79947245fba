#pragma once

#include "kernels/simd.hpp"
#include "kernels/window.hpp"
#include "runtime/memory.hpp"

namespace grenade::GRENADE_ISA {

// The interleaved inputs under one patch, padding included, in a compact copy. There the input for
// a pixel and a tap is at pixels[pixel] + taps[tap], with no bounds to check, for any geometry.
template <class T>
class Stage {
  public:
    static constexpr Size lanes = width<T>;

    Stage(const Window& window, const Patches& patches, Size channels)
        : window_(window),
          line_(window.columns.span(patches.length())),
          // An odd number of cache lines, so that the planes fall in different cache sets.
          plane_((ceil_divide(window.rows.span(patches.height()) * line_, per_line) | 1) *
                 per_line),
          data_(channels * plane_ * lanes),
          taps_(channels * window.taps()) {
        Size* tap = taps_;
        for (Size channel = 0; channel < channels; ++channel) {
            for (Size i = 0; i < window.rows.taps; ++i) {
                for (Size j = 0; j < window.columns.taps; ++j) {
                    *tap++ = lanes * (channel * plane_ + i * window.rows.dilation * line_ +
                                      j * window.columns.dilation);
                }
            }
        }
        T** pixel = pixels_;
        for (Size row = 0; row < patches.height(); ++row) {
            for (Size column = 0; column < patches.length(); ++column) {
                *pixel++ = data_ + lanes * (row * window.rows.stride * line_ +
                                            column * window.columns.stride);
            }
        }
    }

    const Size* taps() const { return taps_; }
    T* const* pixels() const { return pixels_; }

    void read(const T* x, Size channels, const Patch& patch) const {
        for_lines(channels, patch, [&](T* line, Size length, Range real, Size in_x) INLINED {
            fill(line, real.begin);
            if (real.size() > 0) copy(x + in_x, line + real.begin, real.size());
            fill(line + real.end, length - real.end);
        });
    }

    void clear(Size channels) const { fill<T>(data_, channels * plane_ * lanes); }

    void add_into(T* x, Size channels, const Patch& patch) const {
        for_lines(channels, patch, [&](const T* line, Size, Range real, Size in_x) INLINED {
            if (real.size() > 0) add_to(line + real.begin, x + in_x, real.size());
        });
    }

  private:
    static constexpr Size per_line = cache_line / vector_bytes;

    // Calls body(line, length, real, in_x) for each staged line, whose part `real` is x from in_x.
    template <class Body>
    INLINE void for_lines(Size channels, const Patch& patch, const Body& body) const {
        const Axis &rows = window_.rows, &columns = window_.columns;
        const Size top = rows.input(patch.rows.begin, 0), height = rows.span(patch.rows.size());
        const Size left = columns.input(patch.columns.begin, 0);
        const Size length = columns.span(patch.columns.size());
        const Range real = inside({0, length}, left, 1, columns.inputs);
        for (Size channel = 0; channel < channels; ++channel) {
            for (Size row = top; row < top + height; ++row) {
                const bool is_real = row >= 0 && row < rows.inputs;
                body(data_ + (channel * plane_ + (row - top) * line_) * lanes, length * lanes,
                     is_real ? Range{real.begin * lanes, real.end * lanes} : Range{0, 0},
                     ((channel * rows.inputs + row) * columns.inputs + left + real.begin) * lanes);
            }
        }
    }

    const Window& window_;
    Size line_, plane_;
    Workspace<T> data_;
    Workspace<Size> taps_;
    T* pixels_[patch_pixels];
};

}  // namespace grenade::GRENADE_ISA
