#include "kernels/chain/transfer.hpp"

#include "kernels/simd/shuffle.hpp"

namespace grenade::GRENADE_ISA::chain {
namespace {

struct Axis {
    Size size, from, to;  // the last two are strides
};

// The axes of a box, at least two of them, between an array and a register.
class Route {
  public:
    INLINE Route(const Box& box, const Size* strides, bool to_register)
        : rank_(std::max<Size>(box.rank - box.axis, 2)) {
        axes_[0] = {1, 0, 0};
        Size dense = 1;
        for (Size axis = box.rank - 1, i = rank_ - 1; axis >= box.axis; --axis, --i) {
            const Size size = axis == box.axis ? box.rows : box.sizes[axis];
            axes_[i] =
                to_register ? Axis{size, strides[axis], dense} : Axis{size, dense, strides[axis]};
            dense *= size;
        }
    }

    const Axis& last() const { return axes_[rank_ - 1]; }
    // Whether a loop over the last two axes is long enough to repay its start.
    bool has_large_planes() const {
        return rank_ == 2 || axes_[rank_ - 2].size * last().size >= 16;
    }

    void put_longest_last() {
        for (Size i = 0; i + 1 < rank_; ++i) {
            if (axes_[i].size > axes_[i + 1].size) std::swap(axes_[i], axes_[i + 1]);
        }
    }

    // Calls move(source, target, rows, columns) on each plane of the last two axes, in order.
    template <class From, class To, class Move>
    INLINE void for_planes(const From* source, To* target, const Move& move) const {
        const Axis rows = axes_[rank_ - 2], columns = last();
        Size planes = 1;
        for (Size i = 0; i < rank_ - 2; ++i) planes *= axes_[i].size;
        for (Size plane = 0; plane < planes; ++plane) {
            Size from = 0, to = 0, rest = plane;
            for (Size i = rank_ - 3; i > 0; rest /= axes_[i--].size) {
                from += rest % axes_[i].size * axes_[i].from,
                    to += rest % axes_[i].size * axes_[i].to;
            }
            move(source + from + rest * axes_[0].from, target + to + rest * axes_[0].to, rows,
                 columns);
        }
    }

