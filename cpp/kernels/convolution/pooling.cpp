// Maximum and average pooling. Each is written once over a "pixel": a single number, or a vector
// of interleaved samples.
#include "kernels/convolution/window.hpp"
#include "kernels/simd/sums.hpp"
#include "runtime/operation.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {
namespace {

template <class T, bool interleaved>
struct Pixels {
    using Value = std::conditional_t<interleaved, Vec<T>, T>;
    using Choice = std::conditional_t<interleaved, Vec<Int<T>>, Int<T>>;
    static constexpr Size lanes = interleaved ? width<T> : 1;

    static INLINE T lane(Value value, [[maybe_unused]] Size i) {
        if constexpr (interleaved) return value[i];
        if constexpr (!interleaved) return value;
    }

    template <class Element>
    static INLINE auto get(const Element* plane, Size pixel) {
        if constexpr (interleaved) return load(plane + pixel * lanes);
        if constexpr (!interleaved) return plane[pixel];
    }
    template <class Element, class Pixel>
    static INLINE void put(Element* plane, Size pixel, Pixel value) {
        if constexpr (interleaved) store(plane + pixel * lanes, value);
        if constexpr (!interleaved) plane[pixel] = value;
    }
};

// Calls body(pixels, x offset, y offset) for each plane.
template <class T, class Body>
void for_planes(Size batch, Size lanes, Size channels, const Window& window, const Body& body) {
    const Size cycles = 2 * window.outputs() * window.taps();
    parallel_for(ceil_divide(batch, lanes) * channels, cycles, [&](Size begin, Size end) {
        for (Size plane = begin; plane < end; ++plane) {
            const Size x = plane * window.inputs() * lanes, y = plane * window.outputs() * lanes;
            lanes == 1 ? body(Pixels<T, false>{}, x, y) : body(Pixels<T, true>{}, x, y);
        }
    });
}

// Windows of 2 × 2 that tile the image are by far the commonest, and need no loops or bounds.
bool halves(const Window& window) {
    const auto halved = [](const Axis& axis) {
        return axis.taps == 2 && axis.stride == 2 && axis.dilation == 1 && axis.padding == 0 &&
               2 * axis.outputs <= axis.inputs;
    };
    return halved(window.rows) && halved(window.columns);
}

// Calls body(output, corner, for_cells) for each window. for_cells(visit) calls visit(offset) for
// each real input in it, as an offset from the first, which is `corner`. Some columns may be
// `left_out`, unless it halves the image.
template <class Body>
INLINE void for_windows(const Window window, Range left_out, const Body& body) {
    const Axis &rows = window.rows, &columns = window.columns;
    const Size line = columns.inputs, taps = window.taps();
    Pacer pace;
    if (halves(window)) {
        for (Size r = 0; r < rows.outputs; ++r) {
            for (Size c = 0; c < columns.outputs; ++c) {
                body(r * columns.outputs + c, 2 * (r * line + c), [&](const auto& visit) INLINED {
                    visit(0), visit(1), visit(line), visit(line + 1);
                });
            }
            pace(16 * columns.outputs);
        }
        return;
    }
    for (Size r = 0; r < rows.outputs; ++r) {
        const Range down = rows.taps_inside(r);
        for (Size c = 0; c < columns.outputs; ++c) {
            if (c == left_out.begin && (c = left_out.end) == columns.outputs) break;
            const Range across = columns.taps_inside(c);
            const Size corner = rows.input(r, down.begin) * line + columns.input(c, across.begin);
            body(r * columns.outputs + c, corner, [&](const auto& visit) INLINED {
                for (Size i = 0; i < down.size(); ++i) {
                    for (Size j = 0; j < across.size(); ++j) {
                        visit(i * rows.dilation * line + j * columns.dilation);
                    }
                }
            });
            pace(4 * taps);
        }
    }
}

template <class Body>
INLINE void for_windows(const Window window, const Body& body) {
    for_windows(window, {0, 0}, body);
}

// Keeps the first of equal maxima, or a NaN if there is one.
template <class T, class Value, class Choice>
struct Maximum {
    Value best = Value{} - std::numeric_limits<T>::infinity();
    Choice chosen{};

