// Convolutions of interleaved samples. The way back to x adds each output to the inputs under it,
// which suits any stride. A "block" is one group of one block of samples.
#include "kernels/convolution/convolution.hpp"
#include "kernels/convolution/stage.hpp"
#include "kernels/simd/tile.hpp"
#include "runtime/interrupt.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {
namespace {

// x[pixel, tap] += Σ weights[f][tap] y[f][pixel], for a few pixels and a range of taps.
template <class T, int taps, int pixels>
[[gnu::noinline]] void scatter(const Stage<T>& stage, Size pixel, Range range, const T* weights,
                               Size depth, const T* y, Size filters) {
    T* x[pixels];
    unroll<pixels>([&](auto p) INLINED { x[p] = stage.pixels()[pixel + p]; });
    for (Size k = range.begin; k < range.end; k += taps) {
        Tile<T, taps, pixels> tile;
        tile.clear();
        const T *w = weights + k, *source = y;
        for (Size f = 0; f < filters; ++f, w += depth, source += pixels * width<T>) {
            tile.add_products([&](int t) INLINED { return splat(w[t]); },
                              [&](int p) INLINED { return load(source + p * width<T>); });
        }
        const Size* offsets = stage.taps() + k;
        tile.each([&](Vec<T>& sum, int t, int p) INLINED {
            T* target = x[p] + offsets[t];
            store(target, load(target) + sum);
        });
    }
}

}  // namespace

template <class T>
void Interleaved<T>::to_y(const Convolution& c, const T* x, const T* weights, T* y,
                          const Finish<T>& finish) {
    convolve_staged(c, width<T>, x, weights, y, finish);
}

template <class T>
void Interleaved<T>::to_x(const Convolution& c, const T* y, const T* weights, T* x,
                          const Finish<T>& finish) {
    constexpr Size lanes = width<T>;
    const Patches patches = compact_patches(c, c.window);
    const Size blocks = ceil_divide(c.batch, lanes) * c.groups, taps = c.window.taps();
    const Size x_plane = c.window.inputs() * lanes, y_plane = c.window.outputs() * lanes;
    const Size cycles = (c.filters / 2 + 2) * c.window.outputs() * taps;
    parallel_shares(blocks * c.channels, cycles, [&](Size begin, Size end) {
        const Stage<T> stage(c.window, patches, c.channels, lanes);
        const Workspace<T> compact(c.filters * tuning.window_columns * lanes);
        Pacer pace;
        for_runs(begin, end, c.channels, [&](Size block, Range channels) {
            const Size group = block % c.groups;
            const T* kernel = weights + group * c.weights_size() + channels.begin * taps;
            T* target = x + (block * c.channels + channels.begin) * x_plane;
            for (Size i = 0; i < channels.size(); ++i) {
                fill(target + i * x_plane, x_plane,
                     finish.bias_of(group * c.channels + channels.begin + i));
            }
            for (Size index = 0; index < patches.count(); ++index) {
                const Patch patch = patches[index];
                const T* source = y + block * c.filters * y_plane + patch.first_pixel * lanes;
                stage.clear(channels.size());
                for_even_pieces<tuning.window_columns>(
                    patch.pixels(), [&](Size pixel, auto pixels) {
                        // Every tap rereads these, and y's planes may all share one cache set.
                        for (Size f = 0; f < c.filters; ++f) {
                            copy<T>(source + f * y_plane + pixel * lanes,
                                    compact + f * pixels * lanes, pixels * lanes);
                        }
                        for_tile_runs<tuning.window_rows>(
                            channels.size() * taps, [&](Range range, auto size) {
                                scatter<T, size, decltype(pixels)::value>(
                                    stage, pixel, range, kernel, c.depth(), compact, c.filters);
                            });
                        pace(2 * (c.filters + 4) * channels.size() * taps);
                    });
                stage.add_into(target, channels.size(), patch);
                poll_interrupt(cycles * channels.size() / patches.count());
            }
            if (finish.activation) {
                apply_activation(finish.activation, target, target, channels.size() * x_plane);
            }
        });
    });
}

template <class T>
void Interleaved<T>::to_weights(const Convolution& c, const T* x, const T* y, T* weights) {
    correlate_staged(c, width<T>, x, y, weights);
}

template struct Interleaved<float>;
template struct Interleaved<double>;

}  // namespace grenade::GRENADE_ISA
