// Direct convolutions of single samples. One vector is neighbouring pixels of a row, so the next
// tap reads the same inputs one place on. An "image" is one group of one sample.
#include "kernels/convolution.hpp"
#include "kernels/stage.hpp"
#include "kernels/sums.hpp"
#include "runtime/interrupt.hpp"

namespace grenade::GRENADE_ISA {
namespace {

// Unfolding a vector of inputs takes as long as this many filters spend on it.
constexpr Size filters_per_unfolding = 6;

// The same window, with outputs that are counted in vectors.
template <class T>
Window in_vectors(Window window) {
    window.columns.outputs = ceil_divide(window.columns.outputs, width<T>);
    window.columns.stride = width<T>;
    return window;
}

// Whether `vectors` for each filter and tap are less work than unfolding.
template <class T>
bool beats_unfolding(const Convolution& c, Size vectors) {
    const Axis &rows = c.window.rows, &columns = c.window.columns;
    // The stage is a copy of all that a window spans, padding included.
    const bool is_compact = rows.span(1) <= 4 * rows.taps + rows.inputs / 4 &&
                            rows.stride <= rows.span(1) &&
                            columns.span(1) <= 4 * columns.taps + columns.inputs / 4;
    return columns.stride == 1 && c.window.taps() > 1 && is_compact &&
           vectors * width<T> * c.filters <
               c.window.outputs() * (c.filters + filters_per_unfolding);
}

// A patch of y with each row rounded up to whole vectors. If they are whole, it is y itself.
template <class T>
class WholeRows {
  public:
    WholeRows(const Convolution& c, const Patches& patches)
        : line_(c.window.columns.outputs),
          plane_(c.window.outputs()),
          is_ragged_(line_ % width<T> != 0),
          size_(patches.height() * patches.length() * width<T>),
          copy_(is_ragged_ ? c.filters * size_ : 0) {}

    Size plane() const { return is_ragged_ ? size_ : plane_; }

    const T* read(const T* y, Size filters, const Patch& patch) const {
        for_rows(filters, patch, [&](T* row, Size in_y, Size i, auto n) INLINED {
            store(row + i, load(y + in_y + i, n));
        });
        return is_ragged_ ? copy_ : y + patch.first_pixel * width<T>;
    }

    // Calls fill(rows), and sees that what it wrote ends up in y.
    template <class Fill>
    void write(T* y, Size filters, const Patch& patch, const Fill& fill) const {
        fill(is_ragged_ ? copy_ : y + patch.first_pixel * width<T>);
        for_rows(filters, patch, [&](T* row, Size in_y, Size i, auto n) INLINED {
            store(y + in_y + i, load(row + i), n);
        });
    }

  private:
    template <class Body>
    INLINE void for_rows(Size filters, const Patch& patch, const Body& body) const {
        const Size left = patch.columns.begin * width<T>, length = patch.columns.size() * width<T>;
        for (Size f = 0; is_ragged_ && f < filters; ++f) {
            T* row = copy_ + f * size_;
            for (Size r = patch.rows.begin; r < patch.rows.end; ++r, row += length) {
                for_vectors<T>(std::min(length, line_ - left), [&](Size i, auto n) INLINED {
                    body(row, f * plane_ + r * line_ + left, i, n);
                });
            }
        }
    }