    INLINE void consider(Value value, Size offset) {
        const auto better = (value > best) | (value != value);
        best = better ? value : best;
        chosen = better ? Choice{} + Int<T>(offset) : chosen;
    }
};

// Halves a single image a vector of outputs at a time, by parting its even and odd columns.
template <class T>
void halve_plane(const T* x, T* y, Int<T>* choice, const Window& window) {
    const Size line = window.columns.inputs, length = window.columns.outputs;
    for (Size row = 0; row < window.rows.outputs; ++row) {
        for_vectors<T>(length, [&](Size i, auto n) INLINED {
            Maximum<T, Vec<T>, Vec<Int<T>>> maximum;
            unroll<2>([&](auto below) INLINED {
                const Size offset = below * line;
                const auto [even, odd] = load_alternate(x + 2 * (row * line + i) + offset, 2 * n);
                if constexpr (!below) maximum.best = even;
                if constexpr (below) maximum.consider(even, offset);
                maximum.consider(odd, offset + 1);
            });
            store(y + row * length + i, maximum.best, n);
            if (choice) store(choice + row * length + i, maximum.chosen, n);
        });
    }
}

// The way back through halve_plane, for windows that tile the image.
template <class T>
void double_plane(const T* dy, const Int<T>* choice, T* dx, const Window& window) {
    const Size line = window.columns.inputs, length = window.columns.outputs;
    for (Size row = 0; row < window.rows.outputs; ++row, dy += length, choice += length) {
        for_vectors<T>(length, [&](Size i, auto n) INLINED {
            const Vec<T> gradient = load(dy + i, n);
            const Vec<Int<T>> chosen = load(choice + i, n);
            unroll<2>([&](auto below) INLINED {
                const Int<T> offset = Int<T>(below * line);
                const Vec<T> even = chosen == offset ? gradient : Vec<T>{};
                const Vec<T> odd = chosen == offset + 1 ? gradient : Vec<T>{};
                store_alternate(dx + 2 * (row * line + i) + offset, even, odd, 2 * n);
            });
        });
    }
}

// Pools the columns of a single image whose windows have no padding beside them, a vector at a
// time. The windows slide by one column or by two.
template <class T, int stride>
void slide_plane(const T* x, T* y, Int<T>* choice, const Window& window, Range whole) {
    const Axis &rows = window.rows, &columns = window.columns;
    Pacer pace;
    for (Size row = 0; row < rows.outputs; ++row) {
        const Range down = rows.taps_inside(row);
        const T* line = x + rows.input(row, down.begin) * columns.inputs;
        for_vectors<T>(whole.size(), [&](Size done, auto n) INLINED {
            const Size column = whole.begin + done;
            const T* corner = line + columns.input(column, 0);
            Maximum<T, Vec<T>, Vec<Int<T>>> maximum;
            for (Size i = 0; i < down.size(); ++i) {
                for (Size j = 0; j < columns.taps; ++j) {
                    const Size offset = i * rows.dilation * columns.inputs + j * columns.dilation;
                    maximum.consider(stride == 1 ? load(corner + offset, n)
                                                 : load_alternate(corner + offset, 2 * n - 1).first,
                                     offset);
                }
            }
            store(y + row * columns.outputs + column, maximum.best, n);
            if (choice) store(choice + row * columns.outputs + column, maximum.chosen, n);
            pace(4 * down.size() * columns.taps);
        });
    }
}

// `choice` records where each maximum was in its window.
template <class T>
void pool_maximum(const T* x, T* y, Int<T>* choice, Size batch, Size lanes, Size channels,
                  Window window) {
    for_planes<T>(batch, lanes, channels, window, [=]<class P>(P, Size from, Size to) {
        Range whole{0, 0};
        if (P::lanes == 1 && window.columns.stride <= 2) {
            Int<T>* const own = choice ? choice + to : nullptr;
            if (halves(window)) return halve_plane(x + from, y + to, own, window);
            const Axis& columns = window.columns;
            whole = columns.outputs_inside({0, columns.outputs}, 0);
            whole = columns.outputs_inside(whole, columns.taps - 1);
            const auto slide = columns.stride == 1 ? slide_plane<T, 1> : slide_plane<T, 2>;
            slide(x + from, y + to, own, window, whole);
            if (whole.size() == columns.outputs) return;
        }
        for_windows(window, whole, [=](Size output, Size corner, const auto& for_cells) INLINED {
            Maximum<T, typename P::Value, typename P::Choice> maximum;
            for_cells([&](Size offset)
                          INLINED { maximum.consider(P::get(x + from, corner + offset), offset); });
            P::put(y + to, output, maximum.best);
            if (choice) P::put(choice + to, output, maximum.chosen);
        });
    });
}

template <class T>
void pool_maximum_backward(const T* dy, const Int<T>* choice, T* dx, Size batch, Size lanes,
                           Size channels, Window window) {
    // Where every input is in exactly one window, it can be written once and never read.
    const bool tiled = halves(window) && window.inputs() == 4 * window.outputs();
    for_planes<T>(batch, lanes, channels, window, [=]<class P>(P, Size to, Size from) {
        if (tiled && P::lanes == 1) return double_plane(dy + from, choice + from, dx + to, window);
        if (!tiled) fill(dx + to, window.inputs() * lanes);
        for_windows(window, [=](Size output, Size corner, const auto& for_cells) INLINED {
            const auto gradient = P::get(dy + from, output);
            const auto chosen = P::get(choice + from, output);
            if constexpr (P::lanes == 1) {
                dx[to + corner + chosen] += gradient;
            } else {
                for_cells([&](Size offset) INLINED {
                    const Vec<T> share = chosen == Int<T>(offset) ? gradient : Vec<T>{};
                    const Size cell = corner + offset;
                    P::put(dx + to, cell, tiled ? share : P::get(dx + to, cell) + share);
                });
            }
        });
    });
}

// What a window's sum is multiplied by: padding either counts as zeros or does not count.
template <class T, class ForCells>
INLINE T share_of(const Window& window, bool count_padding, const ForCells& for_cells) {
    Size cells = count_padding ? window.taps() : 0;
    if (!count_padding) for_cells([&](Size) INLINED { ++cells; });
    return 1 / T(cells);
}

// The mean of a large window. Short runs are summed in T and their totals in double.
template <class T, class P, class ForCells>
INLINE typename P::Value long_mean(const T* corner, T share, const ForCells& for_cells) {
    constexpr Size run = 256;
    double totals[P::lanes] = {};
    typename P::Value sum{};
    Size count = 0;
    const auto end_run = [&]() INLINED {
        for (Size i = 0; i < P::lanes; ++i) totals[i] += P::lane(sum, i);
        sum = typename P::Value{};
    };
    for_cells([&](Size offset) INLINED {
        sum += P::get(corner, offset);
        if (++count % run == 0) [[unlikely]]
            end_run();
    });
    end_run();
    T means[P::lanes];
    for (Size i = 0; i < P::lanes; ++i) means[i] = T(totals[i] * share);
    return P::get(means, 0);
}

template <class T>
void pool_average(const T* x, T* y, Size batch, Size lanes, Size channels, Window window,
                  Size count_padding) {
    for_planes<T>(batch, lanes, channels, window, [=]<class P>(P, Size from, Size to) {
        if (window.taps() > longest_sum / 4) {
            return for_windows(
                window, [=](Size output, Size corner, const auto& for_cells) INLINED {
                    const T share = share_of<T>(window, count_padding, for_cells);
                    P::put(y + to, output,
                           long_mean<T, P>(x + from + corner * P::lanes, share, for_cells));
                });
        }
        for_windows(window, [=](Size output, Size corner, const auto& for_cells) INLINED {
            typename P::Value sum{};
            for_cells([&](Size offset) INLINED { sum += P::get(x + from, corner + offset); });
            P::put(y + to, output, sum * share_of<T>(window, count_padding, for_cells));
        });
    });
}

template <class T>
void pool_average_backward(const T* dy, T* dx, Size batch, Size lanes, Size channels, Window window,
                           Size count_padding) {
    // An input sums the shares of all the windows that it is in.
    const Size overlap = window.taps() / window.rows.stride / window.columns.stride;
    const Size most = overlap > longest_sum ? longest_sum : window.outputs();
    const Size plane = window.inputs() * lanes;
    for_planes<T>(batch, lanes, channels, window, [=]<class P>(P, Size to, Size from) {
        const auto sum = [=](Range outputs, const Totals<T>& totals) INLINED {
            T* const sums = totals.data;
            fill(sums, plane);
            for_windows(window, [=](Size output, Size corner, const auto& for_cells) INLINED {
                if (output < outputs.begin || output >= outputs.end) return;
                const auto share =
                    P::get(dy + from, output) * share_of<T>(window, count_padding, for_cells);
                for_cells([&](Size offset) INLINED {
                    P::put(sums, corner + offset, P::get(sums, corner + offset) + share);
                });
            });
        };
        sum_in_pieces<T>({0, window.outputs()}, most, {dx + to, 1, plane, plane}, sum);
    });
}

}  // namespace

void define_pooling(OperationTable& table) {
    define<pool_maximum<float>, pool_maximum<double>>(table, "pool_maximum",
                                                      "x y choice? batch lanes channels window");
    define<pool_maximum_backward<float>, pool_maximum_backward<double>>(
        table, "pool_maximum_backward", "dy choice dx batch lanes channels window");
    define<pool_average<float>, pool_average<double>>(
        table, "pool_average", "x y batch lanes channels window count_padding");
    define<pool_average_backward<float>, pool_average_backward<double>>(
        table, "pool_average_backward", "dy dx batch lanes channels window count_padding");
}

}  // namespace grenade::GRENADE_ISA
