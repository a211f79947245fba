// Chooses a method for each matrix product and shares it among the threads.
#include "kernels/matmul/matmul.hpp"

#include "kernels/simd/bfloat16.hpp"
#include "kernels/simd/sums.hpp"
#include "runtime/operation.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {
namespace {

template <class T>
void matmul(const T* a, const T* b, const T* bias, T* c, Size rows, Size columns, Size depth,
            Size transpose_a, Size transpose_b, Size fast, Activation activation, const T* addend,
            const T* saved, T* activated) {
    multiply<T>({.a = dense(a, rows, depth, transpose_a),
                 .b = dense(b, depth, columns, transpose_b),
                 .c = c,
                 .c_stride = columns,
                 .rows = rows,
                 .columns = columns,
                 .depth = depth,
                 .start = bias,
                 .activation = activation,
                 .fast = fast != 0},
                {addend, saved, activated});
}

// A weight gradient whose rows would not half fill a vector.
template <class T>
bool is_too_narrow(const MatMul<T>& p) {
    return p.a.column_stride != 1 && !p.start && 2 * p.columns <= width<T> && p.rows > width<T>;
}

// One row, times whole long rows of a b that the L1 cache cannot hold.
template <class T>
bool is_streamed(const MatMul<T>& p) {
    return p.rows == 1 && p.a.column_stride == 1 && p.b.row_stride == p.columns &&
           p.columns >= 16 * width<T> &&
           p.depth * p.columns * Size(sizeof(T)) > 2 * tuning.panel_bytes;
}

template <class T>
Size cycles_of(const MatMul<T>& p) {
    return std::max(p.cycles(), p.streaming_cycles());
}

// Whether b outweighs the rows that go in and come out. If so, threads keep to their own parts of
// b, which are weights that they also update; otherwise to their own samples.
template <class T>
bool b_outweighs_rows(const MatMul<T>& p) {
    return p.depth * p.columns > p.rows * (p.depth + p.columns);
}

// A weight gradient sums over a batch, and a few samples' input gradients over the rows of a weight
// matrix. Either way, each part of that sum is already in the cache of the thread that made it.
template <class T>
Size chunks_of_depth(const MatMul<T>& p) {
    const bool sums_rows =
        p.b.column_stride == 1 && (p.a.column_stride != 1 || b_outweighs_rows(p));
    if (!sums_rows || p.start || p.c_stride != p.columns || p.depth < 32 ||
        cycles_of(p) < 2 * least_share) {
        return 1;
    }
    const Size operands_per_result = p.depth * (p.rows + p.columns) / (p.rows * p.columns);
    return operands_per_result >= 64 ? 4 : operands_per_result >= 2 ? 2 : 1;
}

// Each thread packs all of the operand that is not split, so the longer side is split. Rows are
// favoured, as they are usually samples that the same thread has just worked on.
template <class T>
bool splits_rows(const MatMul<T>& p) {
    const bool b_is_small = p.depth * p.columns * Size(sizeof(T)) <= tuning.block_bytes / 2;
    // The rows of a weight gradient are shared out as their update will be.
    const bool is_gradient = p.a.column_stride != 1 && 4 * p.rows >= p.columns;
    return p.rows > p.columns ||
           (((b_is_small && !b_outweighs_rows(p)) || is_gradient) && p.rows >= 32);
}

// The strips of a result, whole rows or whole columns, that threads share out.
template <class T>
class Strips {
  public:
    Strips(const MatMul<T>& p, bool of_rows, Sparse sparse, Size threads) : of_rows_(of_rows) {
        // Skipping zeros pays only in a wide tile, so that side is not cut thin.
        const Size wide = threads * 8 * width<T>;
        if (sparse == Sparse::a && p.columns < wide) of_rows_ = true;
        if (sparse == Sparse::b && p.rows < wide) of_rows_ = false;
        size_ = of_rows_ ? 4 : std::max<Size>(2 * width<T>, cache_line / sizeof(T));
        count_ = ceil_divide(of_rows_ ? p.rows : p.columns, size_);
    }

