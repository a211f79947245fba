// Inference on a few images, with a vector of filters at a time. Every lane is then in use whatever
// the image's width or the stride, but the weights must be turned, which a network does only once.
#include "kernels/matmul/packed.hpp"

#include <span>

#include "kernels/convolution/convolution.hpp"
#include "kernels/simd/tile.hpp"
#include "runtime/operation.hpp"

namespace grenade::GRENADE_ISA {
namespace {

template <class T>
constexpr Size panel = tuning.product_vectors * width<T>;
// A block of one panel stays in the L2 cache while a patch of this many pixels goes through it.
constexpr Size most_depth = 576, most_pixels = 256;

// The depth runs over [tap][channel], so that neighbouring taps read one run of a staged image.
template <class T>
void pack_filters(const T* weights, T* packed, Size filters, Size channels, Size taps) {
    const Size depth = channels * taps;
    const Packed<T> b{packed, depth, filters, panel<T>};
    parallel_blocks(filters, b.panel, depth * b.panel / 2, [&](Size begin, Size end) {
        constexpr Size band = 16;  // of channels
        const Workspace<T> turned(band * taps * b.panel);
        for (Size filter = begin; filter < end; filter += b.panel) {
            const Size stride = b.stride(filter), count = std::min(b.panel, end - filter);
            for (Size first = 0; first < channels; first += band) {
                const Size own = std::min(band, channels - first);
                transpose<T>(weights + filter * depth + first * taps, depth, turned, stride, count,
                             own * taps, stride);
                for (Size i = 0; i < own * taps; ++i) {
                    const Size k = i % taps * channels + first + i / taps;
                    copy<T>(turned + i * stride, b.at(k, filter), stride);
                }
            }
        }
    });
}

// The inputs under a patch as [row][column][channel], with their padding.
template <class T>
class StagedPatch {
  public:
    StagedPatch(const Convolution& c, const T* x, const Patch& patch)
        : c_(c),
          length_(c.window.columns.span(patch.columns.size())),
          memory_(c.window.rows.span(patch.rows.size()) * length_ * c.channels) {
        const Axis &rows = c.window.rows, &columns = c.window.columns;
        const Size top = rows.input(patch.rows.begin, 0),
                   left = columns.input(patch.columns.begin, 0);
        const Range real = inside({0, length_}, left, 1, columns.inputs);
        for (Size i = 0; i < rows.span(patch.rows.size()); ++i) {
            const bool is_read = rows.taps > 1 || i % rows.stride == 0;
            const bool is_real = top + i >= 0 && top + i < rows.inputs && real.size() > 0;
            if (!is_read) continue;
            T* const row = memory_ + i * length_ * c.channels;
            fill(row, (is_real ? real.begin : length_) * c.channels);
            if (!is_real) continue;
            transpose(x + (top + i) * columns.inputs + left + real.begin, c.window.inputs(),
                      row + real.begin * c.channels, c.channels, c.channels, real.size(),
                      c.channels);
            fill(row + real.end * c.channels, (length_ - real.end) * c.channels);
        }
        Size pixel = 0;
        for (Size i = 0; i < patch.rows.size(); ++i) {
            for (Size j = 0; j < patch.columns.size(); ++j) {
                corners[pixel++] =
                    memory_ + (i * rows.stride * length_ + j * columns.stride) * c.channels;
            }
        }
    }

    // From a window's corner: where term k is, and how many terms follow it without a gap.
    Range run_from(Size k) const {
        const Axis &rows = c_.window.rows, &columns = c_.window.columns;
        const Size tap = k / c_.channels, across = tap % columns.taps;
        const Size cell = tap / columns.taps * rows.dilation * length_ + across * columns.dilation;
        const Size cells = columns.dilation == 1 ? columns.taps - across : 1;
        return {cell * c_.channels + k % c_.channels, (cell + cells) * c_.channels};
    }

    const T* corners[most_pixels];

