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

template <int count, int columns, class T>
INLINE void transpose_tiny(const T* x, T* y) {
    Vec<T> vectors[count];
    unroll<count>([&](auto j) INLINED { vectors[j] = load(x + j * width<T>); });
    unroll<count>(
        [&](auto j) INLINED { store(y + j * width<T>, of_transpose<count, columns, j>(vectors)); });
}

// A transpose only moves bits, so integers go as floats.
template <class T>
using FloatLike = std::conditional_t<sizeof(T) == 4, float, double>;

// Vector i of `turned` gets element i of each of `rows` rows, and zeros in any other lanes.
template <class T>
INLINE void into_lanes(const T* x, Size rows, Size length, T* turned) {
    if (rows == width<T> && length <= tiny_row_length) {
        return with_constant<tiny_row_length>(
            length, [&](auto count) INLINED { transpose_tiny<count, count>(x, turned); });
    }
    transpose(reinterpret_cast<const FloatLike<T>*>(x), length,
              reinterpret_cast<FloatLike<T>*>(turned), width<T>, rows, length, width<T>);
}

template <class T>
INLINE void out_of_lanes(const T* turned, Size rows, Size length, T* y) {
    if (rows == width<T> && length <= tiny_row_length) {
        return with_constant<tiny_row_length>(
            length, [&](auto count) INLINED { transpose_tiny<count, width<T>>(turned, y); });
    }
    transpose(reinterpret_cast<const FloatLike<T>*>(turned), width<T>,
              reinterpret_cast<FloatLike<T>*>(y), length, length, rows, length);
}

}  // namespace grenade::GRENADE_ISA
