// Products as sums of outer products. A panel of b, a few vectors wide, stays in the L1 cache while
// a block of a streams past it from the L2. Sums carry over from one depth block to the next
// through c, so blocking changes no bits.
#include "kernels/matmul/matmul.hpp"
#include "kernels/simd/bfloat16.hpp"
#include "kernels/simd/tile.hpp"

namespace grenade::GRENADE_ISA {
namespace {

constexpr int widest_panel = 6;
// So few rows do not repay a copy of b that only aligns it.
constexpr Size few_rows = 128;

constexpr int rows_in_tile(int vectors) {
    return std::min(8, (tuning.registers - vectors - 1) / vectors);
}

// Left to itself, the optimizer works out every address of a tile ahead of the loop, and spills
// them all.
template <class T>
INLINE void step(T*& pointer, Size stride) {
    pointer = opaque(pointer + stride);
}

enum class Kind { plain, pairs, looking_ahead };

// `tiles` tiles, one under another from row `row`. If `ragged`, the last vector is a part of one.
template <class T, int rows, int vectors, Kind kind, bool ragged>
[[gnu::noinline]] void run_tiles(const MatMul<T>& p, Size row, Size tiles, Lookahead* lookahead) {
    Lookahead ahead = kind == Kind::looking_ahead ? *lookahead : Lookahead{};
    constexpr Size last = (vectors - 1) * width<T>;
    const Size a_stride = p.a.row_stride, a_step = p.a.column_stride, b_step = p.b.row_stride;
    const Size in_last = p.columns - last;
    const T* start = p.start ? p.start + row * p.start_stride : nullptr;
    T* c = p.c + row * p.c_stride;
    for (; tiles > 0; --tiles, row += rows) {
        Tile<T, rows, vectors> tile;
        if (start) {
            tile.each([&](Vec<T>& sum, int, int v) INLINED {
                const bool is_whole = !ragged || v < vectors - 1;
                sum = is_whole ? load(start + v * width<T>) : load(start + last, in_last);
                if (v == vectors - 1) step(start, p.start_stride);
            });
        } else {
            tile.clear();
        }
        if (p.depth >= 96) {
            const T* next = c + rows * p.c_stride;
            for (int r = 0; r < rows; ++r, next += p.c_stride) {
                for (Size i = 0; i <= last; i += cache_line / sizeof(T))
                    __builtin_prefetch(next + i, 1);
            }
        }
        const T* a = p.a.data + row * a_stride;
        const T* b = p.b.data;
#pragma GCC unroll 2
        for (Size k = p.depth; k > 0; --k, a += a_step, b += b_step) {
            const auto right = [&](int v) INLINED {
                const bool is_whole = !(ragged && loads_part_vectors) || v < vectors - 1;
                return is_whole ? load(b + v * width<T>) : load(b + last, in_last);
            };
            if constexpr (kind == Kind::looking_ahead) ahead.step();
            if constexpr (kind == Kind::pairs) {
                // As an integer, since a pair of bfloat16 values must not meet float arithmetic.
                const auto left = [&](int r) INLINED {
                    return bits_as<Vec<T>>(splat(bits_as<Int<T>>(a[r * a_stride])));
                };
                tile.add_products(left, right, multiply_add_pairs);
            } else {
                tile.add_products([&](int r) INLINED { return splat(a[r * a_stride]); }, right);
            }
        }
        if constexpr (!ragged) {
            tile.each([&](Vec<T>& sum, int, int v) INLINED {
                store(c + v * width<T>, sum);
                if (v == vectors - 1) step(c, p.c_stride);
            });
            continue;
        }
        if constexpr (GRENADE_AVX512) {
            tile.each([&](Vec<T>& sum, int, int v) INLINED {
                if (v < vectors - 1) return store(c + v * width<T>, sum);
                store(c + last, sum, in_last);
                step(c, p.c_stride);
            });
            continue;
        }
        Vec<T> ends[rows];  // without masks, storing a part of a vector is too long to unroll
        T* end = c + last;
        tile.each([&](Vec<T>& sum, int r, int v) INLINED {
            if (v < vectors - 1) return store(c + v * width<T>, sum);
            ends[r] = sum;
            step(c, p.c_stride);
        });
#pragma GCC unroll 1
        for (int r = 0; r < rows; ++r, end += p.c_stride) store(end, ends[r], in_last);
    }
    if constexpr (kind == Kind::looking_ahead) *lookahead = ahead;
}

template <Kind kind = Kind::plain, class T>
void run_panel(const MatMul<T>& p, Lookahead* lookahead = nullptr) {
    constexpr int widest = kind == Kind::plain ? widest_panel : tuning.product_vectors;
    with_constant<widest>(ceil_divide(p.columns, width<T>), [&](auto vectors) {
        constexpr int most = rows_in_tile(vectors);
        const auto run = [&](Size row, Size rows, Size tiles) {
            with_constant<most>(rows, [&](auto constant) {
                constexpr int count = decltype(vectors)::value;
                p.columns % width<T>
                    ? run_tiles<T, constant, count, kind, true>(p, row, tiles, lookahead)
                    : run_tiles<T, constant, count, kind, false>(p, row, tiles, lookahead);
            });
        };
        // A thin last tile would wait on its own sums, so it shares rows with the one before.
        Size whole = p.rows / most, rest = p.rows % most;
        if (whole > 0 && rest > 0 && 2 * rest <= most) --whole, rest += most;
        if (whole > 0) run(0, most, whole);
        if (rest > most) run(whole * most, rest / 2, 1), rest -= rest / 2;
        if (rest > 0) run(p.rows - rest, rest, 1);
    });
}

// The width of a panel, in vectors: wide for few rows, and never leaving one vector over.
template <class T>
Size panel_vectors(Size rows, Size columns) {
    Size vectors = widest_panel;
    while (vectors > tuning.product_vectors && rows_in_tile(vectors) < rows) --vectors;
    const Size needed = ceil_divide(columns, width<T>);
    const bool one_over = needed == vectors + 1 || needed == 2 * vectors + 1;
    return one_over && vectors < widest_panel ? vectors + 1 : vectors;
}

// The time of a shallow product goes to writing c, so that is done a few whole rows at a time.
template <class T>
bool is_shallow(const MatMul<T>& p) {
    return p.depth <= 12 && p.b.column_stride == 1 && p.columns >= 16 * width<T>;
}

// With next to no depth, a's row waits in registers while c's is written from end to end.
constexpr int most_held = 4;

template <class T, int depth>
[[gnu::noinline]] void write_rows(const MatMul<T> p) {
    const T* lines[depth];
    unroll<depth>([&](auto k) INLINED { lines[k] = p.b.from(k, 0).data; });
    Pacer pace;
    for (Size row = 0; row < p.rows; ++row) {
        combine_rows<depth>(p.a.from(row, 0).data, p.a.column_stride, lines, p.c + row * p.c_stride,
                            p.columns, [](Size, auto) INLINED { return Vec<T>{}; });
        pace(2 * p.columns);
    }
}

// Packs the panels of `p.b` one after another. Rows of b may be a page apart, so a good stretch of
// each is read while it is at hand, and the next rows are sent for.
template <class T>
void pack_panels(const MatMul<T>& p, Size panel, T* target) {
    const Size band = p.b.column_stride == 1 && p.columns > panel ? 8 : p.depth;
    for (Size k = 0; k < p.depth; k += band) {
        for (Size column = 0; column < p.columns; column += panel) {
            for (Size ahead = k + 2 * band; ahead < std::min(k + 3 * band, p.depth); ++ahead) {
                __builtin_prefetch(p.b.from(ahead, column).data);
            }
            pack(p.b.from(k, column), std::min(band, p.depth - k),
                 std::min(panel, p.columns - column), target + column * p.depth + k * panel, panel);
        }
    }
}

template <class T>
void multiply_in_blocks(const MatMul<T>& p) {
    constexpr Size element = sizeof(T);
    const Size panel = panel_vectors<T>(is_shallow(p) ? 2 : p.rows, p.columns) * width<T>;

    // b is read in place if it is small, or if too few rows would share a copy. In the second
    // case a few of its rows are swept from end to end, which the prefetchers can follow.
    const bool b_is_small = p.depth * p.b.row_stride * element <= 2 * tuning.panel_bytes;
    const bool b_in_place = p.b.column_stride == 1 && (b_is_small || p.rows <= 8 || is_shallow(p));
    const bool sweep = b_in_place && !b_is_small && p.columns > 2 * panel;
    const Size depth = even_block(p.depth, sweep ? 16 : tuning.panel_bytes / element / panel);
    const Size stretch =
        b_in_place || p.b.column_stride != 1 ? panel : round_up(512 / element, panel);

    // a is copied if many panels will read it and its own strides would thrash the caches.
    const Size a_pitch = std::max(p.a.row_stride, p.a.column_stride) * element;
    const bool a_is_awkward = p.a.column_stride == 1 ? a_pitch % 2048 == 0 && p.rows > 64
                                                     : a_pitch >= 512 && p.depth > 16;
    const bool copy_a = a_is_awkward && p.columns >= 4 * panel;
    const Size a_stride = round_up(depth, width<T>) + cache_line / element;
    const Size rows =
        is_shallow(p) ? 8 : even_block(p.rows, tuning.block_bytes / element / a_stride);

    const Workspace<T> a(copy_a ? rows * a_stride : 0), b(depth * stretch);
    Pacer pace;
    for_blocks(p, rows, depth, [&](MatMul<T> block) {
        if (copy_a) {
            pack<T>(block.a, block.rows, block.depth, a, a_stride);
            block.a = row_major<T>(a, a_stride);
        }
        for (Size first = 0; first < block.columns; first += stretch) {
            const MatMul<T> wide =
                block.part(0, block.rows, first, std::min(first + stretch, block.columns));
            const bool is_ragged = wide.columns % width<T> != 0;
            const bool packed =
                !b_in_place || (is_ragged && (!loads_part_vectors || p.rows > few_rows));
            if (packed) pack_panels<T>(wide, panel, b);
            for (Size column = 0; column < wide.columns; column += panel) {
                MatMul<T> part =
                    wide.part(0, wide.rows, column, std::min(column + panel, wide.columns));
                if (packed) part.b = row_major<T>(b + column * wide.depth, panel);
                run_panel(part);
            }
            pace(wide.most_cycles());
        }
    });
}

// Both operands are packed, then each pair of neighbours in depth is rounded into one lane.
[[maybe_unused]] void multiply_in_pairs(const MatMul<float>& p) {
    constexpr Size lanes = width<float>, panel = tuning.product_vectors * lanes;
    constexpr Size depth = 2 * tuning.panel_bytes / (panel * sizeof(float)), half = depth / 2;
    constexpr Size a_stride = half + lanes, rows = tuning.block_bytes / (a_stride * sizeof(float));
    const Workspace<float> a(rows * a_stride), b(half * panel), plain(depth * panel);
    // Element k is paired with element k + split, so both halves are read in whole vectors.
    for_blocks(p, even_block(p.rows, rows), depth, [&](const MatMul<float>& block) {
        const Size split = round_up(ceil_divide(block.depth, 2), lanes);
        for (Size first = 0; first < block.rows; first += panel) {
            const Size count = std::min(panel, block.rows - first);
            if (block.depth < 2 * split) fill<float>(plain, depth * panel);
            pack<float>(block.a.from(first, 0), count, block.depth, plain, depth);
            for (Size r = 0; r < count; ++r) {
                for (Size k = 0; k < split; k += lanes) {
                    const float* low = plain + r * depth + k;
                    store(a + (first + r) * a_stride + k, pair_up(load(low), load(low + split)));
                }
            }
        }
        for (Size column = 0; column < block.columns; column += panel) {
            MatMul<float> part =
                block.part(0, block.rows, column, std::min(column + panel, block.columns));
            if (block.depth < 2 * split) fill<float>(plain, depth * panel);
            pack<float>(part.b, block.depth, part.columns, plain, panel);
            for (Size i = 0; i < split * panel; i += lanes) {
                store(b + i, pair_up(load(plain + i), load(plain + split * panel + i)));
            }
            part.a = row_major<float>(a, a_stride);
            part.b = row_major<float>(b, panel);
            part.depth = split;
            run_panel<bfloat16_built ? Kind::pairs : Kind::plain>(part);
            poll_interrupt(part.most_cycles());
        }
    });
}

}  // namespace

template <class T>
void pack(Matrix<T> source, Size rows, Size columns, T* target, Size stride) {
    if (source.column_stride != 1) {
        return transpose(source.data, source.column_stride, target, stride, columns, rows,
                         round_up(columns, width<T>));
    }
    for (Size r = 0; r < rows; ++r, target += stride) {
        const T* row = source.data + r * source.row_stride;
        for_vectors<T>(columns,
                       [&](Size i, auto n) INLINED { store(target + i, load(row + i, n)); });
    }
}

template <class T>
void multiply_in_place(const MatMul<T>& p) {
    const Size panel = panel_vectors<T>(p.rows, p.columns) * width<T>;
    if (p.columns <= panel) return run_panel(p);
    for (Size column = 0; column < p.columns; column += panel) {
        run_panel(p.part(0, p.rows, column, std::min(column + panel, p.columns)));
    }
}

template <class T>
void multiply_panel(const MatMul<T>& p, Lookahead& lookahead) {
    run_panel<Kind::looking_ahead>(p, &lookahead);
}

template <class T>
void multiply_by_panels(const MatMul<T>& p) {
    if constexpr (bfloat16_built && sizeof(T) == 4) {
        if (p.fast) return multiply_in_pairs(p);
    }
    if (is_shallow(p) && p.depth > 0 && p.depth <= most_held && !p.start) {
        return with_constant<most_held>(p.depth, [&](auto depth) { write_rows<T, depth>(p); });
    }
    const Size stride = round_up(p.columns, width<T>);
    if (p.depth * stride * Size(sizeof(T)) > tuning.panel_bytes || p.rows > few_rows ||
        is_shallow(p)) {
        return multiply_in_blocks(p);
    }
    if (p.b.column_stride == 1 && (loads_part_vectors || p.columns == stride)) {
        return multiply_in_place(p);
    }
    alignas(cache_line) T b[tuning.panel_bytes / sizeof(T)];
    MatMul<T> packed = p;
    pack(p.b, p.depth, p.columns, b, stride);
    packed.b = row_major<T>(b, stride);
    multiply_in_place(packed);
}

template void pack(Matrix<float>, Size, Size, float*, Size);
template void pack(Matrix<double>, Size, Size, double*, Size);
template void multiply_in_place(const MatMul<float>&);
template void multiply_in_place(const MatMul<double>&);
template void multiply_panel(const MatMul<float>&, Lookahead&);
template void multiply_panel(const MatMul<double>&, Lookahead&);
template void multiply_by_panels(const MatMul<float>&);
template void multiply_by_panels(const MatMul<double>&);

}  // namespace grenade::GRENADE_ISA
