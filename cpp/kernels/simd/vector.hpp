// Vectors as wide as the instruction set allows, on the compilers' own vector extensions.
// Arithmetic, comparisons and ?: work lane by lane. Intrinsics appear only where those fall short.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "kernels/simd/tuning.hpp"
#include "runtime/interrupt.hpp"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

// CXXFLAGS may allow AVX-512 in the narrower builds, and the emulated one is wide without it.
#if GRENADE_VECTOR_BYTES == 64 && defined(__AVX512F__)
#define GRENADE_AVX512 1
#else
#define GRENADE_AVX512 0
#endif

// Tiles live in registers only if everything that touches them is inlined.
#define INLINE inline __attribute__((always_inline))
#define INLINED __attribute__((always_inline))

namespace grenade::GRENADE_ISA {

template <class T, int bytes>
struct VectorOf {
    typedef T Type __attribute__((vector_size(bytes)));
};
template <class T>
using Vec = typename VectorOf<T, vector_bytes>::Type;
template <class V>
using Scalar = std::remove_cvref_t<decltype(std::declval<V>()[0])>;
// The integer as wide as T.
template <class T>
using Int = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;

template <class T>
constexpr Size width = vector_bytes / sizeof(T);

// Calls body(i) with each i below n as a compile-time constant.
template <int n, class Body>
INLINE void unroll(const Body& body) {
    [&]<int... i>(std::integer_sequence<int, i...>) INLINED {
        (body(std::integral_constant<int, i>{}), ...);
    }(std::make_integer_sequence<int, n>{});
}

// Calls body(n) with the run-time n, from 1 to `most`, as a compile-time constant.
template <int most, class Body>
INLINE void with_constant(Size n, const Body& body) {
    if constexpr (most > 1) {
        if (n < most) return with_constant<most - 1>(n, body);
    }
    body(std::integral_constant<int, most>{});
}

template <class To, class From>
INLINE To bits_as(From from) {
    return __builtin_bit_cast(To, from);
}

template <class T>
INLINE Vec<T> splat(T value) {
    return value - Vec<T>{};  // subtracting keeps the sign of a zero
}

// 0, 1, 2, ...
template <class T>
INLINE Vec<Int<T>> lane_numbers() {
    return []<int... i>(std::integer_sequence<int, i...>)
               INLINED { return Vec<Int<T>>{i...}; }(std::make_integer_sequence<int, width<T>>{});
}

template <class T>
INLINE Vec<Int<T>> first_lanes(Size count) {
    return lane_numbers<T>() < Int<T>(count);
}

// A count that is known at compile time to be a whole vector.
template <class T>
using Whole = std::integral_constant<Size, width<T>>;

template <class T>
INLINE Vec<T> load(const T* source, Whole<T> = {}) {
    Vec<T> vector;
    std::memcpy(&vector, source, sizeof vector);
    return vector;
}

template <class T>
INLINE void store(T* target, Vec<T> vector, Whole<T> = {}) {
    typedef T Unaligned __attribute__((vector_size(vector_bytes), aligned(alignof(T))));
    *reinterpret_cast<Unaligned*>(target) = vector;  // unlike memcpy, this can alias only a T
}

// Copies up to a vector of elements in pieces of fixed size, so that no library call is made.
template <class T, Size piece = width<T>>
INLINE void copy_few(const T* source, T* target, Size count) {
    if (count & piece) std::memcpy(target, source, piece * sizeof(T));
    if constexpr (piece > 1) {
        copy_few<T, piece / 2>(source + (count & piece), target + (count & piece), count);
    }
}

// The first `count` elements, then zeros. Memory beyond them is not touched.
template <class T>
INLINE Vec<T> load(const T* source, Size count) {
#if GRENADE_AVX512
    const unsigned mask = (1u << count) - 1;
    if constexpr (sizeof(T) == 4) return bits_as<Vec<T>>(_mm512_maskz_loadu_ps(mask, source));
    if constexpr (sizeof(T) == 8) return bits_as<Vec<T>>(_mm512_maskz_loadu_pd(mask, source));
#elif GRENADE_VECTOR_BYTES == 32 && !defined(GRENADE_SANITIZE)
    const auto mask = bits_as<__m256i>(first_lanes<T>(count));
    return bits_as<Vec<T>>(_mm256_maskload_ps(reinterpret_cast<const float*>(source), mask));
#else
    T lanes[width<T>] = {};
    copy_few(source, lanes, count);
    return load(lanes);
#endif
}

template <class T>
INLINE void store(T* target, Vec<T> vector, Size count) {
#if GRENADE_AVX512
    const unsigned mask = (1u << count) - 1;
    if constexpr (sizeof(T) == 4) _mm512_mask_storeu_ps(target, mask, bits_as<__m512>(vector));
    if constexpr (sizeof(T) == 8) _mm512_mask_storeu_pd(target, mask, bits_as<__m512d>(vector));
#elif GRENADE_VECTOR_BYTES == 32
    // AVX2's masked store is microcoded on AMD processors, and slower than storing by halves.
    if (count == width<T>) return store(target, vector);
    char* place = reinterpret_cast<char*>(target);
    const Size bytes = count * sizeof(T);
    __m128i rest = _mm256_castsi256_si128(bits_as<__m256i>(vector));
    if (bytes & 16) {
        std::memcpy(place, &rest, 16);
        rest = _mm256_extracti128_si256(bits_as<__m256i>(vector), 1), place += 16;
    }
    if (bytes & 8) {
        _mm_storeu_si64(place, rest);
        rest = _mm_unpackhi_epi64(rest, rest), place += 8;
    }
    if (bytes & 4) _mm_storeu_si32(place, rest);
#else
    T lanes[width<T>];
    store(lanes, vector);
    copy_few(lanes, target, count);
#endif
}

// Calls body(i, n) for each vector of [0, count): n is Whole, except for a last partial one.
// The tail thus runs the same formula as the rest, and no result depends on its position.
template <class T, class Body>
INLINE void for_vectors(Size count, const Body& body) {
    Size i = 0;
    for (; i + width<T> <= count; i += width<T>) body(i, Whole<T>{});
    if (i < count) body(i, count - i);
}

// The length of a row that could keep Ctrl-C waiting, or lose digits in a sum. It is a type of its
// own, so that the loops over short rows need not test for that.
struct Long {
    Size count;
    operator Size() const { return count; }
};

// Calls use(count), as a Long if it is one.
template <class Use>
INLINE void with_length(Size count, const Use& use) {
    count > 2048 ? use(Long{count}) : use(count);
}

template <class T, class Body>
INLINE void for_vectors(Long count, const Body& body) {
    constexpr Size run = 1 << 16;
    for (Size first = 0; first < count; first += run) {
        if (first > 0) poll_interrupt(run);
        for_vectors<T>(std::min(run, count - first),
                       [&](Size i, auto n) INLINED { body(first + i, n); });
    }
}

// `vector` in the first `count` lanes and `other` in the rest.
template <class V, class Count>
INLINE V keep_first(Count count, V vector, V other = V{}) {
    if constexpr (std::is_same_v<Count, Whole<Scalar<V>>>) {
        return vector;
    } else {
        return first_lanes<Scalar<V>>(count) ? vector : other;
    }
}

template <class T>
INLINE void copy(const T* source, T* target, Size count) {
    for_vectors<T>(count,
                   [&](Size i, auto n) INLINED { store(target + i, load(source + i, n), n); });
}

template <class T>
INLINE void fill(T* target, Size count, T value = 0) {
    for_vectors<T>(count, [&](Size i, auto n) INLINED { store(target + i, splat(value), n); });
}

template <class T>
INLINE void add_to(const T* source, T* target, Size count) {
    for_vectors<T>(count, [&](Size i, auto n) INLINED {
        store(target + i, load(target + i, n) + load(source + i, n), n);
    });
}

#if GRENADE_AVX512 || GRENADE_VECTOR_BYTES == 32 || defined(__aarch64__)
constexpr bool is_fma_fused = true;
#else
constexpr bool is_fma_fused = false;
#endif

// a * b + c. The compiler is never left to fuse on its own, as it could round the same formula
// differently in two places.
template <class V>
INLINE V fma(V a, V b, V c) {
    [[maybe_unused]] constexpr bool single = sizeof(Scalar<V>) == 4;
#if GRENADE_AVX512
    if constexpr (single) return _mm512_fmadd_ps(a, b, c);
    if constexpr (!single) return _mm512_fmadd_pd(a, b, c);
#elif GRENADE_VECTOR_BYTES == 32
    if constexpr (single) return _mm256_fmadd_ps(a, b, c);
    if constexpr (!single) return _mm256_fmadd_pd(a, b, c);
#elif defined(__aarch64__)
    if constexpr (single) return vfmaq_f32(c, a, b);
    if constexpr (!single) return vfmaq_f64(c, a, b);
#else
    return a * b + c;
#endif
}

// Applies a scalar function to each lane. The compiler vectorizes the simple ones.
template <class V, class Function>
INLINE V each_lane(V vector, const Function& function) {
    V result{};
    for (int i = 0; i < width<Scalar<V>>; ++i) result[i] = function(vector[i]);
    return result;
}

template <class V>
INLINE V sqrt(V x) {
    [[maybe_unused]] constexpr bool single = sizeof(Scalar<V>) == 4;
#if GRENADE_AVX512
    if constexpr (single) return _mm512_maskz_sqrt_ps(0xffff, x);
    if constexpr (!single) return _mm512_maskz_sqrt_pd(0xff, x);
#elif GRENADE_VECTOR_BYTES == 32
    if constexpr (single) return _mm256_sqrt_ps(x);
    if constexpr (!single) return _mm256_sqrt_pd(x);
#else
    return each_lane(x, [](Scalar<V> lane) INLINED { return std::sqrt(lane); });
#endif
}

// A NaN in `x` survives these. Given a constant bound, GCC would compare and blend.
template <class V>
INLINE V at_least(V x, V bound) {
    [[maybe_unused]] constexpr bool single = std::is_same_v<Scalar<V>, float>;
#if GRENADE_AVX512
    if constexpr (single) return _mm512_maskz_max_ps(0xffff, bound, x);
#elif GRENADE_VECTOR_BYTES == 32
    if constexpr (single) return _mm256_max_ps(bound, x);
#endif
    return bound > x ? bound : x;
}
template <class V>
INLINE V at_most(V x, V bound) {
    [[maybe_unused]] constexpr bool single = std::is_same_v<Scalar<V>, float>;
#if GRENADE_AVX512
    if constexpr (single) return _mm512_maskz_min_ps(0xffff, bound, x);
#elif GRENADE_VECTOR_BYTES == 32
    if constexpr (single) return _mm256_min_ps(bound, x);
#endif
    return bound < x ? bound : x;
}
template <class V>
INLINE V clamp(V x, Scalar<V> low, Scalar<V> high) {
    return at_most(at_least(x, splat(low)), splat(high));
}

template <class V>
INLINE auto sign_bit(V x) {
    using Bits = Vec<Int<Scalar<V>>>;
    return bits_as<Bits>(x) & std::numeric_limits<Int<Scalar<V>>>::min();
}
template <class V, class Bits>
INLINE V flip_bits(V x, Bits bits) {
    return bits_as<V>(bits_as<Bits>(x) ^ bits);
}
template <class V>
INLINE V abs(V x) {
    return flip_bits(x, sign_bit(x));
}
// -1, 0 or 1; NaN for NaN.
template <class V>
INLINE V sign(V x) {
    const V one = splat(Scalar<V>(1));
    return x > 0 ? one : x < 0 ? -one : x;
}

}  // namespace grenade::GRENADE_ISA
