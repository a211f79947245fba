#include "kernels/convolution/stage.hpp"

#include "kernels/simd/sums.hpp"
#include "kernels/simd/tile.hpp"

namespace grenade::GRENADE_ISA {
namespace {

template <class T>
constexpr Size per_line = cache_line / sizeof(T);

// For a few filters, a range of pixels and a range of the `depth` taps.
template <class T, int filters, int pixels>
[[gnu::noinline]] void convolve_tiles(const Stage<T>& stage, Range patch, Range terms,
                                      const T* weights, Size depth, const T* bias, T* y,
                                      Size plane) {
    const Size* taps = stage.taps() + terms.begin;
    const Size count = terms.size();
    weights += terms.begin;
    for (Size pixel = patch.begin; pixel < patch.end; pixel += pixels) {
        const T* x[pixels];
        unroll<pixels>([&](auto p) INLINED { x[p] = stage.pixels()[pixel + p]; });
        Tile<T, filters, pixels> tile;
        tile.each([&](Vec<T>& sum, int f, int) INLINED { sum = bias ? splat(bias[f]) : Vec<T>{}; });
        for (Size k = 0; k < count; ++k) {
            const Size tap = taps[k];
            tile.add_products([&](int f) INLINED { return splat(weights[f * depth + k]); },
                              [&](int p) INLINED { return load(x[p] + tap); });
        }
        tile.each([&](Vec<T>& sum, int f, int p)
                      INLINED { store(y + f * plane + (pixel + p) * width<T>, sum); });
    }
}

// For a few filters and a range of taps.
template <class T, int filters, int taps>
[[gnu::noinline]] void correlate_tiles(const Stage<T>& stage, Size pixels, Range range, const T* y,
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

}  // namespace

template <class T>
Stage<T>::Stage(const Window& window, const Patches& patches, Size channels, Size lanes)
    : window_(window),
      lanes_(lanes),
      line_(span(patches.length()) * lanes),
      // An odd number of cache lines, so that the planes fall in different cache sets.
      plane_((ceil_divide(window.rows.span(patches.height()) * line_, per_line<T>) | 1) *
             per_line<T>),
      data_(channels * plane_),
      taps_(channels * window.taps()) {
    const Axis rows = window.rows, columns = window.columns;
    Size* tap = taps_;
    for (Size i = 0; i < rows.taps; ++i) {
        for (Size j = 0; j < columns.taps; ++j)
            *tap++ = i * rows.dilation * line_ + j * columns.dilation * lanes;
    }
    for (const Size taps = window.taps(), plane = plane_; tap < taps_ + channels * taps; ++tap)
        *tap = tap[-taps] + plane;
    T** pixel = pixels_;
    for (Size row = 0; row < patches.height(); ++row) {
        for (Size column = 0; column < patches.length(); ++column) {
            *pixel++ = data_ + row * rows.stride * line_ + column * columns.stride * lanes;
        }
    }
}

template <class T>
void Stage<T>::convolve(Size pixels, const T* weights, Size filters, Size depth,
                        const Finish<T>& finish, T* y, Size plane) const {
    Pacer pace;
    for_even_pieces<tuning.window_rows>(filters, [&](Size f, auto count) {
        // A single filter, as in a depthwise convolution, needs more pixels in flight.
        constexpr int widest = count == 1 ? 8 : tuning.window_columns;
        T* target = y + f * plane;
        const auto sum = [&](Range terms, const Totals<T>& totals) INLINED {
            const T* bias = terms.begin == 0 ? finish.from(f).bias : nullptr;
            for_tile_runs<widest>(pixels, [&](Range range, auto size) {
                convolve_tiles<T, decltype(count)::value, size>(*this, range, terms,
                                                                weights + f * depth, depth, bias,
                                                                totals.data, totals.stride);
            });
        };
        sum_in_pieces<T>({0, depth}, 2 * longest_sum, {target, count, pixels * width<T>, plane},
                         sum);
        pace(2 * pixels * depth);
        for (Size i = 0; finish.activation && i < count; ++i, target += plane) {
            apply_activation(finish.activation, target, target, pixels * width<T>);
        }
    });
}

template <class T>
void Stage<T>::correlate(Size pixels, const T* y, Size plane, Size filters, Size taps, T* weights,
                         Size depth) const {
    Pacer pace;
    for_even_pieces<tuning.dot_rows>(filters, [&](Size f, auto count) {
        for_tile_runs<tuning.dot_columns>(taps, [&](Range range, auto size) {
            correlate_tiles<T, decltype(count)::value, size>(*this, pixels, range, y + f * plane,
                                                             plane, weights + f * depth, depth);
        });
        pace(2 * pixels * taps);
    });
}

template class Stage<float>;
template class Stage<double>;

}  // namespace grenade::GRENADE_ISA
