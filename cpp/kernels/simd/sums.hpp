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

// A running float32 sum of this many terms is good to four or five digits, even if all round alike.
constexpr Size longest_sum = 4096;

template <class T>
struct Totals {
    T* data;
    Size rows, columns, stride;
};

template <class T, class Sum>
[[gnu::noinline]] void sum_as_tree(Range items, Size most, const Totals<T>& totals,
                                   const Sum& sum) {
    if (items.size() <= most) return sum(items, totals);
    const Size pieces = std::min<Size>(ceil_divide(items.size(), most), 64);
    const Workspace<T> spare(totals.rows * totals.columns);
    const Totals<T> part{spare, totals.rows, totals.columns, totals.columns};
    const auto start = [&](Size piece) { return items.begin + items.size() * piece / pieces; };
    for (Size piece = 0; piece < pieces; ++piece) {
        sum_as_tree({start(piece), start(piece + 1)}, most, piece == 0 ? totals : part, sum);
        for (Size row = 0; piece > 0 && row < totals.rows; ++row) {
            add_to(part.data + row * part.stride, totals.data + row * totals.stride,
                   totals.columns);
        }
        poll_interrupt(longest_sum * (8 + totals.rows * totals.columns / width<T>));
    }
}

// sum(items, totals) overwrites `totals` with sums over a range of items. In float32 it is given at
// most `most` at a time, and the results are added up, so that rounding does not grow with the
// range.
template <class T, class Sum>
INLINE void sum_in_pieces(Range items, Size most, const Totals<T>& totals, const Sum& sum) {
    if constexpr (sizeof(T) == 4) {
        if (items.size() > most) [[unlikely]]
            return sum_as_tree(items, most, totals, sum);
    }
    sum(items, totals);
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
    Range items(Size chunk) const { return {first_item(chunk), first_item(chunk + 1)}; }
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