    Size count() const { return count_; }

    MatMul<T> of(const MatMul<T>& p, Range strips) const {
        const Size begin = strips.begin * size_, end = strips.end * size_;
        return of_rows_ ? p.part(begin, std::min(end, p.rows), 0, p.columns)
                        : p.part(0, p.rows, begin, std::min(end, p.columns));
    }

  private:
    bool of_rows_;
    Size size_, count_;
};

// Calls method(part) on parts of at most `most_depth`, and adds up what they make.
template <class T, class Method>
void in_short_sums(const MatMul<T>& whole, Size most_depth, const Method& method) {
    const Totals<T> c{whole.c, whole.rows, whole.columns, whole.c_stride};
    sum_in_pieces({0, whole.depth}, most_depth, c, [&](Range depth, const Totals<T>& totals) {
        method(whole.terms(depth, totals.data, totals.stride));
    });
}

// `thin_edge` is said of the whole product, so that no strip of it is summed in another way.
template <class T>
void multiply_by_rows_of_b(const MatMul<T>& p, Sparse sparse, bool thin_edge) {
    in_short_sums(p, longest_sum, [=](MatMul<T> part) {
        if (const Size edge = thin_edge ? part.columns % width<T> : 0) {
            multiply_edge(part.part(0, part.rows, part.columns - edge, part.columns));
            if ((part.columns -= edge) == 0) return;
        }
        sparse == Sparse::neither ? multiply_by_panels(part) : multiply_sparsely(part, sparse);
    });
}

template <class T>
void multiply_in_chunks(const MatMul<T>& whole, const Epilogue<T>& epilogue, Size chunks) {
    const PartialSums<T> sums(whole.c, whole.rows * whole.columns, whole.depth, chunks);
    const Sparse sparse = sparse_operand(whole);
    const Strips<T> strips(whole, false, sparse, ceil_divide(thread_count(), sums.chunks()));
    const Size tasks = sums.chunks() * strips.count();
    parallel_shares(tasks, ceil_divide(cycles_of(whole), tasks), [&](Size begin, Size end) {
        for_runs(begin, end, strips.count(), [&](Size chunk, Range own) {
            const MatMul<T> part = whole.terms(sums.items(chunk), sums[chunk], whole.c_stride);
            multiply_by_rows_of_b(strips.of(part, own), sparse, has_thin_edge(whole));
        });
    });
    sums.finish();
    if (!whole.activation && !epilogue.addend) return;
    parallel_for(whole.rows, 4 * whole.columns / width<T>, [&](Size begin, Size end) {
        finish(whole.part(begin, end, 0, whole.columns), epilogue, whole.c);
    });
}

template <class T, class Method>
void in_strips(const MatMul<T>& whole, const Epilogue<T>& epilogue, Sparse sparse,
               const Method& method) {
    const Strips<T> strips(whole, splits_rows(whole), sparse, thread_count());
    parallel_shares(strips.count(), ceil_divide(cycles_of(whole), strips.count()),
                    [&](Size begin, Size end) {
                        const MatMul<T> part = strips.of(whole, {begin, end});
                        method(part);
                        finish(part, epilogue, whole.c);
                    });
}

template <class T>
[[gnu::noinline]] void multiply_large(const MatMul<T>& whole, const Epilogue<T>& epilogue) {
    if (const Size chunks = chunks_of_depth(whole); chunks > 1)
        return multiply_in_chunks(whole, epilogue, chunks);
    if (!prefers_dots(whole)) return multiply_in_order(whole, epilogue, has_thin_edge(whole));
    in_strips(whole, epilogue, Sparse::neither, [](const MatMul<T>& part) {
        in_short_sums(part, longest_sum * width<T>, multiply_by_dots<T>);
    });
}

}  // namespace

