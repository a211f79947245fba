// Random bits without a generator: a hash of the seed, the step, the layer, the sample and the
// place in the sample.
#pragma once

#include "kernels/simd/vector.hpp"

namespace grenade::GRENADE_ISA {

// SplitMix64's finalizer.
inline std::uint64_t mix(std::uint64_t key, std::uint64_t value) {
    key += (value + 1) * 0x9e3779b97f4a7c15;
    key = (key ^ key >> 30) * 0xbf58476d1ce4e5b9;
    key = (key ^ key >> 27) * 0x94d049bb133111eb;
    return key ^ key >> 31;
}

// MurmurHash3's finalizer, on a counter, with half of the key joined in at each end.
template <class Bits>
INLINE Bits hash(Bits counter, std::uint64_t key) {
    Bits bits = counter * 0x9e3779b1 + std::uint32_t(key);
    bits = (bits ^ bits >> 16) * 0x85ebca6b ^ std::uint32_t(key >> 32);
    bits = (bits ^ bits >> 13) * 0xc2b2ae35;
    return bits ^ bits >> 16;
}

// Mixed with a sample's number, this is the key of that sample's hashes.
inline std::uint64_t layer_key(const Counters& counters, Size layer) {
    return mix(mix(mix(0, counters.seed), counters.steps), layer);
}

}  // namespace grenade::GRENADE_ISA
