// Products that skip the zeros of one operand. Half of what leaves a Relu, in either direction, is
// zero, and so is nearly all of a one-hot input. The other terms are summed in the same order as by
// panels, so the results are equal, and the choice between the two may depend on the data.
//
// A tile is one row of the result, many vectors wide, so that it can skip on its own. Each
// multiplication then needs a load, which the L1 cache can just keep up with.
#include <bit>

#include "kernels/matmul/matmul.hpp"
#include "kernels/simd/tile.hpp"

namespace grenade::GRENADE_ISA {
namespace {

// Depth is cut into bands, in which a row of a has one bit for each element that is not zero.
using Mask = std::uint64_t;
constexpr Size most_in_band = 64;

// A copy of a block of a, as [band][row][element], with its masks.
template <class T>
class Bands {
  public:
    Bands(Size most_rows, Size most_bands)
        : most_rows_(most_rows),
          values_(most_bands * most_rows * most_in_band),
          masks_(most_bands * most_rows) {}

    T* values(Size band) const { return values_ + band * most_rows_ * most_in_band; }
    Mask* masks(Size band) const { return masks_ + band * most_rows_; }

    void read(Matrix<T> a, Size rows, Size depth, Size band) const {
        // A strip is about as much as the prefetchers can follow.
        const Size strip = a.column_stride == 1 ? 4 : 64;
        for (Size first = 0; first < rows; first += strip) {
            const Size count = std::min(strip, rows - first);
            for (Size index = 0, k = 0; k < depth; ++index, k += band) {
                const Size length = std::min(band, depth - k);
                T* copy = values(index) + first * most_in_band;
                pack(a.from(first, k), count, length, copy, most_in_band);
                for (Size row = 0; row < count; ++row) {
                    masks(index)[first + row] = mask_of(copy + row * most_in_band, length);
                }
            }
        }
    }

  private:
    static INLINE Mask mask_of(const T* row, Size length) {
        Mask mask = 0;
        unroll<most_in_band / width<T>>([&](auto v) INLINED {
            constexpr Size i = v * width<T>;
            if (i < length) mask |= Mask(nonzero_lanes(load(row + i))) << i;
        });
        return mask;
    }

