// precision="fast": two bfloat16 values share each float32 lane, and one instruction multiplies
// both pairs and adds them to a float32 sum. Only AVX-512 with its BF16 extension has it.
#pragma once

#include "kernels/simd/vector.hpp"

namespace grenade::GRENADE_ISA {

constexpr bool bfloat16_built = vector_bytes == 64;

// Whether it is worth using. Intel's Xeons have the instruction too, but multiply float32 about
// twice as fast without it: see libxsmm/tpp-mlir, pull request 1025.
inline bool has_bfloat16() {
#if GRENADE_AVX512
    return __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
#else
    return bfloat16_built;
#endif
}

using PairBits = Vec<std::uint32_t>;

// Rounds both to the nearest bfloat16, ties to even, and packs them lane by lane.
INLINE Vec<float> pair_up(Vec<float> low, Vec<float> high) {
    const auto rounded = [](Vec<float> x) INLINED {
        const auto bits = bits_as<PairBits>(x);
        return x != x ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1);
    };
    return bits_as<Vec<float>>(rounded(low) >> 16 | (rounded(high) & 0xffff0000));
}

INLINE Vec<float> multiply_add_pairs(Vec<float> a, Vec<float> b, Vec<float> sum) {
#if GRENADE_AVX512
    // In assembly, so that the rest of this build does not come to need the extension.
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else  // what the instruction computes, for the emulated build
    const auto low = [](Vec<float> x) { return bits_as<Vec<float>>(bits_as<PairBits>(x) << 16); };
    const auto high = [](Vec<float> x) {
        return bits_as<Vec<float>>(bits_as<PairBits>(x) & 0xffff0000);
    };
    return sum + high(a) * high(b) + low(a) * low(b);
#endif
}

}  // namespace grenade::GRENADE_ISA
