// The sizes of tiles and blocks, which are tuned to each processor, in one table.
#pragma once

#include "runtime/common.hpp"

namespace grenade::GRENADE_ISA {

struct Tuning {
    int registers;
    int product_vectors;  // the width of a matrix product's tile; its rows fill the rest
    int window_rows, window_columns;  // a convolution's tile: filters or taps, by pixels
    int dot_rows, dot_columns;        // a tile of dot products
    int sparse_vectors;               // the width of a tile that skips zeros
    int winograd_squares;             // transformed at a time
    Size panel_bytes;                 // of a product's right operand, kept in the L1 cache
    Size block_bytes;                 // of its left operand, kept in the L2 cache
};

constexpr int vector_bytes = GRENADE_VECTOR_BYTES;

// clang-format off
constexpr Tuning tuning =
#if GRENADE_VECTOR_BYTES == 64  // registers  product  window  dot    sparse  winograd  panel     block
                                  {32,        4,       6, 4,   4, 6,  8,      4,        32 << 10, 384 << 10};
#elif defined(__aarch64__)
                                  {32,        4,       5, 4,   4, 5,  16,     8,        16 << 10, 256 << 10};
#else
                                  {16,        2,       4, 3,   3, 4,  13,     6,        16 << 10, 272 << 10};
#endif
// clang-format on

// A convolution works on this many output pixels at a time, so that their inputs stay in cache.
constexpr Size patch_pixels = 4096 / vector_bytes, least_patch_pixels = 24;

// Unfolding a vector of inputs takes as long as this many filters spend on it.
constexpr Size filters_per_unfolding = 6;

// A chain's registers share this much of the L1 cache, and none is longer than the second size.
constexpr Size chain_bytes = 24 << 10, chain_register_bytes = 4 << 10;

// A reduction takes this many elements of a run, or this many rows, before it starts a new total.
constexpr Size reduced_run = 2048, reduced_rows = 128;

// Stacked products are interleaved only if one's a, b and c have at most this many elements.
constexpr Size most_interleaved_elements = 256;

}  // namespace grenade::GRENADE_ISA
