// The two register tiles behind every product and convolution. Callers say where operands are;
// once inlined, the accumulators never leave their registers.
#pragma once

#include "kernels/simd/shuffle.hpp"

namespace grenade::GRENADE_ISA {

// The same pointer, of which the optimizer now knows nothing.
template <class T>
INLINE T* opaque(T* pointer) {
    asm("" : "+r"(pointer));
    return pointer;
}

template <class T, int rows, int columns>
struct Tile {
    Vec<T> sums[rows * columns];

    // Calls body(sum, r, c) for each accumulator, row by row.
    template <class Body>
    INLINE void each(const Body& body) {
        unroll<rows * columns>([&](auto i) INLINED { body(sums[i], i / columns, i % columns); });
    }

    INLINE void clear() {
        each([](Vec<T>& sum, int, int) INLINED { sum = Vec<T>{}; });
    }

    // sums[r][c] += left(r) * right(c). The shorter side waits in registers while the longer one
    // streams past it, which leaves the most registers for sums.
    template <class Left, class Right, class MultiplyAdd>
    INLINE void add_products(const Left& left, const Right& right,
                             const MultiplyAdd& multiply_add) {
        constexpr bool hold_right = columns <= rows;
        constexpr int held_count = hold_right ? columns : rows;
        Vec<T> held[held_count];
        unroll<held_count>([&](auto i) INLINED { held[i] = hold_right ? right(i) : left(i); });
        unroll<hold_right ? rows : columns>([&](auto j) INLINED {
            const Vec<T> streamed = in_register(hold_right ? left(j) : right(j));
            unroll<held_count>([&](auto i) INLINED {
                Vec<T>& sum = sums[hold_right ? j * columns + i : i * columns + j];
                sum = multiply_add(streamed, held[i], sum);
            });
        });
    }

    template <class Left, class Right>
    INLINE void add_products(const Left& left, const Right& right) {
        add_products(left, right,
                     [](Vec<T> a, Vec<T> b, Vec<T> c) INLINED { return fma(a, b, c); });
    }

    // Finishes a tile of dot products: totals[r * columns + c] is the sum of that accumulator.
    static constexpr int totals_size = round_up(rows * columns, width<T>);
    INLINE void total(T (&totals)[totals_size]) {
        constexpr int lanes = width<T>;
        unroll<totals_size / lanes>([&](auto i) INLINED {
            constexpr int first = decltype(i)::value * lanes;
            store(totals + first, sum_each<std::min(lanes, rows * columns - first)>(sums + first));
        });
    }

  private:
    // Left alone, GCC reloads the streamed operand for every product that uses it.
    static INLINE Vec<T> in_register(Vec<T> vector) {
#if GRENADE_AVX512 || GRENADE_VECTOR_BYTES == 32
        asm("" : "+v"(vector));
#endif
        return vector;
    }
};

// Covers [0, count) with the fewest pieces of at most `most`, as equal as can be, so that no tile
// is left too thin to keep the multipliers busy. Calls body(first, size) with a constant size.
template <int most, class Body>
INLINE void for_even_pieces(Size count, const Body& body) {
    const Size pieces = ceil_divide(count, most);
    if (pieces == 0) return;
    const Size smaller = count / pieces, larger_pieces = count % pieces;
    for (Size piece = 0, first = 0; piece < pieces; ++piece) {
        const Size size = smaller + (piece < larger_pieces);
        with_constant<most>(size, [&](auto constant) INLINED { body(first, constant); });
        first += size;
    }
}

// Calls body(range, size) on the whole tiles of `most` in [0, count), then on what is left over.
template <int most, class Body>
INLINE void for_tile_runs(Size count, const Body& body) {
    const Size rest = count % most;
    if (count > rest) body(Range{0, count - rest}, std::integral_constant<int, most>{});
    if (rest == 0) return;
    with_constant<most - 1>(rest,
                            [&](auto size) INLINED { body(Range{count - rest, count}, size); });
}

}  // namespace grenade::GRENADE_ISA