  private:
    Size rank_;
    Axis axes_[most_axes];
};

// `convert` for a run, a few elements at a time.
template <class From, class To>
INLINE void convert_run(const From* from, To* to, Size count) {
    constexpr Size lanes = width<Size>;
    using Source = typename VectorOf<From, lanes * sizeof(From)>::Type;
    using Target = typename VectorOf<To, lanes * sizeof(To)>::Type;
    using Short = VectorOf<std::int32_t, lanes * sizeof(std::int32_t)>::Type;
    const auto is_within = [](Source x, double bound) INLINED {
        const auto all = [](auto mask)
                             INLINED { return !nonzero_lanes(mask ? Vec<double>{} : splat(1.0)); };
        if constexpr (std::is_integral_v<From>) {
            return all((x < Size(bound)) & (x > -Size(bound)));
        } else {
            return all(abs(__builtin_convertvector(x, Vec<double>)) < bound);
        }
    };
    Size i = 0;
    for (; i + lanes <= count; i += lanes) {
        Source x;
        std::memcpy(&x, from + i, sizeof x);
        Target y;
        if constexpr (std::is_integral_v<To> == std::is_integral_v<From>) {
            y = __builtin_convertvector(x, Target);
        } else if (is_within(x, 0x1p31)) {  // before AVX-512, only these convert as vectors
            y = __builtin_convertvector(__builtin_convertvector(x, Short), Target);
        } else if (std::is_integral_v<From> || is_within(x, 0x1p63)) {
            y = __builtin_convertvector(x, Target);
        } else {
            break;
        }
        std::memcpy(to + i, &y, sizeof y);
    }
    for (; i < count; ++i) to[i] = convert<To>(from[i]);
}

template <class From, class To>
[[gnu::noinline]] void move_elements(const From* source, To* target, Route& route) {
    route.put_longest_last();
    route.for_planes(source, target, [](const From* x, To* y, Axis rows, Axis columns) INLINED {
        for (Size row = 0; row < rows.size; ++row) {
            const From* from = x + row * rows.from;
            To* to = y + row * rows.to;
            if (columns.from == 1 && columns.to == 1) {
                convert_run(from, to, columns.size);
                continue;
            }
#pragma GCC unroll 4
            for (Size i = 0; i < columns.size; ++i) {
                to[i * columns.to] = convert<To>(from[i * columns.from]);
            }
        }
    });
}

// Rows are written in whole vectors, however short they are: each covers the last one's excess.
template <class T, class Read>
INLINE void gather_rows(const T* source, T* target, const Route& route, const Read& read) {
    route.for_planes(source, target, [&](const T* x, T* y, Axis rows, Axis columns) INLINED {
        if (columns.size < width<T>) {
#pragma GCC unroll 4
            for (Size row = 0; row < rows.size; ++row) {
                store(y + row * rows.to, read(x + row * rows.from, 0, columns.size));
            }
            return;
        }
        for (Size row = 0; row < rows.size; ++row) {
            for_vectors<T>(columns.size, [&](Size i, auto n) INLINED {
                store(y + row * rows.to + i, read(x + row * rows.from, i, n));
            });
        }
    });
}

template <class From, class T>
INLINE void gather_from(const From* source, T* block, Route& route) {
    if constexpr (std::is_same_v<From, T>) {
        if (route.last().from == 0 && route.has_large_planes()) {
            return gather_rows(source, block, route,
                               [](const T* row, Size, auto) INLINED { return repeat(*row); });
        }
        if (route.last().from == 1 && route.has_large_planes()) {
            return gather_rows(source, block, route, [](const T* row, Size i, auto n) INLINED {
                return load(row + i, n);
            });
        }
    }
    move_elements(source, block, route);
}

template <class T, class To>
INLINE void scatter_to(const T* block, To* target, Route& route) {
    if constexpr (std::is_same_v<T, To>) {
        if (route.last().to == 1 && route.last().size >= 4) {
            return route.for_planes(
                block, target, [](const T* x, T* y, Axis rows, Axis columns) INLINED {
                    for (Size row = 0; row < rows.size; ++row) {
                        copy(x + row * rows.from, y + row * rows.to, columns.size);
                    }
                });
        }
        if (route.last().to == 1 && route.last().size > 1 && route.has_large_planes()) {
            return with_constant<3>(route.last().size, [&](auto length) INLINED {
                route.for_planes(block, target, [=](const T* x, T* y, Axis rows, Axis) INLINED {
#pragma GCC unroll 4
                    for (Size row = 0; row < rows.size; ++row) {
                        std::memcpy(y + row * rows.to, x + row * rows.from, length * sizeof(T));
                    }
                });
            });
        }
    }
    move_elements(block, target, route);
}

}  // namespace

template <class T>
void gather(const Array& array, Size offset, const Box& box, T* block) {
    Route route(box, array.strides(), true);
    with_type(array.type, [&]<class From>(From) {
        gather_from(static_cast<const From*>(array.address) + offset, block, route);
    });
}

template <class T>
void scatter(const T* block, const Array& array, Size offset, const Box& box) {
    Route route(box, array.strides(), false);
    with_type(array.type, [&]<class To>(To) {
        scatter_to(block, static_cast<To*>(array.address) + offset, route);
    });
}

template void gather(const Array&, Size, const Box&, float*);
template void gather(const Array&, Size, const Box&, double*);
template void gather(const Array&, Size, const Box&, Size*);
template void scatter(const float*, const Array&, Size, const Box&);
template void scatter(const double*, const Array&, Size, const Box&);
template void scatter(const Size*, const Array&, Size, const Box&);

}  // namespace grenade::GRENADE_ISA::chain
