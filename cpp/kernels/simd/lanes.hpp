// Short rows, turned so that each has a lane: work along them then needs no step across lanes.
#pragma once

#include "kernels/simd/shuffle.hpp"

namespace grenade::GRENADE_ISA {

// Rows of up to this many elements are turned by a few shuffles.
constexpr int tiny_row_length = 4;

// Vector `number` of the transpose of a matrix, whose rows of `columns` lie end to end in `count`
// vectors.
template <int count, int columns, int number, class V>
INLINE V of_transpose(const V* vectors) {
    constexpr int lanes = width<Scalar<V>>, rows = count * lanes / columns;
    V result = vectors[0];
    unroll<count>([&](auto source) INLINED {
        result = [&]<int... i>(std::integer_sequence<int, i...>) INLINED {
            constexpr int first = number * lanes, own = decltype(source)::value;
            constexpr int from[] = {((first + i) % rows * columns + (first + i) / rows)...};
            return shuffle<(from[i] / lanes == own ? lanes + from[i] % lanes : i)...>(result,
                                                                                      vectors[own]);
        }(std::make_integer_sequence<int, lanes>{});
    });
    return result;
}

// A transpose only moves bits, so integers go as floats.
template <class T>
using FloatLike = std::conditional_t<sizeof(T) == 4, float, double>;

// Vector i of `turned` gets element i of each of `rows` rows, and zeros in any other lanes.
template <class T>
INLINE void into_lanes(const T* x, Size rows, Size length, T* turned) {
    if (length > tiny_row_length) {
        return transpose(reinterpret_cast<const FloatLike<T>*>(x), length,
                         reinterpret_cast<FloatLike<T>*>(turned), width<T>, rows, length, width<T>);
    }
    with_constant<tiny_row_length>(length, [&](auto constant) INLINED {
        constexpr int count = constant;
        Vec<T> vectors[count];
        unroll<count>([&](auto j) INLINED {
            const Size rest = std::clamp<Size>(rows * length - j * width<T>, 0, width<T>);
            vectors[j] = rows == width<T> ? load(x + j * width<T>) : load(x + j * width<T>, rest);
        });
        unroll<count>([&](auto j) INLINED {
            store(turned + j * width<T>,
                  of_transpose<decltype(constant)::value, decltype(constant)::value, j>(vectors));
        });
    });
}

template <class T>
INLINE void out_of_lanes(const T* turned, Size rows, Size length, T* y) {
    if (length > tiny_row_length) {
        return transpose(reinterpret_cast<const FloatLike<T>*>(turned), width<T>,
                         reinterpret_cast<FloatLike<T>*>(y), length, length, rows, length);
    }
    with_constant<tiny_row_length>(length, [&](auto constant) INLINED {
        constexpr int count = constant;
        Vec<T> vectors[count];
        unroll<count>([&](auto j) INLINED { vectors[j] = load(turned + j * width<T>); });
        unroll<count>([&](auto j) INLINED {
            const Size rest = std::clamp<Size>(rows * length - j * width<T>, 0, width<T>);
            const Vec<T> own = of_transpose<decltype(constant)::value, width<T>, j>(vectors);
            rows == width<T> ? store(y + j * width<T>, own) : store(y + j * width<T>, own, rest);
        });
    });
}

}  // namespace grenade::GRENADE_ISA
