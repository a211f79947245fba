// Convolutions of single samples, as matrix products with their unfolded windows (im2col).
#include "kernels/convolution/convolution.hpp"
#include "kernels/matmul/matmul.hpp"
#include "kernels/simd/shuffle.hpp"
#include "kernels/simd/sums.hpp"
#include "runtime/interrupt.hpp"

namespace grenade::GRENADE_ISA {
namespace {

// The part of one tap's row of `columns` that reads real inputs: a rectangle in both arrays.
struct Reach {
    Size in_columns, in_x;  // where it starts
    Size rows, length;
};

// Calls body(reach) for each tap of channel 0.
template <class Body>
INLINE void for_taps(const Window& window, const Patch& patch, const Body& body) {
    const Size line = patch.columns.size();
    for (Size i = 0, tap = 0; i < window.rows.taps; ++i) {
        const Range rows = window.rows.outputs_inside(patch.rows, i);
        for (Size j = 0; j < window.columns.taps; ++j, ++tap) {
            const Range columns = window.columns.outputs_inside(patch.columns, j);
            if (rows.size() == 0 || columns.size() == 0) continue;
            body(Reach{tap * patch.pixels() + (rows.begin - patch.rows.begin) * line +
                           (columns.begin - patch.columns.begin),
                       window.rows.input(rows.begin, i) * window.columns.inputs +
                           window.columns.input(columns.begin, j),
                       rows.size(), columns.size()});
        }
    }
}

// Calls body(in_columns, in_x, n) for each vector of each row that a tap reads. Channels come
// inside taps: that spreads the cost of clipping, and keeps apart the overlapping stores of two
// taps.
template <class T, class Body>
INLINE void for_pieces(Size channels, const Window& window, const Patch& patch, const Body& body) {
    const Size line = patch.columns.size(), x_line = window.rows.stride * window.columns.inputs;
    const Size size = window.taps() * patch.pixels(), plane = window.inputs();
    const Size stride = window.columns.stride;
    Pacer pace;
    for_taps(window, patch, [&](Reach reach) INLINED {
        pace(channels * reach.rows * reach.length);
        for_vectors<T>(reach.length, [&](Size i, auto n) INLINED {
            for (Size channel = 0; channel < channels; ++channel) {
                Size in_columns = reach.in_columns + channel * size + i;
                Size in_x = reach.in_x + channel * plane + i * stride;
#pragma GCC unroll 4
                for (Size row = reach.rows; row > 0; --row, in_columns += line, in_x += x_line) {
                    body(in_columns, in_x, n);
                }
            }
        });
    });
}

bool overhangs(const Axis& axis, Range outputs) {
    return axis.input(outputs.begin, 0) < 0 ||
           axis.input(outputs.end - 1, axis.taps - 1) >= axis.inputs;
}

// With one tap and no stride or padding, an image is its own unfolding.
bool is_pointwise(const Window& window) {
    const auto plain = [](const Axis& axis) {
        return axis.taps == 1 && axis.stride == 1 && axis.padding == 0 &&
               axis.inputs == axis.outputs;
    };
    return plain(window.rows) && plain(window.columns);
}

// Patches whose unfolding fits the L2 cache, yet are wide enough to repay reading the weights.
template <class T>
Patches patches_for(const Convolution& c) {
    return {c.window,
            std::clamp<Size>(tuning.block_bytes / 2 / Size(sizeof(T)) / c.depth(), 128, 1024)};
}

template <class T>
Size cycles_per_image(const Convolution& c) {
    return (c.filters / 2 + 2) * c.depth() * ceil_divide(c.window.outputs(), width<T>);
}

// Room for the unfolding of one patch.
template <class T>
class Columns {
  public:
    Columns(const Convolution& c, const Patches& patches)
        : c_(c), data_(c.depth() * patches.height() * patches.length()) {}

    T* data() const { return data_; }

    Matrix<T> of(const T* x, const Patch& patch) const {
        if (is_pointwise(c_.window)) return row_major(x + patch.first_pixel, c_.window.inputs());
        unfold<T>(x, data_, c_.channels, c_.window, patch);
        return row_major<T>(data_, patch.pixels());
    }

