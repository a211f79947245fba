// Direct convolutions: a weight is broadcast, and nothing is unfolded. A "pixel" is one vector of
// outputs, which is one place in several interleaved samples, or neighbours in a row of one sample.
// A "block" is one group of the samples that share vectors.
#include "kernels/convolution/convolution.hpp"
#include "kernels/convolution/stage.hpp"
#include "kernels/simd/sums.hpp"
#include "runtime/interrupt.hpp"

namespace grenade::GRENADE_ISA {
namespace {

// A patch of y with each row rounded up to whole vectors. If they are whole, it is y itself.
template <class T>
class WholeRows {
  public:
    WholeRows(const Convolution& c, Size lanes, const Patches& patches)
        : line_(c.window.columns.outputs * lanes),
          plane_(c.window.outputs() * lanes),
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

}  // namespace

template <class T>
void convolve_staged(const Convolution& c, Size lanes, const T* x, const T* weights, T* y,
                     const Finish<T>& finish) {
    const Window window = lanes == 1 ? in_vectors<T>(c.window) : c.window;
    const Patches patches = compact_patches(c, window);
    const Size tasks = ceil_divide(c.batch, lanes) * c.groups * patches.count();
    const Size cycles = c.filters * window.outputs() * c.depth() / 2 / patches.count();
    // With too few patches to go round, threads share a patch's filters.
    const Size bands = ceil_divide(c.filters, tuning.window_rows);
    parallel_shares(tasks * bands, cycles / bands + 1, [&](Size begin, Size end) {
        const Stage<T> stage(window, patches, c.channels, lanes);
        const WholeRows<T> rows(c, lanes, patches);
        for_runs(begin, end, bands, [&](Size task, Range own) {
            const Size block = task / patches.count(), first = c.filters * own.begin / bands;
            const Size filters = c.filters * own.end / bands - first;
            const Size filter = block % c.groups * c.filters + first;
            const Patch patch = patches[task % patches.count()];
            stage.read(x + block * c.x_size() * lanes, c.channels, patch);
            T* planes = y + (block * c.filters + first) * c.window.outputs() * lanes;
            rows.write(planes, filters, patch, [&](T* target) {
                stage.convolve(patch.pixels(), weights + filter * c.depth(), filters, c.depth(),
                               finish.from(filter), target, rows.plane());
            });
            poll_interrupt(cycles);
        });
    });
}

template <class T>
void correlate_staged(const Convolution& c, Size lanes, const T* x, const T* y, T* weights) {
    const Window window = lanes == 1 ? in_vectors<T>(c.window) : c.window;
    // Each patch ends in sums across lanes, so these are as large as can be.
    const Patches patches(window, patch_pixels);
    const Size items = ceil_divide(c.batch, lanes) * patches.count(), taps = window.taps();
    const PartialSums<T> sums(weights, c.groups * c.weights_size(), items);
    const Size per_channel = c.filters * window.outputs() * taps / 2 / patches.count() + 1;
    const Size tasks = sums.chunks() * c.groups * c.channels;
    parallel_shares(tasks, per_channel * items / sums.chunks(), [&](Size begin, Size end) {
        const Stage<T> stage(window, patches, c.channels, lanes);
        const WholeRows<T> rows(c, lanes, patches);
        for_runs(begin, end, c.channels, [&](Size task, Range channels) {
            const Size chunk = task / c.groups, group = task % c.groups;
            const Size count = channels.size() * taps;
            const auto sum = [&](Range own, const Totals<T>& totals) {
                for (Size f = 0; f < c.filters; ++f) fill(totals.data + f * totals.stride, count);
                for (Size item = own.begin; item < own.end; ++item) {
                    const Size block = item / patches.count() * c.groups + group;
                    const Size plane = block * c.channels + channels.begin;
                    const Patch patch = patches[item % patches.count()];
                    stage.read(x + plane * window.inputs() * lanes, channels.size(), patch);
                    const T* source = rows.read(y + block * c.y_size() * lanes, c.filters, patch);
                    stage.correlate(patch.pixels(), source, rows.plane(), c.filters, count,
                                    totals.data, totals.stride);
                    poll_interrupt(per_channel * channels.size());
                }
            };
            T* total = sums[chunk] + group * c.weights_size() + channels.begin * taps;
            sum_in_pieces<T>(sums.items(chunk), longest_sum / 4,
                             {total, c.filters, count, c.depth()}, sum);
        });
    });
    sums.finish();
}

template void convolve_staged(const Convolution&, Size, const float*, const float*, float*,
                              const Finish<float>&);
template void convolve_staged(const Convolution&, Size, const double*, const double*, double*,
                              const Finish<double>&);
template void correlate_staged(const Convolution&, Size, const float*, const float*, float*);
template void correlate_staged(const Convolution&, Size, const double*, const double*, double*);

}  // namespace grenade::GRENADE_ISA
