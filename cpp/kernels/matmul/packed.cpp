// Products by a network's weights in inference, which may have been packed beforehand. The sums are
// in the same order if they have not, so a network's first call gives the bits of its later ones.
#include "kernels/matmul/packed.hpp"

#include "kernels/matmul/inference.hpp"
#include "kernels/simd/sums.hpp"
#include "runtime/operation.hpp"

namespace grenade::GRENADE_ISA {
namespace {

template <class T>
constexpr Size panel = tuning.product_vectors * width<T>;
// A block of one panel, and the next while it arrives, must leave most of the L2 cache to a.
constexpr Size most_depth = 512;

template <class T>
void multiply_band(const MatMul<T>& p, const Packed<const T>& b, Band band, Range columns) {
    Size rows = 0;
    for (const Range run : band) rows += run.size();
    const Size block = even_block(p.depth, most_depth);
    for (Size k = 0; k < p.depth; k += block) {
        MatMul<T> terms = p.terms({k, std::min(k + block, p.depth)}, p.c, p.c_stride);
        if (k > 0) terms.start = p.c, terms.start_stride = p.c_stride;
        for (Size column = columns.begin; column < columns.end; column += b.panel) {
            const Size end = std::min(column + b.panel, columns.end);
            const T* next = end < columns.end     ? b.at(k, end)
                            : k + block < p.depth ? b.at(k + block, columns.begin)
                                                  : b.at(k, column);
            Lookahead lookahead(next, b.panel * sizeof(T), rows);
            for (const Range run : band) {
                MatMul<T> part = terms.part(run.begin, run.end, column, end);
                part.b = row_major(b.at(k, column), b.stride(column));
                multiply_panel(part, lookahead);
            }
            poll_interrupt(rows * block * tuning.product_vectors / 2);
        }
    }
}

// Where the weights need not be read many times over, or another method has less to do.
template <class T>
bool gains_nothing(const MatMul<T>& p) {
    constexpr Size rows_that_packing_costs = 2, rows_for_bfloat16 = 128;
    return p.rows < 4 || p.depth > longest_sum || prefers_dots(p, rows_that_packing_costs) ||
           (p.rows >= rows_for_bfloat16 && is_fast(p));
}

template <class T>
void matmul_packed(const T* a, const T* b, Room room, const T* bias, T* c, Size rows,
                   const Size* lengths, Size sample_rows, Size step_rows, Size columns, Size depth,
                   Size transpose_b, Size fast, Activation activation, const T* addend,
                   const T* saved, T* activated) {
    MatMul<T> p{.a = row_major(a, depth),
                .b = dense(b, depth, columns, transpose_b),
                .c = c,
                .c_stride = columns,
                .rows = rows,
                .columns = columns,
                .depth = depth,
                .start = bias,
                .activation = activation,
                .fast = fast != 0};
    const Epilogue<T> epilogue{addend, saved, activated};
    if (gains_nothing(p)) return multiply(p, epilogue);
    p.fast = false;
    const RealRows real{lengths, rows, sample_rows, step_rows};
    const bool thin_edge = has_thin_edge(p);
    // Skipping zeros packs the weights in its own way, and gives the same bits.
    if (!lengths && rows > band_rows && sparse_operand(p) == Sparse::a) {
        return multiply_in_order(p, epilogue, thin_edge);
    }
    const auto pack = [&](T* into) { Packed<T>{into, depth, columns, panel<T>}.fill_from(p.b); };
    const T* const kept = room.copy<T>(pack);
    // Packing for one call alone pays if it lets much padding be passed over.
    if (!kept && real.count() > rows * 3 / 4) return multiply_in_order(p, epilogue, thin_edge);
    const Workspace<T> own(kept ? 0 : depth * round_up(columns, width<T>));
    if (!kept) pack(own);
    const Packed<const T> panels{kept ? kept : own, depth, columns, panel<T>};
    const Size edge = thin_edge ? columns / width<T> * width<T> : columns;
    multiply_real_rows(p, epilogue, real, panel<T>, p.cycles() / rows, [&](Band band, Range part) {
        multiply_band(p, panels, band, {part.begin, std::min(part.end, edge)});
        if (part.end <= edge) return;
        for (const Range run : band) multiply_edge(p.part(run.begin, run.end, edge, columns));
    });
}

}  // namespace

void define_packed(OperationTable& table) {
    define<matmul_packed<float>, matmul_packed<double>>(
        table, "matmul_packed",
        "a b room bias? c rows lengths? sample_rows step_rows columns depth "
        "transpose_b fast activation addend? saved? activated?");
}

}  // namespace grenade::GRENADE_ISA