  private:
    const Convolution& c_;
    Workspace<T> data_;
};

}  // namespace

template <class T>
void unfold(const T* x, T* columns, Size channels, const Window& window, const Patch& patch) {
    if (overhangs(window.rows, patch.rows) || overhangs(window.columns, patch.columns)) {
        fill(columns, channels * window.taps() * patch.pixels());
    }
    const Size stride = window.columns.stride;
    if (stride == 1) {
        return for_pieces<T>(channels, window, patch, [=](Size to, Size from, auto n) INLINED {
            store(columns + to, load(x + from, n), n);
        });
    }
    if (stride == 2) {
        return for_pieces<T>(channels, window, patch, [=](Size to, Size from, auto n) INLINED {
            store(columns + to, load_alternate(x + from, 2 * n - 1).first, n);
        });
    }
    for_pieces<T>(channels, window, patch, [=](Size to, Size from, auto n) INLINED {
        for (Size i = 0; i < n; ++i) columns[to + i] = x[from + i * stride];
    });
}

template <class T>
void fold(const T* columns, T* x, Size channels, const Window& window, const Patch& patch) {
    const Size stride = window.columns.stride;
    if (stride == 1) {
        return for_pieces<T>(channels, window, patch, [=](Size from, Size to, auto n) INLINED {
            store(x + to, load(x + to, n) + load(columns + from, n), n);
        });
    }
    if (stride == 2) {
        return for_pieces<T>(channels, window, patch, [=](Size from, Size to, auto n) INLINED {
            const auto [even, odd] = load_alternate(x + to, 2 * n - 1);
            store_alternate(x + to, even + load(columns + from, n), odd, 2 * n - 1);
        });
    }
    for_pieces<T>(channels, window, patch, [=](Size from, Size to, auto n) INLINED {
        for (Size i = 0; i < n; ++i) x[to + i * stride] += columns[from + i];
    });
}

template <class T>
void Unfolded<T>::to_y(const Convolution& c, const T* x, const T* weights, T* y,
                       const Finish<T>& finish) {
    const Patches patches = patches_for<T>(c);
    const Size plane = c.window.outputs(), cycles = cycles_per_image<T>(c) / patches.count();
    parallel_for(c.batch * c.groups * patches.count(), cycles, [&](Size begin, Size end) {
        const Columns<T> columns(c, patches);
        for (Size task = begin; task < end; ++task) {
            const Size image = task / patches.count(), group = image % c.groups;
            const Patch patch = patches[task % patches.count()];
            T* target = y + image * c.y_size() + patch.first_pixel;
            for (Size f = 0; finish.bias && f < c.filters; ++f) {
                fill(target + f * plane, patch.pixels(), finish.bias[group * c.filters + f]);
            }
            multiply<T>({.a = row_major(weights + group * c.weights_size(), c.depth()),
                         .b = columns.of(x + image * c.x_size(), patch),
                         .c = target,
                         .c_stride = plane,
                         .rows = c.filters,
                         .columns = patch.pixels(),
                         .depth = c.depth(),
                         .start = finish.bias ? target : nullptr,
                         .start_stride = plane,
                         .activation = finish.activation});
        }
    });
}

template <class T>
void Unfolded<T>::to_x(const Convolution& c, const T* y, const T* weights, T* x,
                       const Finish<T>& finish) {
    const Patches patches = patches_for<T>(c);
    const Size plane = c.window.inputs(), taps = c.window.taps();
    const Size cycles = cycles_per_image<T>(c) / c.channels;
    parallel_shares(c.batch * c.groups * c.channels, cycles, [&](Size begin, Size end) {
        const Columns<T> columns(c, patches);
        for_runs(begin, end, c.channels, [&](Size image, Range channels) {
            const Size group = image % c.groups;
            const T* kernel = weights + group * c.weights_size() + channels.begin * taps;
            T* target = x + image * c.x_size() + channels.begin * plane;
            for (Size i = 0; i < channels.size(); ++i) {
                fill(target + i * plane, plane,
                     finish.bias_of(group * c.channels + channels.begin + i));
            }
            for (Size index = 0; index < patches.count(); ++index) {
                const Patch patch = patches[index];
                // This method's sums do not depend on how the channels were shared out.
                multiply_by_panels<T>(
                    {.a = row_major(kernel, c.depth()).transposed(),
                     .b = row_major(y + image * c.y_size() + patch.first_pixel, c.window.outputs()),
                     .c = columns.data(),
                     .c_stride = patch.pixels(),
                     .rows = channels.size() * taps,
                     .columns = patch.pixels(),
                     .depth = c.filters});
                fold(columns.data(), target, channels.size(), c.window, patch);
                poll_interrupt(cycles * channels.size() / patches.count());
            }
            if (finish.activation) {
                apply_activation(finish.activation, target, target, channels.size() * plane);
            }
        });
    });
}

template <class T>
void Unfolded<T>::to_weights(const Convolution& c, const T* x, const T* y, T* weights) {
    const Patches patches = patches_for<T>(c);
    const PartialSums<T> sums(weights, c.groups * c.weights_size(), c.batch * patches.count());
    const Size cycles = c.batch * cycles_per_image<T>(c) / sums.chunks();
    parallel_for(sums.chunks() * c.groups, cycles, [&](Size begin, Size end) {
        const Columns<T> columns(c, patches);
        for (Size task = begin; task < end; ++task) {
            const Size chunk = task / c.groups, group = task % c.groups;
            const auto sum = [&](Range own, const Totals<T>& totals) {
                if (own.size() == 0) fill(totals.data, c.weights_size());
                for (Size item = own.begin; item < own.end; ++item) {
                    const Size image = item / patches.count() * c.groups + group;
                    const Patch patch = patches[item % patches.count()];
                    multiply<T>({.a = row_major(y + image * c.y_size() + patch.first_pixel,
                                                c.window.outputs()),
                                 .b = columns.of(x + image * c.x_size(), patch).transposed(),
                                 .c = totals.data,
                                 .c_stride = c.depth(),
                                 .rows = c.filters,
                                 .columns = c.depth(),
                                 .depth = patch.pixels(),
                                 .start = item == own.begin ? nullptr : totals.data,
                                 .start_stride = c.depth()});
                    poll_interrupt(cycles_per_image<T>(c) / patches.count());
                }
            };
            sum_in_pieces<T>(
                sums.items(chunk), longest_sum / (patches.height() * patches.length()),
                {sums[chunk] + group * c.weights_size(), c.filters, c.depth(), c.depth()}, sum);
        }
    });
    sums.finish();
}

template void unfold(const float*, float*, Size, const Window&, const Patch&);
template void unfold(const double*, double*, Size, const Window&, const Patch&);
template void fold(const float*, float*, Size, const Window&, const Patch&);
template void fold(const double*, double*, Size, const Window&, const Patch&);
template struct Unfolded<float>;
template struct Unfolded<double>;

}  // namespace grenade::GRENADE_ISA
