// IEEE half precision, as a format to store floats in. Narrowing rounds to the nearest, ties to
// even, and subnormal halves are kept although the kernels flush subnormal floats.
#pragma once

#include "kernels/simd/vector.hpp"

namespace grenade::GRENADE_ISA {

using Half = std::uint16_t;
// As many halves as a vector has floats.
using Halves = VectorOf<Half, vector_bytes / 2>::Type;

namespace float16 {

using Bits = Vec<std::int32_t>;

constexpr std::int32_t dropped_bits = 13, rebias = (127 - 15) << 23;
constexpr std::int32_t infinity = 0x7c00, not_a_number = 0x7e00, least_normal = 0x0400;
constexpr std::int32_t float_infinity = 0x7f800000;

INLINE Vec<float> widen_in_software(Halves halves) {
    const Bits bits = __builtin_convertvector(halves, Bits), magnitude = bits & 0x7fff;
    const Bits shifted = magnitude << dropped_bits;
    const Bits normal = magnitude >= infinity ? shifted | float_infinity : shifted + rebias;
    const Vec<float> subnormal = __builtin_convertvector(magnitude, Vec<float>) * 0x1p-24f;
    const Vec<float> value = magnitude < least_normal ? subnormal : bits_as<Vec<float>>(normal);
    return bits != magnitude ? -value : value;
}

INLINE Halves narrow_in_software(Vec<float> x) {
    const Bits magnitude = bits_as<Bits>(abs(x)), odd = (magnitude >> dropped_bits) & 1;
    const Bits normal = (magnitude - rebias + 0x0fff + odd) >> dropped_bits;
    // Floats just above a half are as far apart as subnormal halves, so this addition rounds.
    const Bits subnormal = bits_as<Bits>(abs(x) + 0.5f) - bits_as<std::int32_t>(0.5f);
    Bits bits = normal < least_normal ? subnormal : at_most(normal, Bits{} + infinity);
    bits = magnitude > float_infinity ? Bits{} + not_a_number : bits;
    return __builtin_convertvector(bits | ((sign_bit(x) >> 16) & 0x8000), Halves);
}

}  // namespace float16

INLINE Vec<float> widen(Halves halves) {
#if GRENADE_AVX512
    return _mm512_maskz_cvtph_ps(0xffff, bits_as<__m256i>(halves));
#elif GRENADE_VECTOR_BYTES == 32
    return _mm256_cvtph_ps(bits_as<__m128i>(halves));
#elif defined(__aarch64__)
    return vcvt_f32_f16(bits_as<float16x4_t>(halves));
#else
    return float16::widen_in_software(halves);
#endif
}

INLINE Halves narrow(Vec<float> x) {
#if GRENADE_AVX512
    return bits_as<Halves>(_mm512_maskz_cvtps_ph(0xffff, x, _MM_FROUND_TO_NEAREST_INT));
#elif GRENADE_VECTOR_BYTES == 32
    return bits_as<Halves>(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__aarch64__)
    return bits_as<Halves>(vcvt_f16_f32(x));
#else
    return float16::narrow_in_software(x);
#endif
}

INLINE Vec<float> load_widened(const Half* source, Size count) {
    Halves halves{};
    std::memcpy(&halves, source, count * sizeof(Half));
    return widen(halves);
}

INLINE void store_narrowed(Half* target, Vec<float> x, Size count) {
    const Halves halves = narrow(x);
    std::memcpy(target, &halves, count * sizeof(Half));
}

}  // namespace grenade::GRENADE_ISA