    Size line_, plane_;
    bool is_ragged_;
    Size size_;
    Workspace<T> copy_;
};

template <class T>
void convolve_by_rows(const Convolution& c, const T* x, const T* weights, T* y,
                      const Finish<T>& finish) {
    const Window window = in_vectors<T>(c.window);
    const Patches patches = compact_patches(c, window);
    const Size bands = ceil_divide(c.filters, tuning.window_rows);
    const Size cycles = c.filters * window.outputs() * c.depth() / 2 / patches.count();
    parallel_for(c.batch * c.groups * patches.count() * bands, cycles / bands + 1,
                 [&](Size begin, Size end) {
                     const Stage<T> stage(window, patches, c.channels, 1);
                     const WholeRows<T> rows(c, patches);
                     for_runs(begin, end, bands, [&](Size task, Range own) {
                         const Size image = task / patches.count(),
                                    first = c.filters * own.begin / bands;
                         const Size filters = c.filters * own.end / bands - first;
                         const Size filter = image % c.groups * c.filters + first;
                         const Patch patch = patches[task % patches.count()];
                         stage.read(x + image * c.x_size(), c.channels, patch);
                         T* planes = y + image * c.y_size() + first * c.window.outputs();
                         rows.write(planes, filters, patch, [&](T* target) {
                             stage.convolve(patch.pixels(), weights + filter * c.depth(), filters,
                                            c.depth(), finish.from(filter), target, rows.plane());
                         });
                         poll_interrupt(cycles);
                     });
                 });
}

// At a stride of one, the way back is a convolution too, with the kernel turned over.
Convolution reversed(const Convolution& c) {
    const auto back = [](const Axis& axis) {
        return Axis{axis.outputs,  axis.inputs,
                    axis.taps,     1,
                    axis.dilation, axis.span(1) - 1 - axis.padding};
    };
    return {
        c.batch, c.groups, c.filters, c.channels, {back(c.window.rows), back(c.window.columns)}};
}

}  // namespace

template <class T>
void ByRows<T>::to_y(const Convolution& c, const T* x, const T* weights, T* y,
                     const Finish<T>& finish) {
    const bool is_direct = beats_unfolding<T>(c, in_vectors<T>(c.window).outputs());
    (is_direct ? convolve_by_rows<T> : Unfolded<T>::to_y)(c, x, weights, y, finish);
}

template <class T>
void ByRows<T>::to_x(const Convolution& c, const T* y, const T* weights, T* x,
                     const Finish<T>& finish) {
    const Convolution back = reversed(c);
    const Size turning = 4 / c.batch;
    if (c.window.rows.stride > 1 ||
        !beats_unfolding<T>(c, in_vectors<T>(back.window).outputs() + turning)) {
        return Unfolded<T>::to_x(c, y, weights, x, finish);
    }
    const Size taps = c.window.taps();
    const Workspace<T> turned(c.groups * c.weights_size());
    for (Size filter = 0; filter < c.groups * c.filters; ++filter) {
        T* target = turned + filter / c.filters * c.weights_size() + filter % c.filters * taps;
        for (Size channel = 0; channel < c.channels; ++channel, weights += taps) {
            std::reverse_copy(weights, weights + taps, target + channel * back.depth());
        }
    }
    convolve_by_rows<T>(back, y, turned, x, finish);
}

template <class T>
void ByRows<T>::to_weights(const Convolution& c, const T* x, const T* y, T* weights) {
    const Window window = in_vectors<T>(c.window);
    const Patches patches(window, patch_pixels);
    const Size summing_lanes = 2 * patches.count();
    if (!beats_unfolding<T>(c, window.outputs() + summing_lanes))
        return Unfolded<T>::to_weights(c, x, y, weights);
    const Size items = c.batch * patches.count(), taps = window.taps();
    const PartialSums<T> sums(weights, c.groups * c.weights_size(), items);
    const Size cycles = c.filters * window.outputs() * taps / 2 / patches.count() +
                        1;  // of a channel under a patch
    parallel_for(sums.chunks() * c.groups * c.channels, cycles * items / sums.chunks(),
                 [&](Size begin, Size end) {
                     const Stage<T> stage(window, patches, c.channels, 1);
                     const WholeRows<T> rows(c, patches);
                     for_runs(begin, end, c.channels, [&](Size task, Range channels) {
                         const Size chunk = task / c.groups, group = task % c.groups,
                                    count = channels.size() * taps;
                         T* sum = sums[chunk] + group * c.weights_size() + channels.begin * taps;
                         for (Size f = 0; f < c.filters; ++f) fill(sum + f * c.depth(), count);
                         for (Size item = sums.first_item(chunk); item < sums.first_item(chunk + 1);
                              ++item) {
                             const Size image = item / patches.count() * c.groups + group;
                             const Patch patch = patches[item % patches.count()];
                             stage.read(x + image * c.x_size() + channels.begin * window.inputs(),
                                        channels.size(), patch);
                             const T* source = rows.read(y + image * c.y_size(), c.filters, patch);
                             stage.correlate(patch.pixels(), source, rows.plane(), c.filters, count,
                                             sum, c.depth());
                             poll_interrupt(cycles * channels.size());
                         }
                     });
                 });
    sums.finish();
}

template struct ByRows<float>;
template struct ByRows<double>;

}  // namespace grenade::GRENADE_ISA
