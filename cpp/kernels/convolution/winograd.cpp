// 3 × 3 convolutions of interleaved samples by Winograd's F(2 × 2, 3 × 3), which makes a square of
// four outputs from 16 multiplications instead of 36 (Lavin and Gray, 2015):
//
//     y = Aᵀ [ Σ over channels of (G w Gᵀ) ⊙ (Bᵀ x B) ] A
//
// The sums over channels are 16 matrix products, one for each cell of the transformed square. The
// transforms only add and halve, so rounding errors stay close to those of the direct method.
#include <array>
#include <atomic>

#include "kernels/convolution/convolution.hpp"
#include "kernels/matmul/matmul.hpp"
#include "kernels/simd/shuffle.hpp"
#include "kernels/simd/sums.hpp"
#include "runtime/interrupt.hpp"

namespace grenade::GRENADE_ISA {
namespace {

constexpr int cells = 16;

// Each transform along one axis, and the transposes that the weight gradient needs.
template <class V>
INLINE std::array<V, 4> spread_input(std::array<V, 4> x) {  // Bᵀ
    return {x[0] - x[2], x[1] + x[2], x[2] - x[1], x[1] - x[3]};
}
template <class V>
INLINE std::array<V, 4> spread_weights(std::array<V, 3> w) {  // G
    return {w[0], (w[0] + w[2] + w[1]) / 2, (w[0] + w[2] - w[1]) / 2, w[2]};
}
template <class V>
INLINE std::array<V, 3> gather_weights(std::array<V, 4> m) {  // Gᵀ
    return {m[0] + (m[1] + m[2]) / 2, (m[1] - m[2]) / 2, (m[1] + m[2]) / 2 + m[3]};
}
template <class V>
INLINE std::array<V, 4> spread_output(std::array<V, 2> y) {  // A
    return {y[0], y[0] + y[1], y[0] - y[1], -y[1]};
}
template <class V>
INLINE std::array<V, 2> gather_output(std::array<V, 4> m) {  // Aᵀ
    return {m[0] + m[1] + m[2], m[1] - m[2] - m[3]};
}

// Applies a transform along both axes of a square: get(cell) reads it, put(cell, value) writes.
template <auto transform, class V, std::size_t from, std::size_t to, class Get, class Put>
INLINE void along_both(std::array<V, to> (*)(std::array<V, from>), const Get& get, const Put& put) {
    std::array<V, to> rows[from];
    unroll<from>([&](auto i) INLINED {
        std::array<V, from> row;
        unroll<from>([&](auto j) INLINED { row[j] = get(i * from + j); });
        rows[i] = transform(row);
    });
    unroll<to>([&](auto j) INLINED {
        std::array<V, from> column;
        unroll<from>([&](auto i) INLINED { column[i] = rows[i][j]; });
        const std::array<V, to> result = transform(column);
        unroll<to>([&](auto i) INLINED { put(i * to + j, result[i]); });
    });
}
template <auto transform, class Get, class Put>
INLINE void transform_square(const Get& get, const Put& put) {
    along_both<transform>(decltype(transform){}, get, put);
}

// A run of neighbouring squares of one image, with the place of each of their pixels: its offset in
// a plane, or -1 if it is padding.
template <class T, int most>
struct Squares {
    static Size across(const Window& window) { return ceil_divide(window.columns.outputs, 2); }
    static Size total(const Window& window) {
        return ceil_divide(window.rows.outputs, 2) * across(window);
    }
    static Size runs(const Window& window) { return ceil_divide(total(window), most); }

    Squares(const Window& window, Size run)
        : count(std::min<Size>(most, total(window) - run * most)) {
        const Axis &rows = window.rows, &columns = window.columns;
        const auto place = [](Size row, Size column, Size height, Size length) {
            const bool is_real = row >= 0 && row < height && column >= 0 && column < length;
            return is_real ? (row * length + column) * width<T> : -1;
        };
        for (Size s = 0; s < count; ++s) {
            const Size top = (run * most + s) / across(window) * 2;
            const Size left = (run * most + s) % across(window) * 2;
            for (int i = 0; i < cells; ++i) {
                inputs[s][i] = place(rows.input(top, i / 4), columns.input(left, i % 4),
                                     rows.inputs, columns.inputs);
            }
            for (int i = 0; i < 4; ++i) {
                outputs[s][i] = place(top + i / 2, left + i % 2, rows.outputs, columns.outputs);
            }
        }
    }

