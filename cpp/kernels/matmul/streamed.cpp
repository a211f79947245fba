// One row times a large matrix waits only for the matrix. Read in place, that comes as fast as a
// packed copy would, if each band of a few lines is used while the next is being fetched. Whichever
// way the matrix is turned, a thread takes the same stretch of it, which it will also update.
#include "kernels/matmul/matmul.hpp"
#include "kernels/simd/sums.hpp"
#include "kernels/simd/tile.hpp"

namespace grenade::GRENADE_ISA {
namespace {

constexpr int band = 4;

// Calls body(first, lines, fetch) for each band of `range`, in a matrix of lines of `length`. A
// short band repeats its last line. fetch(i) asks for a share of the next band, as the body reaches
// element i of this one.
template <class T, class Body>
INLINE void for_bands(const T* matrix, Size length, Range range, bool backwards, const Body& body) {
    const Size bands = ceil_divide(range.size(), band);
    const auto first_of = [&](Size i) {
        return range.begin + (backwards ? bands - 1 - i : i) * band;
    };
    Pacer pace;
    for (Size i = 0; i < bands; ++i) {
        const Size first = first_of(i);
        const T* lines[band];
        unroll<band>([&](auto j) INLINED {
            lines[j] = matrix + std::min(first + j, range.end - 1) * length;
        });
        const T* next = matrix + first_of(std::min(i + 1, bands - 1)) * length;
        body(first, lines, [next](Size element) INLINED {
            unroll<band * vector_bytes / cache_line>([&](auto j) INLINED {
                __builtin_prefetch(next + element * band + j * cache_line / sizeof(T));
            });
        });
        pace(band * length / 2);
    }
}

template <class T>
void dot_columns(const MatMul<T> p, Range columns, bool backwards) {
    const auto dots = [&](Size first, const T* const* lines, auto fetch) INLINED {
        Tile<T, 1, band> tile;
        tile.clear();
        for_vectors<T>(p.depth, [&](Size k, auto n) INLINED {
            fetch(k);
            tile.add_products([&](int) INLINED { return load(p.a.data + k, n); },
                              [&](int j) INLINED { return load(lines[j] + k, n); });
        });
        T totals[tile.totals_size];
        tile.total(totals);
        for (Size j = first; j < std::min(first + band, columns.end); ++j) {
            p.c[j] = totals[j - first] + (p.start ? p.start[j] : 0);
        }
    };
    for_bands(p.b.data, p.b.column_stride, columns, backwards, dots);
}

template <class T>
void add_rows(const MatMul<T> p, Range rows, bool backwards, T* sums) {
    const auto add = [&](Size first, const T* const* lines, auto fetch) INLINED {
        with_constant<band>(rows.end - first, [&](auto count) INLINED {
            combine_rows<count>(p.a.data + first, 1, lines, sums, p.columns,
                                [&](Size i, auto n) INLINED {
                                    fetch(i);
                                    return load(sums + i, n);
                                });
        });
    };
    for_bands(p.b.data, p.b.row_stride, rows, backwards, add);
}

}  // namespace

template <class T>
void multiply_streamed(const MatMul<T>& p, bool backwards) {
    const Size cycles = p.streaming_cycles();
    if (p.b.row_stride == 1) {
        constexpr Size block = cache_line / sizeof(T);
        return parallel_blocks(
            p.columns, block, cycles * block / p.columns,
            [&](Size begin, Size end) { dot_columns(p, {begin, end}, backwards); });
    }
    // Each chunk's sums must be cleared and then fetched from its core, so a small b has few.
    const Size most_chunks = cycles < 2 * least_chunk ? 1 : cycles < 200'000 ? 2 : 8;
    const PartialSums<T> sums(p.c, p.columns, p.depth, most_chunks);
    parallel_shares(sums.chunks(), cycles / sums.chunks(), [&](Size begin, Size end) {
        for (Size i = begin; i < end; ++i) {
            const Size chunk = backwards ? begin + end - 1 - i : i;
            chunk == 0 && p.start ? copy(p.start, p.c, p.columns) : fill(sums[chunk], p.columns);
            add_rows(p, sums.items(chunk), backwards, sums[chunk]);
        }
    });
    sums.finish();
}

template void multiply_streamed(const MatMul<float>&, bool);
template void multiply_streamed(const MatMul<double>&, bool);

}  // namespace grenade::GRENADE_ISA
