// Chooses a method for each matrix product and shares it among the threads.
#include "kernels/matmul/matmul.hpp"

#include "kernels/simd/bfloat16.hpp"
#include "kernels/simd/sums.hpp"
#include "runtime/operation.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {
namespace {

// Panels need b transposed first and waste the lanes of a narrow result; dot products pay for a
// horizontal sum each. Both costs are counted in vector multiplications.
template <class T>
bool prefers_dots(const MatMul<T>& p) {
    if (p.a.column_stride != 1 || p.b.row_stride != 1) return false;
    const Size by_panels = p.depth * ceil_divide(p.columns, width<T>) * (p.rows + 8);
    const Size by_dots = p.rows * p.columns * (ceil_divide(p.depth, width<T>) * 9 / 8 + 5);
    return by_dots < by_panels;
}

template <class T>
void activate_result(const MatMul<T>& p) {
    if (!p.activation) return;
    if (p.c_stride == p.columns)
        return apply_activation(p.activation, p.c, p.c, p.rows * p.columns);
    Pacer pace;
    for (T* row = p.c; row < p.c + p.rows * p.c_stride; row += p.c_stride) {
        apply_activation(p.activation, row, row, p.columns);
        pace(p.columns);
    }
}

template <class T>
void matmul(const T* a, const T* b, const T* bias, T* c, Size rows, Size columns, Size depth,
            Size transpose_a, Size transpose_b, Size fast, Activation activation) {
    multiply<T>({.a = transpose_a ? row_major(a, rows).transposed() : row_major(a, depth),
                 .b = transpose_b ? row_major(b, depth).transposed() : row_major(b, columns),
                 .c = c,
                 .c_stride = columns,
                 .rows = rows,
                 .columns = columns,
                 .depth = depth,
                 .start = bias,
                 .activation = activation,
                 .fast = fast != 0});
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

// Rounding to bfloat16 costs a copy of both operands, which only a large product repays.
template <class T>
bool is_fast(const MatMul<T>& p) {
    return p.fast && sizeof(T) == 4 && has_bfloat16() &&
           std::min({p.rows, p.columns, p.depth}) >= 32;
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

template <class T>
void multiply_by_rows_of_b(const MatMul<T>& p, Sparse sparse) {
    in_short_sums(p, longest_sum, [=](const MatMul<T>& part) {
        sparse == Sparse::neither ? multiply_by_panels(part) : multiply_sparsely(part, sparse);
    });
}

template <class T>
void multiply_in_chunks(const MatMul<T>& whole, Size chunks) {
    const PartialSums<T> sums(whole.c, whole.rows * whole.columns, whole.depth, chunks);
    const Sparse sparse = sparse_operand(whole);
    const Strips<T> strips(whole, false, sparse, ceil_divide(thread_count(), sums.chunks()));
    const Size tasks = sums.chunks() * strips.count();
    parallel_shares(tasks, ceil_divide(cycles_of(whole), tasks), [&](Size begin, Size end) {
        for_runs(begin, end, strips.count(), [&](Size chunk, Range own) {
            const MatMul<T> part = whole.terms(sums.items(chunk), sums[chunk], whole.c_stride);
            multiply_by_rows_of_b(strips.of(part, own), sparse);
        });
    });
    sums.finish();
    activate_result(whole);
}

template <class T>
[[gnu::noinline]] void multiply_large(MatMul<T> whole) {
    whole.fast = is_fast(whole);
    if (const Size chunks = chunks_of_depth(whole); chunks > 1)
        return multiply_in_chunks(whole, chunks);
    const bool dots = prefers_dots(whole);
    const Sparse sparse = dots ? Sparse::neither : sparse_operand(whole);
    const Strips<T> strips(whole, splits_rows(whole), sparse, thread_count());
    parallel_shares(strips.count(), ceil_divide(cycles_of(whole), strips.count()),
                    [&](Size begin, Size end) {
                        const MatMul<T> part = strips.of(whole, {begin, end});
                        dots ? in_short_sums(part, longest_sum * width<T>, multiply_by_dots<T>)
                             : multiply_by_rows_of_b(part, sparse);
                        activate_result(part);
                    });
}

}  // namespace

template <class T>
void multiply(const MatMul<T>& p) {
    if (p.rows == 0 || p.columns == 0) return;
    if (is_too_narrow(p)) {
        through_transpose(p, multiply<T>);
    } else if (is_streamed(p)) {
        in_short_sums(p, 8 * longest_sum,
                      [](const MatMul<T>& part) { multiply_streamed(part, false); });
    } else if (p.fast || cycles_of(p) >= 2 * least_share) {
        return multiply_large(p);
    } else {
        prefers_dots(p) ? multiply_by_dots(p) : multiply_by_panels(p);
    }
    activate_result(p);
}

template void multiply(const MatMul<float>&);
template void multiply(const MatMul<double>&);

void define_matmul(OperationTable& table) {
    define<matmul<float>, matmul<double>>(
        table, "matmul", "a b bias? c rows columns depth transpose_a transpose_b fast activation");
}

}  // namespace grenade::GRENADE_ISA
