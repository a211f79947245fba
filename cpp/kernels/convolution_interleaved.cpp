// Direct convolutions of interleaved samples. One vector is one pixel of several samples, so a
// weight is broadcast and nothing is unfolded. A "block" is one group of one block of samples.
#include "kernels/convolution.hpp"
#include "kernels/stage.hpp"
#include "kernels/sums.hpp"
#include "kernels/tile.hpp"
#include "runtime/interrupt.hpp"

namespace grenade::GRENADE_ISA {
namespace {

// y[f][pixel] = bias[f] + Σ weights[f][tap] x[pixel, tap], for a few filters and a patch.
template <class T, int filters, int pixels>
[[gnu::noinline]] void gather(const Stage<T>& stage, Range patch, const T* weights, Size depth,
                              const T* bias, T* y, Size plane) {
    const Size* taps = stage.taps();
    for (Size pixel = patch.begin; pixel < patch.end; pixel += pixels) {
        const T* x[pixels];
        unroll<pixels>([&](auto p) INLINED { x[p] = stage.pixels()[pixel + p]; });
        Tile<T, filters, pixels> tile;
        tile.each([&](Vec<T>& sum, int f, int) INLINED { sum = bias ? splat(bias[f]) : Vec<T>{}; });
        for (Size k = 0; k < depth; ++k) {
            const Size tap = taps[k];
            tile.add_products([&](int f) INLINED { return splat(weights[f * depth + k]); },
                              [&](int p) INLINED { return load(x[p] + tap); });
        }
        tile.each([&](Vec<T>& sum, int f, int p)
                      INLINED { store(y + f * plane + (pixel + p) * width<T>, sum); });
    }
}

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

// weights[f][tap] += Σ y[f][pixel] · x[pixel, tap], for a few filters and a range of taps.
template <class T, int filters, int taps>
[[gnu::noinline]] void correlate(const Stage<T>& stage, Size pixels, Range range, const T* y,
                                 Size plane, T* weights, Size depth) {
    T* const* x = stage.pixels();
    for (Size k = range.begin; k < range.end; k += taps) {
        Size offsets[taps];
        unroll<taps>([&](auto t) INLINED { offsets[t] = stage.taps()[k + t]; });
        Tile<T, filters, taps> tile;
        tile.clear();
        for (Size pixel = 0; pixel < pixels; ++pixel) {
            const T* source = x[pixel];
            tile.add_products([&](int f) INLINED { return load(y + f * plane + pixel * width<T>); },
                              [&](int t) INLINED { return load(source + offsets[t]); });
        }
        T totals[tile.totals_size];
        tile.total(totals);
        unroll<filters>([&](auto f) INLINED {
            for (int t = 0; t < taps; ++t) weights[f * depth + k + t] += totals[f * taps + t];
        });
    }
}

// Calls body(range, size) on the whole tiles of `most` in [0, count), then on what is left over.
template <int most, class Body>
INLINE void for_tile_runs(Size count, const Body& body) {
    const Size rest = count % most;
    if (count > rest) body(Range{0, count - rest}, std::integral_constant<int, most>{});
    if (rest == 0) return;
    with_constant<most - 1>(rest,
                            [&](auto size) INLINED { body(Range{count - rest, count}, size); });
}

}  // namespace

template <class T>
void Interleaved<T>::to_y(const Convolution& c, const T* x, const T* weights, T* y,
                          const Finish<T>& finish) {
    constexpr Size lanes = width<T>;
    const Patches patches(c.window, patch_pixels);
    const Size tasks = ceil_divide(c.batch, lanes) * c.groups * patches.count();
    const Size plane = c.window.outputs() * lanes;
    const Size cycles = c.y_size() * c.depth() / 2 / patches.count();
    parallel_for(tasks, cycles, [&](Size begin, Size end) {
        const Stage<T> stage(c.window, patches, c.channels);
        for (Size task = begin; task < end; ++task) {
            const Size block = task / patches.count(), group_start = block % c.groups * c.filters;
            const Patch patch = patches[task % patches.count()];
            stage.read(x + block * c.x_size() * lanes, c.channels, patch);
            for_even_pieces<tuning.window_rows>(c.filters, [&](Size f, auto filters) {
                // A single filter, as in a depthwise convolution, needs more pixels in flight.
                constexpr int widest = filters == 1 ? 8 : tuning.window_columns;
                T* target = y + (block * c.filters + f) * plane + patch.first_pixel * lanes;
                const T* bias = finish.bias ? finish.bias + group_start + f : nullptr;
                for_tile_runs<widest>(patch.pixels(), [&](Range range, auto pixels) {
                    gather<T, decltype(filters)::value, pixels>(
                        stage, range, weights + (group_start + f) * c.depth(), c.depth(), bias,
                        target, plane);
                });
                for (Size i = 0; finish.activation && i < filters; ++i, target += plane) {
                    apply_activation(finish.activation, target, target, patch.pixels() * lanes);
                }
            });
            poll_interrupt(cycles);
        }
    });
}

template <class T>
void Interleaved<T>::to_x(const Convolution& c, const T* y, const T* weights, T* x,
                          const Finish<T>& finish) {
    constexpr Size lanes = width<T>;
    const Patches patches(c.window, patch_pixels);
    const Size blocks = ceil_divide(c.batch, lanes) * c.groups, taps = c.window.taps();
    const Size x_plane = c.window.inputs() * lanes, y_plane = c.window.outputs() * lanes;
    const Size cycles = (c.filters / 2 + 2) * c.window.outputs() * taps;
    parallel_for(blocks * c.channels, cycles, [&](Size begin, Size end) {
        const Stage<T> stage(c.window, patches, c.channels);
        const Workspace<T> compact(c.filters * tuning.window_columns * lanes);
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
    constexpr Size lanes = width<T>;
    const Patches patches(c.window, patch_pixels);
    const Size items = ceil_divide(c.batch, lanes) * patches.count(), taps = c.window.taps();
    const Size x_plane = c.window.inputs() * lanes, y_plane = c.window.outputs() * lanes;
    const PartialSums<T> sums(weights, c.groups * c.weights_size(), items);
    const Size cycles = c.y_size() * taps / 2 / patches.count();  // of a channel under a patch
    const Size tasks = sums.chunks() * c.groups * c.channels;
    parallel_for(tasks, cycles * items / sums.chunks(), [&](Size begin, Size end) {
        const Stage<T> stage(c.window, patches, c.channels);
        for_runs(begin, end, c.channels, [&](Size task, Range channels) {
            const Size chunk = task / c.groups, group = task % c.groups;
            const Size count = channels.size() * taps;
            T* sum = sums[chunk] + group * c.weights_size() + channels.begin * taps;
            for (Size f = 0; f < c.filters; ++f) fill(sum + f * c.depth(), count);
            for (Size item = sums.first_item(chunk); item < sums.first_item(chunk + 1); ++item) {
                const Size block = item / patches.count() * c.groups + group;
                const Patch patch = patches[item % patches.count()];
                stage.read(x + (block * c.channels + channels.begin) * x_plane, channels.size(),
                           patch);
                for_even_pieces<tuning.dot_rows>(c.filters, [&](Size f, auto filters) {
                    const T* source =
                        y + (block * c.filters + f) * y_plane + patch.first_pixel * lanes;
                    for_tile_runs<tuning.dot_columns>(count, [&](Range range, auto size) {
                        correlate<T, decltype(filters)::value, size>(
                            stage, patch.pixels(), range, source, y_plane, sum + f * c.depth(),
                            c.depth());
                    });
                });
                poll_interrupt(cycles * channels.size());
            }
        });
    });
    sums.finish();
}

template struct Interleaved<float>;
template struct Interleaved<double>;

}  // namespace grenade::GRENADE_ISA