    Size count;
    Size inputs[most][cells], outputs[most][4];
};

// One matrix for each cell. A line between them keeps them out of each other's cache sets.
template <class T>
struct Matrices {
    Matrices(Size rows, Size columns)
        : stride(columns), pitch(size_of(rows, columns) / cells), data(size_of(rows, columns)) {}
    static Size size_of(Size rows, Size columns) {
        constexpr Size line = cache_line / sizeof(T);
        return cells * (ceil_divide(rows * columns, line) | 1) * line;
    }
    T* operator[](Size cell) const { return data + cell * pitch; }

    Size stride, pitch;
    Workspace<T> data;
};

// target[cell][channel][square] = the transform of the pixels at places[square] in that channel.
template <auto transform, class T, class Places>
[[gnu::noinline]] void spread(const T* planes, Size plane, Size channels, const Places* places,
                              Size squares, const Matrices<T>& target) {
    const Size pitch = target.pitch;
    for (Size channel = 0; channel < channels; ++channel, planes += plane) {
        T* column = target[0] + channel * target.stride;
        for (Size s = 0; s < squares; ++s, column += width<T>) {
            transform_square<transform>(
                [&](Size cell) INLINED {
                    const Size place = places[s][cell];
                    // The planes are too far apart for the processor to guess the next.
                    if (cell % 2 == 0) __builtin_prefetch(planes + plane + place);
                    return place < 0 ? Vec<T>{} : load(planes + place);
                },
                [&](Size cell, Vec<T> value) INLINED { store(column + cell * pitch, value); });
        }
    }
}

template <class T, class Places>
[[gnu::noinline]] void finish_outputs(const Matrices<T>& sums, Size filters, const Places* places,
                                      Size squares, const Finish<T>& finish, Size first_filter,
                                      T* planes, Size plane) {
    const Size pitch = sums.pitch;
    for (Size f = 0; f < filters; ++f, planes += plane) {
        const T* column = sums[0] + f * sums.stride;
        const T bias = finish.bias_of(first_filter + f);
        alignas(cache_line) T outputs[tuning.winograd_squares][4][width<T>];
        for (Size s = 0; s < squares; ++s, column += width<T>) {
            transform_square<gather_output<Vec<T>>>(
                [&](Size cell) INLINED { return load(column + cell * pitch); },
                [&](Size cell, Vec<T> value) INLINED { store(outputs[s][cell], value + bias); });
        }
        T* all = reinterpret_cast<T*>(outputs);
        if (finish.activation)
            apply_activation(finish.activation, all, all, squares * 4 * width<T>);
        for (Size s = 0; s < squares; ++s) {
            unroll<4>([&](auto i) INLINED {
                if (places[s][i] >= 0) store(planes + places[s][i], load(outputs[s][i]));
            });
        }
    }
}

// Whether the pixels of some squares were finite. Each pixel is in one of the corner cells, and
// there it reaches the sums of every filter, so those of the first tell.
template <class T>
bool were_finite(const Matrices<T>& sums, Size squares) {
    Vec<T> probe{};
    for (Size at = 0; at < squares * width<T>; at += width<T>) {
        probe +=
            (load(sums[0] + at) + load(sums[3] + at)) + (load(sums[12] + at) + load(sums[15] + at));
    }
    return !nonzero_lanes(probe - probe);
}

// The transforms subtract neighbouring pixels, which can turn an infinity into NaN. `direct` gives
// the same outputs without them. Only NaNs are replaced, so other samples keep their bits.
template <class T, class Direct>
void replace_nans(T* y, Size batch, Size sample_size, const Direct& direct) {
    const Size count = round_up(batch, width<T>) * sample_size;
    const Workspace<T> right(count);
    direct(right);
    for_polling({0, count}, [&](Size i) INLINED {
        if (y[i] != y[i]) y[i] = right[i];
    });
}

// weight(group, filter, channel, tap) reads the kernel. Returns whether x was finite.
template <class T, class Weight>
bool convolve(const Convolution& c, const T* x, const Weight& weight, T* y,
              const Finish<T>& finish) {
    constexpr Size lanes = width<T>, band = 24;  // filters whose sums stay in the cache together
    using Run = Squares<T, tuning.winograd_squares>;
    const Matrices<T> kernel(c.groups * c.filters, c.channels);
    parallel_for(c.groups * c.filters, 8 * c.channels, [&](Size begin, Size end) {
        for (Size f = begin; f < end; ++f) {
            for (Size channel = 0; channel < c.channels; ++channel) {
                transform_square<spread_weights<T>>(
                    [&](Size tap)
                        INLINED { return weight(f / c.filters, f % c.filters, channel, tap); },
                    [&](Size cell, T value)
                        INLINED { kernel[cell][f * c.channels + channel] = value; });
            }
        }
    });
    const Size runs = Run::runs(c.window), x_plane = c.window.inputs() * lanes;
    const Size y_plane = c.window.outputs() * lanes;
    const Size cycles = tuning.winograd_squares * cells * c.filters * c.channels / 2;
    std::atomic<bool> is_finite = true;
    parallel_for(ceil_divide(c.batch, lanes) * c.groups * runs, cycles, [&](Size begin, Size end) {
        const Matrices<T> inputs(c.channels, tuning.winograd_squares * lanes);
        const Matrices<T> sums(band, tuning.winograd_squares * lanes);
        for (Size task = begin; task < end; ++task) {
            const Size block = task / runs, group_start = block % c.groups * c.filters;
            const Run run(c.window, task % runs);
            spread<spread_input<Vec<T>>>(x + block * c.channels * x_plane, x_plane, c.channels,
                                         run.inputs, run.count, inputs);
            for (Size f = 0; f < c.filters; f += band) {
                const Size filters = std::min(band, c.filters - f);
                for (Size cell = 0; cell < cells; ++cell) {
                    multiply_in_place<T>(
                        {.a = row_major<T>(kernel[cell] + (group_start + f) * c.channels,
                                           c.channels),
                         .b = row_major<T>(inputs[cell], inputs.stride),
                         .c = sums[cell],
                         .c_stride = sums.stride,
                         .rows = filters,
                         .columns = run.count * lanes,
                         .depth = c.channels});
                }
                if (f == 0 && !were_finite(sums, run.count)) is_finite = false;
                finish_outputs(sums, filters, run.outputs, run.count, finish, group_start + f,
                               y + (block * c.filters + f) * y_plane, y_plane);
            }
            poll_interrupt(cycles);
        }
    });
    return is_finite;
}

}  // namespace

template <class T>
bool Winograd<T>::suits(const Convolution& c) {
    const auto plain = [](const Axis& axis) {
        return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1 && axis.outputs > 1;
    };
    // The transforms cost in proportion to channels + filters; the saving, to their product.
    return plain(c.window.rows) && plain(c.window.columns) &&
           c.channels * c.filters >= 8 * (c.channels + c.filters);
}

template <class T>
void Winograd<T>::to_y(const Convolution& c, const T* x, const T* weights, T* y,
                       const Finish<T>& finish) {
    const auto weight = [&](Size group, Size filter, Size channel, Size tap) {
        return weights[((group * c.filters + filter) * c.channels + channel) * 9 + tap];
    };
    if (convolve(c, x, weight, y, finish)) return;
    replace_nans(y, c.batch, c.groups * c.filters * c.window.outputs(),
                 [&](T* right) { Interleaved<T>::to_y(c, x, weights, right, finish); });
}

// At a stride of 1 the transpose is itself a convolution, with the kernel turned half round.
template <class T>
void Winograd<T>::to_x(const Convolution& c, const T* y, const T* weights, T* x,
                       const Finish<T>& finish) {
    const auto back = [](const Axis& axis) {
        return Axis{axis.outputs, axis.inputs, 3, 1, 1, 2 - axis.padding};
    };
    const auto weight = [&](Size group, Size channel, Size filter, Size tap) {
        return weights[((group * c.filters + filter) * c.channels + channel) * 9 + 8 - tap];
    };
    const Window window{back(c.window.rows), back(c.window.columns)};
    if (convolve({c.batch, c.groups, c.filters, c.channels, window}, y, weight, x, finish)) return;
    replace_nans(x, c.batch, c.groups * c.channels * c.window.inputs(),
                 [&](T* right) { Interleaved<T>::to_x(c, y, weights, right, finish); });
}

// w = Gᵀ [ Σ over squares and samples of (A y Aᵀ) ⊙ (Bᵀ x B) ] G
template <class T>
void Winograd<T>::to_weights(const Convolution& c, const T* x, const T* y, T* weights) {
    constexpr Size lanes = width<T>, depth = tuning.winograd_squares * lanes;
    using Run = Squares<T, tuning.winograd_squares>;
    const Size runs = Run::runs(c.window), items = ceil_divide(c.batch, lanes) * runs;
    const Size x_plane = c.window.inputs() * lanes, y_plane = c.window.outputs() * lanes;
    const PartialSums<T> partial(weights, c.groups * c.weights_size(), items);
    const Size cycles = tuning.winograd_squares * cells * c.filters / 2;  // of one channel in a run
    const Size blocks = ceil_divide(c.channels, 2 * lanes);
    parallel_shares(
        partial.chunks() * c.groups * blocks, cycles * 2 * lanes * items / partial.chunks(),
        [&](Size begin, Size end) {
            const Matrices<T> inputs(c.channels, depth), outputs(c.filters, depth);
            const Matrices<T> sums(c.filters, round_up(c.channels, lanes));
            for_runs(begin, end, blocks, [&](Size task, Range own) {
                const Size chunk = task / c.groups, group = task % c.groups,
                           first = own.begin * 2 * lanes;
                const Size channels = std::min(own.end * 2 * lanes, c.channels) - first;
                const auto sum = [&](Range part, const Totals<T>& totals) {
                    fill(sums[0], cells * sums.pitch);
                    for (Size item = part.begin; item < part.end; ++item) {
                        const Size block = item / runs * c.groups + group;
                        const Run run(c.window, item % runs);
                        spread<spread_input<Vec<T>>>(x + (block * c.channels + first) * x_plane,
                                                     x_plane, channels, run.inputs, run.count,
                                                     inputs);
                        spread<spread_output<Vec<T>>>(y + block * c.filters * y_plane, y_plane,
                                                      c.filters, run.outputs, run.count, outputs);
                        for (Size cell = 0; cell < cells; ++cell) {
                            multiply_by_panels<T>(
                                {.a = row_major<T>(outputs[cell], depth),
                                 .b = row_major<T>(inputs[cell], depth).transposed(),
                                 .c = sums[cell],
                                 .c_stride = sums.stride,
                                 .rows = c.filters,
                                 .columns = channels,
                                 .depth = run.count * lanes,
                                 .start = sums[cell],
                                 .start_stride = sums.stride});
                        }
                        poll_interrupt(cycles * channels);
                    }
                    T* total = totals.data;
                    for (Size f = 0; f < c.filters; ++f, total += totals.stride) {
                        for (Size i = 0; i < channels; ++i) {
                            transform_square<gather_weights<T>>(
                                [&](Size cell) INLINED { return sums[cell][f * sums.stride + i]; },
                                [&](Size tap, T value) INLINED { total[i * 9 + tap] = value; });
                        }
                    }
                };
                T* total = partial[chunk] + group * c.weights_size() + first * 9;
                sum_in_pieces<T>(partial.items(chunk), 2 * longest_sum / depth,
                                 {total, c.filters, channels * 9, c.depth()}, sum);
            });
        });
    partial.finish();
}

template struct Winograd<float>;
template struct Winograd<double>;

}  // namespace grenade::GRENADE_ISA
