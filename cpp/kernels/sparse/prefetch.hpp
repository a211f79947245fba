#pragma once

#include "kernels/simd/vector.hpp"
#include "runtime/memory.hpp"

namespace grenade::GRENADE_ISA {

// A row that is a few entries away is fetched early, since no prefetcher can guess it.
template <class T>
INLINE void prefetch_row(const T* row, Size size) {
    const Size bytes = std::min<Size>(size * sizeof(T), 4 * cache_line);
    for (Size i = 0; i < bytes; i += cache_line) {
        __builtin_prefetch(reinterpret_cast<const char*>(row) + i);
    }
}

}  // namespace grenade::GRENADE_ISA