// The costs are in vector multiplications.
template <class T>
bool has_thin_edge(const MatMul<T>& p) {
    constexpr Size call = 400;
    const Size edge = p.columns % width<T>, by_panels = p.rows * p.depth;
    if (edge == 0 || p.columns < width<T> || p.fast || by_panels <= call) return false;
    if (p.a.column_stride != 1) {
        const Size vectors = ceil_divide(p.rows, width<T>);
        const Size products = p.depth * std::max((edge + 1) * vectors, Size{8});
        return !p.start && call + products + 3 * p.rows * edge < by_panels;
    }
    const Size turning = p.b.row_stride == 1 ? -2 * p.depth : 4 * p.depth;
    const Size each = ceil_divide(p.depth, width<T>) * 3 / 2 + 5;
    return call + turning + p.rows * edge * each < by_panels;
}

template <class T>
void multiply_edge(const MatMul<T>& edge) {
    if (edge.a.column_stride != 1) return through_transpose(edge, multiply_by_panels<T>);
    if (edge.b.row_stride == 1) return multiply_by_dots(edge);
    const Size stride = round_up(edge.depth, width<T>);
    const Workspace<T> columns(edge.columns * stride);
    pack<T>(edge.b.transposed(), edge.columns, edge.depth, columns, stride);
    MatMul<T> turned = edge;
    turned.b = row_major<T>(columns, stride).transposed();
    multiply_by_dots(turned);
}

// Rounding to bfloat16 costs a copy of both operands, which only a large product repays, and its
// pairs come in whole vectors. Skipping zeros, which it cannot do, may save more.
template <class T>
bool is_fast(const MatMul<T>& p) {
    const bool is_large = std::min(p.rows, p.depth) >= 32 && p.columns >= 64 &&
                          p.rows * p.columns * p.depth >= 1 << 21;
    return p.fast && sizeof(T) == 4 && has_bfloat16() && is_large &&
           4 * round_up(p.depth, 2 * width<T>) <= 5 * p.depth &&
           sparse_operand(p) == Sparse::neither;
}

template <class T>
void multiply_in_order(const MatMul<T>& whole, const Epilogue<T>& epilogue, bool thin_edge) {
    const Sparse sparse = sparse_operand(whole);
    in_strips(whole, epilogue, sparse,
              [&](const MatMul<T>& part) { multiply_by_rows_of_b(part, sparse, thin_edge); });
}

template <class T>
void multiply(const MatMul<T>& p, const Epilogue<T>& epilogue) {
    if (p.rows == 0 || p.columns == 0) return;
    if (p.fast && !is_fast(p)) {
        MatMul<T> strict = p;
        strict.fast = false;
        return multiply(strict, epilogue);
    }
    if (is_too_narrow(p)) {
        through_transpose(p, [](const MatMul<T>& turned) { multiply(turned); });
    } else if (is_streamed(p)) {
        in_short_sums(p, 8 * longest_sum,
                      [](const MatMul<T>& part) { multiply_streamed(part, false); });
    } else if (cycles_of(p) >= 2 * least_share) {
        return multiply_large(p, epilogue);
    } else if (prefers_dots(p)) {
        multiply_by_dots(p);
    } else if (has_thin_edge(p)) {
        multiply_by_rows_of_b(p, Sparse::neither, true);
    } else {
        multiply_by_panels(p);
    }
    finish(p, epilogue, p.c);
}

template bool is_fast(const MatMul<float>&);
template bool is_fast(const MatMul<double>&);
template bool has_thin_edge(const MatMul<float>&);
template bool has_thin_edge(const MatMul<double>&);
template void multiply_edge(const MatMul<float>&);
template void multiply_edge(const MatMul<double>&);
template void multiply_in_order(const MatMul<float>&, const Epilogue<float>&, bool);
template void multiply_in_order(const MatMul<double>&, const Epilogue<double>&, bool);
template void multiply(const MatMul<float>&, const Epilogue<float>&);
template void multiply(const MatMul<double>&, const Epilogue<double>&);

void define_matmul(OperationTable& table) {
    define<matmul<float>, matmul<double>>(
        table, "matmul",
        "a b bias? c rows columns depth transpose_a transpose_b fast activation "
        "addend? saved? activated?");
}

}  // namespace grenade::GRENADE_ISA
