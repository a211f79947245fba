// Moves blocks of short or strided rows by shuffling whole vectors. Their pattern repeats every few
// vectors, and is worked out once for all the blocks of a run.
#pragma once

#include <numeric>
#include <span>

#include "kernels/chain/transfer.hpp"
#include "kernels/simd/shuffle.hpp"

namespace grenade::GRENADE_ISA::chain {

template <class T>
class Shuffles {
  public:
    // Whether it is the better way, for `elements` in all.
    bool plan(const Array& array, const Box& box, Size elements, bool to_register) {
        if (vector_bytes < 32 || !(to_register || GRENADE_AVX512)) return false;
        const Size* strides = array.strides();
        const Size last = box.rank - 1, length = last == box.axis ? box.rows : box.sizes[last];
        if (length >= lanes && (strides[last] == 0 || strides[last] == 1)) return false;
        Size row_size = 1;
        for (Size axis = box.axis + 1; axis < box.rank; ++axis) row_size *= box.sizes[axis];
        rows_ = lanes / std::gcd(row_size, lanes), step_ = rows_ * strides[box.axis];
        size_ = rows_ * row_size, count_ = 0;
        if (rows_ > box.rows || size_ > most_moves * lanes || elements < 32 * size_) return false;
        for (Size first = 0; first < size_; first += lanes) {
            Size offsets[lanes] = {};
            for (Size lane = 0; lane < lanes; ++lane) {
                Size rest = first + lane;
                for (Size axis = last; axis > box.axis; rest /= box.sizes[axis--]) {
                    offsets[lane] += rest % box.sizes[axis] * strides[axis];
                }
                offsets[lane] += rest * strides[box.axis];
            }
            if (!add_moves(offsets, first, to_register)) return false;
        }
        return true;
    }

    // These two take as many rows as fill whole patterns, and say how many that was.

    Size gather(const T* source, T* block, Size rows) const {
        const Size patterns = rows / rows_;
        for (const Move& move : std::span(moves_, count_)) {
            const Lanes from = move.from;
            const T* window = source + move.window;
            T* target = block + move.vector;
            const Size reach = move.reach, step = step_, size = size_;
            const auto run = [&](auto count, auto is_first) INLINED {
#pragma GCC unroll 4
                for (Size i = 0; i < patterns; ++i, window += step, target += size) {
                    const Vec<T> moved = permuted(load(window, count), from);
                    store(target, is_first ? moved : from < 0 ? load(target) : moved);
                }
            };
            if (!move.is_first) {
                run(reach, std::false_type{});
            } else {
                reach == lanes ? run(Whole<T>{}, std::true_type{}) : run(reach, std::true_type{});
            }
        }
        return patterns * rows_;
    }

    Size scatter(const T* block, T* target, Size rows) const {
        const Size patterns = rows / rows_;
        for (const Move& move : std::span(moves_, count_)) {
            const Lanes from = move.from;
            const T* source = block + move.vector;
            T* window = target + move.window;
            const Size step = step_, size = size_;
            for (Size i = 0; i < patterns; ++i, window += step, source += size) {
                store_chosen(window, permuted(load(source), from), from);
            }
        }
        return patterns * rows_;
    }

  private:
    using Lanes = Vec<Int<T>>;
    static constexpr Size lanes = width<T>, most_moves = 32, most_windows = lanes / 4 + 1;

    // Between one vector of the block and a window of the array, which is a vector long at most.
    struct Move {
        Lanes from;  // for each lane that is written, or -1
        Size vector, window, reach;
        bool is_first;  // for its vector
    };

    bool add_moves(const Size* offsets, Size vector, bool to_register) {
        Size start = *std::min_element(offsets, offsets + lanes);
        for (Size windows = 0; windows < most_windows && count_ < most_moves; ++windows) {
            Move& move = moves_[count_++] = {splat(Int<T>(-1)), vector, start, 0, windows == 0};
            Size next = std::numeric_limits<Size>::max();
            for (Size lane = 0; lane < lanes; ++lane) {
                const Size place = offsets[lane] - start;
                if (place >= lanes) next = std::min(next, offsets[lane]);
                if (place < 0 || place >= lanes) continue;
                move.from[to_register ? lane : place] = Int<T>(to_register ? place : lane);
                move.reach = std::max(move.reach, place + 1);
            }
            if (next == std::numeric_limits<Size>::max()) return true;
            start = next;
        }
        return false;
    }

    // Only AVX-512 does this well.
    static INLINE void store_chosen(T* target, Vec<T> x, Lanes from) {
#if GRENADE_AVX512
        const auto bits = bits_as<__m512i>(x), signs = bits_as<__m512i>(~from);
        if constexpr (sizeof(T) == 4)
            _mm512_mask_storeu_epi32(target, _mm512_movepi32_mask(signs), bits);
        if constexpr (sizeof(T) == 8)
            _mm512_mask_storeu_epi64(target, _mm512_movepi64_mask(signs), bits);
#else
        for (int i = 0; i < lanes; ++i) {
            if (from[i] >= 0) target[i] = x[i];
        }
#endif
    }

    Move moves_[most_moves];
    Size count_, rows_, size_, step_;  // the last three are of one pattern
};

}  // namespace grenade::GRENADE_ISA::chain