    Size most_rows_;
    Workspace<T> values_;
    Workspace<Mask> masks_;
};

// One band of a, times a packed panel of b.
template <class T, int vectors>
[[gnu::noinline]] void run_rows(const MatMul<T> p, const Mask* masks) {
    using Row = Tile<T, 1, vectors>;
    const auto add_row_of_b = [&](Row& tile, Size k, Vec<T> factor) INLINED {
        const T* b = opaque(p.b.data + k * vectors * width<T>);
        tile.each([&](Vec<T>& sum, int, int v)
                      INLINED { sum = fma(factor, load(b + v * width<T>), sum); });
    };

    // Zero times infinity is NaN, which must not go missing. If b has one, nothing is skipped.
    Row zeros;
    zeros.clear();
    for (Size k = 0; k < p.depth; ++k) add_row_of_b(zeros, k, Vec<T>{});
    Mask forced = 0;
    zeros.each([&](Vec<T>& sum, int, int) INLINED { forced |= nonzero_lanes(sum); });
    if (forced) forced = ~Mask{0} >> (most_in_band - p.depth);

    constexpr Size last = (vectors - 1) * width<T>;
    const Size in_last = p.columns - last;
    for (Size row = 0; row < p.rows; ++row) {
        Row tile;
        if (p.start) {
            const T* start = p.start + row * p.start_stride;
            tile.each([&](Vec<T>& sum, int, int v) INLINED {
                sum = v < vectors - 1 ? load(start + v * width<T>) : load(start + last, in_last);
            });
        } else {
            tile.clear();
        }
        const T* a = opaque(p.a.data + row * most_in_band);
        for (Mask mask = masks[row] | forced; mask; mask &= mask - 1) {
            const Size k = std::countr_zero(mask);
            add_row_of_b(tile, k, splat(a[k]));
        }
        T* c = p.c + row * p.c_stride;
        tile.each([&](Vec<T>& sum, int, int v) INLINED {
            sum += 0;  // or the sign of a zero would tell whether anything had been skipped
            v < vectors - 1 ? store(c + v * width<T>, sum) : store(c + last, sum, in_last);
        });
    }
}

// A band of a panel of b stays in the L1 cache while the rows go by, and their sums in the L2.
template <class T>
void skip_zeros_of_a(const MatMul<T>& p) {
    constexpr Size widest = tuning.sparse_vectors * width<T>, most_bands = 16;
    const Size band = round_up(even_block(p.depth, most_in_band), width<T>);
    const Size bands = even_block(ceil_divide(p.depth, band), most_bands);
    const Size rows = even_block(p.rows, tuning.block_bytes / Size(sizeof(T)) / widest);
    const Bands<T> a(rows, bands);
    const Workspace<T> b(band * widest), sums(rows * widest);
    for_blocks(p, rows, bands * band, [&](const MatMul<T>& block) {
        a.read(block.a, block.rows, block.depth, band);
        const Size in_all = ceil_divide(block.columns, width<T>);
        for_even_pieces<tuning.sparse_vectors>(in_all, [&](Size first, auto vectors) {
            const Size column = first * width<T>, stride = vectors * width<T>;
            const MatMul<T> panel =
                block.part(0, block.rows, column, std::min(column + stride, block.columns));
            for (Size index = 0, k = 0; k < panel.depth; ++index, k += band) {
                MatMul<T> part = panel;
                part.depth = std::min(band, panel.depth - k);
                pack<T>(panel.b.from(k, 0), part.depth, panel.columns, b, stride);
                part.a.data = a.values(index), part.b.data = b;
                if (k > 0) part.start = sums, part.start_stride = stride;
                if (k + band < panel.depth) part.c = sums, part.c_stride = stride;
                run_rows<T, vectors>(part, a.masks(index));
            }
            poll_interrupt(panel.most_cycles());
        });
    });
}

// The share of a's elements that are not zero, in short runs from all over it.
template <class T>
double density_of_a(const MatMul<T>& p) {
    constexpr Size runs = 16;
    const bool by_rows = p.a.column_stride == 1;
    const Size lines = by_rows ? p.rows : p.depth, length = by_rows ? p.depth : p.rows;
    const Size stride = by_rows ? p.a.row_stride : p.a.column_stride;
    const Size run = std::min<Size>(length, 16);
    Size found = 0;
    for (Size i = 0; i < runs; ++i) {
        // Golden steps keep out of rhythm with the data, such as the first step of each sequence.
        const Size line = lines * ((i + 1) * 40503 % 65536) / 65536;
        const T* first = p.a.data + line * stride + (length - run) * i / (runs - 1);
        for_vectors<T>(run, [&](Size j, auto n) INLINED {
            found += std::popcount(nonzero_lanes(load(first + j, n)));
        });
    }
    return double(found) / double(runs * run);
}

// The cycles for each element of a, if its zeros are skipped; or more than `limit`.
template <class T>
double cycles_if_skipped(const MatMul<T>& p, double limit) {
    const double vectors = double(ceil_divide(p.columns, width<T>));
    const double tiles = std::ceil(vectors / tuning.sparse_vectors);
    const double reading_a = p.a.column_stride == 1 ? 1 : 1.5;
    const double reading_b = 2 * vectors / double(p.rows);
    const double sums = (vectors + 16 * tiles) / double(std::min(p.depth, most_in_band));
    const double overhead = reading_a + reading_b + sums;
    if (overhead >= limit) return overhead;
    // A narrow tile waits for its own sums.
    return overhead + density_of_a(p) * std::max((vectors + tiles) / 2, 4 * tiles);
}

}  // namespace

template <class T>
Sparse sparse_operand(const MatMul<T>& p) {
    constexpr Size worth_a_look = 20'000;
    if (p.cycles() < worth_a_look) return Sparse::neither;
    const double dense = double(p.cycles()) * (p.fast ? 0.6 : 1), in_a = double(p.rows * p.depth);
    const double by_a = in_a * cycles_if_skipped(p, dense / in_a);
    if (!p.start) {
        const double in_b = double(p.columns * p.depth), turning = double(p.rows * p.columns);
        const double limit = (std::min(dense, by_a) - turning) / in_b;
        if (cycles_if_skipped(p.transposed(nullptr), limit) < limit) return Sparse::b;
    }
    return by_a < dense ? Sparse::a : Sparse::neither;
}

template <class T>
void multiply_sparsely(const MatMul<T>& p, Sparse operand) {
    operand == Sparse::a ? skip_zeros_of_a(p) : through_transpose(p, skip_zeros_of_a<T>);
}

template Sparse sparse_operand(const MatMul<float>&);
template Sparse sparse_operand(const MatMul<double>&);
template void multiply_sparsely(const MatMul<float>&, Sparse);
template void multiply_sparsely(const MatMul<double>&, Sparse);

}  // namespace grenade::GRENADE_ISA
