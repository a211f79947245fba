#pragma once

#include "kernels/simd/shuffle.hpp"
#include "runtime/memory.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {

// Sums a run with total = add(total, vector), in enough totals that none is waited for.
template <class T, class Add>
INLINE T sum_run(const T* x, Size count, const Add& add) {
    Vec<T> sums[4] = {};
    Size i = 0;
    for (; i + 4 * width<T> <= count; i += 4 * width<T>) {
        unroll<4>([&](auto j) INLINED { sums[j] = add(sums[j], load(x + i + j * width<T>)); });
    }
    for_vectors<T>(count - i,
                   [&](Size j, auto n) INLINED { sums[0] = add(sums[0], load(x + i + j, n)); });
    return sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

// An array summed over many items, in chunks that threads can take separately. The shapes alone
// choose the chunks, and they are added in order, so the thread count changes no bits.
template <class T>
class PartialSums {
  public:
    PartialSums(T* total, Size size, Size items, Size most_chunks = 8)
        : total_(total),
          size_(size),
          pitch_(round_up(size, cache_line / sizeof(T))),
          items_(items),
          chunks_(std::clamp<Size>(std::min(items, most_elements / std::max<Size>(size, 1)), 1,
                                   most_chunks)),
          others_((chunks_ - 1) * pitch_) {}

    Size chunks() const { return chunks_; }
    Size first_item(Size chunk) const { return items_ * chunk / chunks_; }
    // Uninitialized.
    T* operator[](Size chunk) const { return chunk == 0 ? total_ : others_ + (chunk - 1) * pitch_; }

    void finish() const {
        if (chunks_ == 1) return;
        constexpr Size block = 1024;
        parallel_blocks(size_, block, 2 * chunks_ * block / width<T>, [&](Size begin, Size end) {
            for (; begin < end; begin += block) {
                for (Size chunk = 1; chunk < chunks_; ++chunk) {
                    add_to((*this)[chunk] + begin, total_ + begin, std::min(block, end - begin));
                }
            }
        });
    }

  private:
    static constexpr Size most_elements = 1 << 19;

    T* total_;
    Size size_, pitch_, items_, chunks_;
    Workspace<T> others_;
};

}  // namespace grenade::GRENADE_ISA
