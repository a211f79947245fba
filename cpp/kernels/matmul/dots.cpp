// Products as tiles of dot products: the way for a few rows, a narrow result or a long depth.
#include "kernels/matmul/matmul.hpp"
#include "kernels/simd/tile.hpp"
#include "runtime/interrupt.hpp"

namespace grenade::GRENADE_ISA {
namespace {

// `rows` rows of the result, from row `row`. The last tile repeats b's last column.
template <class T, int rows, int columns>
[[gnu::noinline]] void dot_rows(const MatMul<T>& p, Size row) {
    const T* a = p.a.from(row, 0).data;
    const Size a_stride = p.a.row_stride;
    for (Size column = 0; column < p.columns; column += columns) {
        const T* b[columns];
        unroll<columns>(
            [&](auto c) INLINED { b[c] = p.b.from(0, std::min(column + c, p.columns - 1)).data; });
        Tile<T, rows, columns> tile;
        tile.clear();
        for_vectors<T>(p.depth, [&](Size k, auto n) INLINED {
            tile.add_products([&](int r) INLINED { return load(a + r * a_stride + k, n); },
                              [&](int c) INLINED { return load(b[c] + k, n); });
        });
        T totals[tile.totals_size];
        tile.total(totals);
        const auto finish = [&](auto count) INLINED {
            unroll<rows>([&](auto r) INLINED {
                T* target = p.c + (row + r) * p.c_stride + column;
                T sums[columns];
                std::copy_n(totals + r * columns, columns, sums);
                if (p.start) {
                    const T* start = p.start + (row + r) * p.start_stride + column;
                    for (Size c = 0; c < count; ++c) sums[c] += start[c];
                }
                for (Size c = 0; c < count; ++c) target[c] = sums[c];
            });
        };
        column + columns <= p.columns ? finish(std::integral_constant<Size, columns>{})
                                      : finish(p.columns - column);
    }
}

}  // namespace

template <class T>
void multiply_by_dots(const MatMul<T>& p) {
    // A block of b stays in the L2 cache while all of a passes by.
    const Size fitting = tuning.block_bytes / Size(sizeof(T)) / std::max<Size>(p.depth, 1);
    const Size block = round_up(std::max<Size>(fitting, 1), 24);
    Pacer pace;
    for (Size column = 0; column < p.columns; column += block) {
        const MatMul<T> part = p.part(0, p.rows, column, std::min(column + block, p.columns));
        const Size cycles = 4 * part.columns * (p.depth / width<T> + 8);  // of a few rows
        if (part.columns < tuning.dot_columns) {
            with_constant<tuning.dot_columns - 1>(part.columns, [&](auto constant) {
                constexpr int columns = constant;
                constexpr int most = std::clamp(tuning.registers / 2 / columns, 3, 8);
                for_even_pieces<most>(p.rows, [&](Size row, auto rows) {
                    dot_rows<T, rows, columns>(part, row);
                    pace(cycles);
                });
            });
        } else {
            for_even_pieces<tuning.dot_rows>(p.rows, [&](Size row, auto rows) {
                dot_rows<T, rows, rows == 1 ? 8 : tuning.dot_columns>(part, row);
                pace(cycles);
            });
        }
    }
}

template void multiply_by_dots(const MatMul<float>&);
template void multiply_by_dots(const MatMul<double>&);

}  // namespace grenade::GRENADE_ISA
