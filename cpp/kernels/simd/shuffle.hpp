// Moving data between lanes: transposes and horizontal sums, from one butterfly step.
#pragma once

#include "kernels/simd/vector.hpp"

namespace grenade::GRENADE_ISA {

// Lane i gets x[from[i]], modulo the width. Only vectors of 32 bytes and more do this quickly.
template <class V>
INLINE V permuted(V x, Vec<Int<Scalar<V>>> from) {
#if defined(__clang__)
    constexpr int lanes = width<Scalar<V>>;
    V result;
    for (int i = 0; i < lanes; ++i) result[i] = x[from[i] & (lanes - 1)];
    return result;
#else
    return __builtin_shuffle(x, from);
#endif
}

// The given lanes of a and b, counted as if they lay end to end.
template <int... lanes, class V>
INLINE V shuffle(V a, V b) {
#if __has_builtin(__builtin_shufflevector)
    return __builtin_shufflevector(a, b, lanes...);
#else  // GCC 11
    return __builtin_shuffle(a, b, Vec<Int<Scalar<V>>>{lanes...});
#endif
}

// With each vector cut into blocks of `block` lanes: the even (or odd) blocks of a and b in turn.
template <int block, bool odd, class V>
INLINE V interleave(V a, V b) {
    constexpr int lanes = width<Scalar<V>>;
    return [&]<int... i>(std::integer_sequence<int, i...>) INLINED {
        return shuffle<((i & block ? lanes + i - block : i) + (odd ? block : 0))...>(a, b);
    }(std::make_integer_sequence<int, lanes>{});
}

// In each group of four lanes: the first (or last) two of a and of b, alternately.
template <bool last, class V>
INLINE V zip(V a, V b) {
    constexpr int lanes = width<Scalar<V>>;
    return [&]<int... i>(std::integer_sequence<int, i...>) INLINED {
        return shuffle<(i % 2 * lanes + i / 4 * 4 + i % 4 / 2 + 2 * last)...>(a, b);
    }(std::make_integer_sequence<int, lanes>{});
}

// With fewer vectors than lanes, each square of `count` lanes is transposed where it lies.
template <class V, int block = width<Scalar<V>> / 2, int count = width<Scalar<V>>>
INLINE void transpose_square(V* rows) {
    // Within 16 bytes, a zip is one instruction where the butterfly's last step is several.
    constexpr bool zips = block * sizeof(Scalar<V>) < 16 && sizeof(Scalar<V>) == 4 && count >= 4;
    unroll<count>([&](auto i) INLINED {
        if constexpr (!(i & block)) {
            const V a = rows[i], b = rows[i + block];
            if constexpr (zips) {
                rows[i] = zip<false>(a, b), rows[i + block] = zip<true>(a, b);
            } else {
                rows[i] = interleave<block, false>(a, b);
                rows[i + block] = interleave<block, true>(a, b);
            }
        }
    });
    if constexpr (block > 1) transpose_square<V, block / 2, count>(rows);
}

// The first `count` elements at each of two places, as the halves of a vector. This spares a
// transpose its first round of shuffles.
template <class T, class Count>
INLINE Vec<T> load_halves(const T* low, const T* high, Count count) {
    [[maybe_unused]] constexpr bool is_full = !std::is_same_v<Count, Size>;
    [[maybe_unused]] const auto floats = [](const T* data) {
        return reinterpret_cast<const float*>(data);
    };
#if GRENADE_AVX512
    const auto half = [&](const T* data) INLINED {
        if constexpr (is_full) return _mm256_loadu_ps(floats(data));
        return _mm256_maskz_loadu_ps((1u << count * sizeof(T) / 4) - 1, floats(data));
    };
    return bits_as<Vec<T>>(_mm512_insertf32x8(_mm512_castps256_ps512(half(low)), half(high), 1));
#else
#if GRENADE_VECTOR_BYTES == 32
    if constexpr (is_full) return bits_as<Vec<T>>(_mm256_loadu2_m128(floats(high), floats(low)));
#endif
    return interleave<width<T> / 2, false>(load(low, Size{count}), load(high, Size{count}));
#endif
}

// Lane i of the result is the sum of vectors[i], for each i below `count`. Every sum is taken in
// the same order, whatever its lane. Overwrites `vectors`.
template <int count, class V, int block = width<Scalar<V>> / 2>
INLINE V sum_each(V* vectors) {
    constexpr int remaining = std::min(count, block);
    unroll<remaining>([&](auto i) INLINED {
        const V a = vectors[i], b = vectors[i + block < count ? i + block : i];
        vectors[i] = interleave<block, false>(a, b) + interleave<block, true>(a, b);
    });
    if constexpr (block > 1) return sum_each<remaining, V, block / 2>(vectors);
    return vectors[0];
}

template <class V>
INLINE Scalar<V> sum_lanes(V vector) {
    return sum_each<1>(&vector)[0];
}

template <class V, int block = width<Scalar<V>> / 2>
INLINE Scalar<V> largest_lane(V vector) {
    vector = at_least(vector, interleave<block, true>(vector, vector));
    if constexpr (block > 1) return largest_lane<V, block / 2>(vector);
    return vector[0];
}

// The elements at even places and those at odd places, among `count`, at most two vectors' worth.
template <class T>
INLINE std::pair<Vec<T>, Vec<T>> load_alternate(const T* source, Size count) {
    const Vec<T> a = count >= width<T> ? load(source) : load(source, count);
    const Vec<T> b = count > width<T> ? load(source + width<T>, count - width<T>) : Vec<T>{};
    return [&]<int... i>(std::integer_sequence<int, i...>) INLINED {
        return std::pair{shuffle<(2 * i)...>(a, b), shuffle<(2 * i + 1)...>(a, b)};
    }(std::make_integer_sequence<int, width<T>>{});
}

template <class T>
INLINE void store_alternate(T* target, Vec<T> even, Vec<T> odd, Size count) {
    constexpr int lanes = width<T>;
    [&]<int... i>(std::integer_sequence<int, i...>) INLINED {
        store(target, shuffle<(i % 2 * lanes + i / 2)...>(even, odd), std::min<Size>(count, lanes));
        if (count <= lanes) return;
        store(target + lanes, shuffle<(i % 2 * lanes + (lanes + i) / 2)...>(even, odd),
              count - lanes);
    }(std::make_integer_sequence<int, lanes>{});
}

// Bit i of the result says whether lane i is other than zero. NaN is.
template <class V>
INLINE unsigned nonzero_lanes(V x) {
    [[maybe_unused]] constexpr bool single = sizeof(Scalar<V>) == 4;
#if GRENADE_AVX512
    if constexpr (single) return _mm512_cmpneq_ps_mask(x, V{});
    if constexpr (!single) return _mm512_cmpneq_pd_mask(x, V{});
#elif GRENADE_VECTOR_BYTES == 32
    if constexpr (single) return _mm256_movemask_ps(bits_as<V>(x != 0));
    if constexpr (!single) return _mm256_movemask_pd(bits_as<V>(x != 0));
#else
    return unsigned(sum_lanes((x != 0) & (1 << lane_numbers<Scalar<V>>())));
#endif
}

// target[j * target_stride + i] = source[i * source_stride + j], for i < rows and j < columns.
// Each row of the target is filled with zeros up to `padded_rows`.
template <class T>
void transpose(const T* source, Size source_stride, T* target, Size target_stride, Size rows,
               Size columns, Size padded_rows);

}  // namespace grenade::GRENADE_ISA
