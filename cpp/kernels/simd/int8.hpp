// Dot products of 8-bit integers: each 32-bit lane multiplies four pairs and adds them to its sum.
// Every method is exact for values from -127 to 127, so all give the same bits.
#pragma once

#include "kernels/simd/vector.hpp"
#include "runtime/system.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace grenade::GRENADE_ISA {

// Unsigned, since sums may wrap on the way to one that fits.
using Quads = Vec<std::uint32_t>;

INLINE void store_lowest_bytes(std::uint8_t* target, Quads x) {
#if GRENADE_AVX512
    const __m128i bytes = _mm512_maskz_cvtepi32_epi8(0xffff, bits_as<__m512i>(x));
#elif GRENADE_VECTOR_BYTES == 32
    const auto both = _mm256_shuffle_epi8(bits_as<__m256i>(x), _mm256_set1_epi32(0x0c080400));
    const __m128i bytes =
        _mm_unpacklo_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1));
#else
    const auto bytes = __builtin_convertvector(x, VectorOf<std::uint8_t, width<float> >::Type);
#endif
    std::memcpy(target, &bytes, width<float>);
}

// With no special instruction. A method takes inputs with its `offset` added to each.
struct Widening {
    static constexpr int offset = 0;
    static constexpr int spare_registers = 4;

    static INLINE Quads add(Quads sums, Quads inputs, Quads weights) {
#if GRENADE_AVX512
        // The instruction takes one side unsigned, and saturates at 16 bits. Two products of
        // magnitudes fit, so the weights' signs move to the inputs.
        const auto x = bits_as<__m512i>(inputs), w = bits_as<__m512i>(weights);
        const auto signed_x = _mm512_mask_sub_epi8(x, _mm512_movepi8_mask(w), __m512i{}, x);
        const auto pairs = _mm512_maddubs_epi16(_mm512_abs_epi8(w), signed_x);
        return sums + bits_as<Quads>(_mm512_madd_epi16(pairs, _mm512_set1_epi16(1)));
#elif GRENADE_VECTOR_BYTES == 32
        const auto x = bits_as<__m256i>(inputs), w = bits_as<__m256i>(weights);
        const auto pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(w), _mm256_sign_epi8(x, w));
        return sums + bits_as<Quads>(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
#else
        using Halves = Vec<std::int16_t>;
        using Lanes = Vec<std::int32_t>;
        const auto even = [](Quads x) { return bits_as<Halves>(x << 8) >> 8; };
        const auto odd = [](Quads x) { return bits_as<Halves>(x) >> 8; };
        const Halves pairs = even(inputs) * even(weights) + odd(inputs) * odd(weights);
        const auto low = bits_as<Lanes>(bits_as<Quads>(pairs) << 16) >> 16;
        return sums + bits_as<Quads>(low + (bits_as<Lanes>(pairs) >> 16));
#endif
    }
};

// VNNI, or NEON's dot product. In assembly, so that the rest of a build does not come to need them.
#if GRENADE_AVX512 || GRENADE_VECTOR_BYTES == 32
struct Dotting {
    static constexpr int offset = 128;
    static constexpr int spare_registers = 1;

    static bool is_available() {
        static const bool found = [] {
            unsigned eax, ebx, ecx, edx;  // older compilers' builtin does not know AVX-VNNI
            if (!__get_cpuid_count(7, GRENADE_AVX512 ? 0 : 1, &eax, &ebx, &ecx, &edx)) return false;
            return (GRENADE_AVX512 ? ecx >> 11 & 1 : eax >> 4 & 1) != 0;
        }();
        return found;
    }

    static INLINE Quads add(Quads sums, Quads inputs, Quads weights) {
#if GRENADE_AVX512
        asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(inputs), "v"(weights));
#else
        asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(inputs), "x"(weights));
#endif
        return sums;
    }
};
#elif defined(__aarch64__)
// Assemblers differ on how to allow `sdot` in one place, so it is encoded from registers' numbers.
asm(".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
    ".equ .Lv\\n, \\n\n"
    ".endr");

struct Dotting {
    static constexpr int offset = 0;
    static constexpr int spare_registers = 1;

    static bool is_available() { return has_neon_dot_product(); }

    static INLINE Quads add(Quads sums, Quads inputs, Quads weights) {
        asm(".inst 0x4e809400 | .L%0 | (.L%1 << 5) | (.L%2 << 16)"
            : "+w"(sums)
            : "w"(inputs), "w"(weights));
        return sums;
    }
};
#else
struct Dotting : Widening {
    static bool is_available() { return false; }
};
#endif

}  // namespace grenade::GRENADE_ISA
