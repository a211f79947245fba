// Chooses a method for each matrix product and shares it among the threads.
#include "kernels/matmul.hpp"

#include "kernels/shuffle.hpp"
#include "kernels/sums.hpp"
#include "runtime/operation.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {
namespace {

// Panels need b transposed first and waste the lanes of a narrow result; dot products pay for a
// horizontal sum each. Both costs are counted in vector multiplications.
template <class T>
bool prefers_dots(const Product<T>& p) {
    if (p.a.column_stride != 1 || p.b.row_stride != 1) return false;
    const Size by_panels = p.depth * ceil_divide(p.columns, width<T>) * (p.rows + 8);
    const Size by_dots = p.rows * p.columns * (ceil_divide(p.depth, width<T>) * 9 / 8 + 5);
    return by_dots < by_panels;
}

template <class T>
void activate_result(const Product<T>& p) {
    if (!p.activation) return;
    if (p.c_stride == p.columns)
        return apply_activation(p.activation, p.c, p.c, p.rows * p.columns);
    for (T* row = p.c; row < p.c + p.rows * p.c_stride; row += p.c_stride) {
        apply_activation(p.activation, row, row, p.columns);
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

// Rounding to bfloat16 costs a copy of both operands, which only a large product repays.
template <class T>
bool is_fast(const Product<T>& p) {
    return p.fast && std::min({p.rows, p.columns, p.depth}) >= 32;
}

// With few rows the time goes to streaming b, not to arithmetic.
template <class T>
Size cycles_of(const Product<T>& p) {
    return std::max(p.cycles(), 4 * p.depth * p.columns / width<T>);
}

// Whether b outweighs the rows that go in and come out. If so, threads keep to their own parts of
// b, which are weights that they also update; otherwise to their own samples.
template <class T>
bool b_outweighs_rows(const Product<T>& p) {
    return p.depth * p.columns > p.rows * (p.depth + p.columns);
}

// A weight gradient sums over a batch, and a few samples' input gradients over the rows of a weight
// matrix. Either way, each part of that sum is already in the cache of the thread that made it.
template <class T>
Size chunks_of_depth(const Product<T>& p) {
    const bool sums_rows =
        p.b.column_stride == 1 && (p.a.column_stride != 1 || b_outweighs_rows(p));
    if (!sums_rows || p.start || p.c_stride != p.columns || p.depth < 32 ||
        cycles_of(p) < 2 * least_cycles_per_thread) {
        return 1;
    }
    const Size operands_per_result = p.depth * (p.rows + p.columns) / (p.rows * p.columns);
    return operands_per_result >= 64 ? 4 : operands_per_result >= 2 ? 2 : 1;
}

template <class T>
constexpr Size column_block = std::max<Size>(2 * width<T>, cache_line / sizeof(T));

template <class T>
void multiply_in_chunks(const Product<T>& whole, Size chunks) {
    const PartialSums<T> sums(whole.c, whole.rows * whole.columns, whole.depth, chunks);
    const Size blocks = ceil_divide(whole.columns, column_block<T>), tasks = sums.chunks() * blocks;
    parallel_for(tasks, ceil_divide(cycles_of(whole), tasks), [&](Size begin, Size end) {
        for_runs(begin, end, blocks, [&](Size chunk, Range own) {
            const Size first = sums.first_item(chunk);
            Product<T> part = whole;
            part.a = whole.a.from(0, first), part.b = whole.b.from(first, 0), part.c = sums[chunk];
            part.depth = sums.first_item(chunk + 1) - first;
            multiply_by_panels(part.part(0, whole.rows, own.begin * column_block<T>,
                                         std::min(own.end * column_block<T>, whole.columns)));
        });
    });
    sums.finish();
    activate_result(whole);
}

// cᵀ = bᵀ aᵀ, for a result too narrow to fill a vector.
template <class T>
void multiply_transposed(const Product<T>& p) {
    const Workspace<T> turned(p.columns * p.rows);
    multiply<T>({p.b.transposed(), p.a.transposed(), turned, p.rows, p.columns, p.rows, p.depth});
    transpose<T>(turned, p.rows, p.c, p.c_stride, p.columns, p.rows, p.columns);
    activate_result(p);
}

}  // namespace

template <class T>
void multiply(const Product<T>& given) {
    if (given.rows == 0 || given.columns == 0) return;
    if (given.a.column_stride != 1 && !given.start && 2 * given.columns <= width<T> &&
        given.rows > width<T>) {
        return multiply_transposed(given);
    }
    Product<T> whole = given;
    whole.fast = is_fast(given);
    if (const Size chunks = chunks_of_depth(whole); chunks > 1)
        return multiply_in_chunks(whole, chunks);
    const bool dots = prefers_dots(whole);
    const auto run = [&](const Product<T>& part) {
        dots ? multiply_by_dots(part) : multiply_by_panels(part);
        activate_result(part);
    };
    const Size cycles = cycles_of(whole);
    if (cycles < 2 * least_cycles_per_thread) return run(whole);
    // Each thread packs all of the operand that is not split, so the longer side is split. Rows are
    // favoured, as they are usually samples that the same thread has just worked on.
    const bool b_is_small = whole.depth * whole.columns * Size(sizeof(T)) <= tuning.block_bytes / 2;
    // The rows of a weight gradient are shared out as their update will be.
    const bool is_gradient = whole.a.column_stride != 1 && 4 * whole.rows >= whole.columns;
    if (whole.rows > whole.columns ||
        (((b_is_small && !b_outweighs_rows(whole)) || is_gradient) && whole.rows >= 32)) {
        constexpr Size block = 4;
        parallel_blocks(
            whole.rows, block, ceil_divide(cycles * block, whole.rows),
            [&](Size begin, Size end) { run(whole.part(begin, end, 0, whole.columns)); });
    } else {
        parallel_blocks(whole.columns, column_block<T>,
                        ceil_divide(cycles * column_block<T>, whole.columns),
                        [&](Size begin, Size end) { run(whole.part(0, whole.rows, begin, end)); });
    }
}

template <class T>
SharedOperand<T>::SharedOperand(Matrix<T> b, Size depth, Size groups, Size group_columns, Size rows,
                                Size uses)
    : b_(b),
      depth_(depth),
      groups_(groups),
      group_columns_(group_columns),
      // A tile of few rows has to be wide to keep enough sums in flight.
      panel_width_((rows <= 2 ? 4 : tuning.product_vectors) * width<T>),
      group_panels_(ceil_divide(group_columns, panel_width_)),
      packed_(rows * uses >= 16),
      panels_(packed_ ? groups * group_panels_ * panel_width_ * depth : 0) {
    if (!packed_) return;
    parallel_for(group_panels_ * groups, depth * panel_width_ / 2, [&](Size begin, Size end) {
        // Contiguous rows are read a few at a time, right across this thread's panels.
        const Size band = b.column_stride == 1 ? 16 : depth;
        for (Size k = 0; k < depth; k += band) {
            for (Size panel = begin; panel < end; ++panel) {
                const Size column = panel / groups * panel_width_;
                pack(b.from(k, panel % groups * group_columns + column), std::min(band, depth - k),
                     std::min(panel_width_, group_columns - column),
                     panels_ + (panel * depth + k) * panel_width_, panel_width_);
            }
        }
    });
}

template <class T>
void SharedOperand<T>::multiply(Product<T> product, Range columns, bool backwards) const {
    product.b = b_;
    const auto part_of = [&](Size group, Size first, Size last) {
        const Size offset = group * group_columns_;
        return product.part(0, product.rows, offset + first, offset + last);
    };
    for (Size group = 0; !packed_ && group < groups_; ++group) {
        const Product<T> part = part_of(group, columns.begin, columns.end);
        b_.row_stride == 1 ? multiply_by_dots(part) : multiply_by_panels(part);
    }
    const Size first = columns.begin / panel_width_, end = ceil_divide(columns.end, panel_width_);
    for (Size i = first; packed_ && i < end; ++i) {
        const Size panel = backwards ? first + end - 1 - i : i, column = panel * panel_width_;
        for (Size group = 0; group < groups_; ++group) {
            Product<T> part = part_of(group, column, std::min(column + panel_width_, columns.end));
            part.b = row_major<T>(panels_ + (panel * groups_ + group) * panel_width_ * depth_,
                                  panel_width_);
            multiply_in_place(part);
        }
    }
}

template void multiply(const Product<float>&);
template void multiply(const Product<double>&);
template class SharedOperand<float>;
template class SharedOperand<double>;

void define_matmul(OperationTable& table) {
    define<matmul<float>, matmul<double>>(
        table, "matmul", "a b bias? c rows columns depth transpose_a transpose_b fast activation");
}

}  // namespace grenade::GRENADE_ISA