  private:
    const Convolution& c_;
    Size length_;
    Workspace<T> memory_;
};

// Adds the terms in `runs` to sums[pixel][filter], for `rows` pixels.
template <class T, int rows, int vectors>
[[gnu::noinline]] void add_tile(const T* const* corners, std::span<const Range> runs, const T* b,
                                T* sums, Lookahead& lookahead) {
    Lookahead ahead = lookahead;
    const T* own[rows];
    unroll<rows>([&](auto r) INLINED { own[r] = corners[r]; });
    Tile<T, rows, vectors> tile;
    tile.clear();
    for (const Range run : runs) {
#pragma GCC unroll 2
        for (Size k = run.begin; k < run.end; ++k, b += vectors * width<T>) {
            ahead.step();
            tile.add_products([&](int r) INLINED { return splat(own[r][k]); },
                              [&](int v) INLINED { return load(b + v * width<T>); });
        }
    }
    tile.each([&](Vec<T>& sum, int r, int v) INLINED {
        T* const total = sums + (r * vectors + v) * width<T>;
        store(total, load(total) + sum);
    });
    lookahead = ahead;
}

// One panel of filters, from `filter` on, over a patch.
template <class T>
void convolve_panel(const StagedPatch<T>& x, Size pixels, const Packed<const T>& b, Size filter,
                    const Finish<T>& finish, T* y, Size plane) {
    const Size stride = b.stride(filter), count = std::min(b.panel, b.columns - filter);
    const Workspace<T> sums(pixels * stride);
    for_vectors<T>(count, [&](Size i, auto n) INLINED {
        const Vec<T> bias = finish.bias ? load(finish.bias + filter + i, n) : Vec<T>{};
        for (Size pixel = 0; pixel < pixels; ++pixel) store(sums + pixel * stride + i, bias);
    });
    const Size block = even_block(b.depth, most_depth);
    for (Size first = 0; first < b.depth; first += block) {
        const Size end = std::min(first + block, b.depth);
        Range runs[most_depth];
        Size run_count = 0;
        for (Size k = first; k < end; k += runs[run_count++].size()) {
            const Range run = x.run_from(k);
            runs[run_count] = {run.begin, std::min(run.end, run.begin + end - k)};
        }
        Lookahead lookahead(b.at(end, filter), stride * sizeof(T), pixels);
        with_constant<tuning.product_vectors>(stride / width<T>, [&](auto constant) {
            constexpr int vectors = constant;
            constexpr int most = std::min(8, (tuning.registers - vectors - 1) / vectors);
            for_even_pieces<most>(pixels, [&](Size pixel, auto rows) {
                add_tile<T, rows, vectors>(x.corners + pixel, {runs, runs + run_count},
                                           b.at(first, filter), sums + pixel * stride, lookahead);
            });
        });
        poll_interrupt(pixels * block * tuning.product_vectors / 2);
    }
    if (finish.activation) apply_activation<T>(finish.activation, sums, sums, pixels * stride);
    transpose<T>(sums, stride, y + filter * plane, plane, pixels, count, pixels);
}

// Where its vectors are full and the weights are few, `ByRows` gains by having no image to turn.
template <class T>
bool suits_rows(const Convolution& c) {
    constexpr Size most_weights = 32 << 10;
    const Axis& columns = c.window.columns;
    return columns.stride == 1 && columns.outputs % width<T> == 0 &&
           c.filters * c.depth() <= most_weights;
}

template <class T>
void convolve_packed(const T* x, const T* weights, Room room, const T* bias, T* y, Size batch,
                     Size channels, Size filters, Window window, Activation activation) {
    const Convolution c{batch, 1, channels, filters, window};
    if (batch == 0 || window.outputs() == 0) return;
    if (suits_rows<T>(c)) return ByRows<T>::to_y(c, x, weights, y, {bias, activation});
    const auto pack = [&](T* into) {
        pack_filters(weights, into, filters, channels, window.taps());
    };
    const T* const kept = room.copy<T>(pack);
    const Workspace<T> own(kept ? 0 : c.depth() * round_up(filters, width<T>));
    if (!kept) pack(own);
    const Packed<const T> b{kept ? kept : own, c.depth(), filters, panel<T>};
    const Size panels = ceil_divide(filters, b.panel);
    // With few panels, the threads need patches to share.
    const Size least_patches = batch * panels >= 2 * thread_count() ? 1 : 2 * thread_count();
    const Patches patches(window,
                          std::clamp<Size>(window.outputs() / least_patches, 48, most_pixels));
    const Size cycles =
        patches.height() * patches.length() * c.depth() * tuning.product_vectors / 2;
    parallel_shares(batch * patches.count() * panels, cycles, [&](Size begin, Size end) {
        for_runs(begin, end, panels, [&](Size item, Range own_panels) {
            const Size sample = item / patches.count();
            const Patch patch = patches[item % patches.count()];
            if (patch.rows.size() <= 0 || patch.columns.size() <= 0) return;
            const StagedPatch<T> staged(c, x + sample * c.x_size(), patch);
            for (Size i = own_panels.begin; i < own_panels.end; ++i) {
                convolve_panel<T>(staged, patch.pixels(), b, i * b.panel, {bias, activation},
                                  y + sample * c.y_size() + patch.first_pixel, window.outputs());
            }
        });
    });
}

}  // namespace

void define_packed_convolution(OperationTable& table) {
    define<convolve_packed<float>, convolve_packed<double>>(
        table, "convolve_packed",
        "x weights room bias? y batch channels filters window activation");
}

}  // namespace grenade::GRENADE_ISA
