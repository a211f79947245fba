// Matrix products. Each element of a result is summed in an order that the shapes alone decide.
#pragma once

#include "kernels/elementwise/activation.hpp"
#include "kernels/simd/shuffle.hpp"
#include "runtime/interrupt.hpp"
#include "runtime/memory.hpp"

namespace grenade::GRENADE_ISA {

// One of the two strides is 1.
template <class T>
struct Matrix {
    const T* data;
    Size row_stride, column_stride;

    Matrix from(Size row, Size column) const {
        return {data + row * row_stride + column * column_stride, row_stride, column_stride};
    }
    Matrix transposed() const { return {data, column_stride, row_stride}; }
};

template <class T>
Matrix<T> row_major(const T* data, Size stride) {
    return {data, stride, 1};
}

// A matrix with no gaps, which may be stored as its transpose.
template <class T>
Matrix<T> dense(const T* data, Size rows, Size columns, bool is_transposed) {
    return is_transposed ? row_major(data, rows).transposed() : row_major(data, columns);
}

// c = activation(start + a b), where a is rows × depth and b is depth × columns.
template <class T>
struct MatMul {
    Matrix<T> a, b;
    T* c;
    Size c_stride;
    Size rows, columns, depth;
    const T* start = nullptr;  // null for zeros; a bias if its stride is 0; or c itself
    Size start_stride = 0;
    Activation activation = {};
    bool fast = false;  // may round a and b to bfloat16

    MatMul part(Size row, Size row_end, Size column, Size column_end) const {
        MatMul part = *this;
        part.a = a.from(row, 0);
        part.b = b.from(0, column);
        part.c += row * c_stride + column;
        part.rows = row_end - row;
        part.columns = column_end - column;
        if (start) part.start += row * start_stride + column;
        return part;
    }
    // The sums over a range of the depth, into `target`. The first range has the `start`.
    MatMul terms(Range range, T* target, Size stride) const {
        MatMul part = *this;
        part.a = a.from(0, range.begin), part.b = b.from(range.begin, 0), part.depth = range.size();
        part.c = target, part.c_stride = stride;
        if (range.begin > 0) part.start = nullptr;
        return part;
    }
    // cᵀ = bᵀ aᵀ, into `target`.
    MatMul transposed(T* target) const {
        return {.a = b.transposed(),
                .b = a.transposed(),
                .c = target,
                .c_stride = rows,
                .rows = columns,
                .columns = rows,
                .depth = depth};
    }
    Size cycles() const { return rows * ceil_divide(columns, width<T>) * depth / 2; }
    // With few rows the time goes to streaming b, not to arithmetic.
    Size streaming_cycles() const { return 4 * depth * columns / width<T>; }
    // For poll_interrupt. With little depth the time goes to writing c, perhaps to fresh pages.
    Size most_cycles() const { return cycles() + streaming_cycles() + 2 * rows * columns; }
};

// What else is done to a part of c while that is in the cache. Each array is laid out as c is, and
// may be null.
template <class T>
struct Epilogue {
    const T* addend;  // which comes before the activation
    const T* saved;   // with this, c is multiplied by the activation's slope instead
    T* activated;     // with this, c is kept as it is and the activation goes here

    // For `count` elements from c[offset].
    void apply(const Activation& activation, T* c, Size offset, Size count) const {
        T* const own = c + offset;
        if (addend) add_to(addend + offset, own, count);
        if (saved) return apply_activation_backward(activation, saved + offset, own, own, count);
        if (activation)
            apply_activation(activation, own, activated ? activated + offset : own, count);
    }
};

// Applies it to a part of the product whose result starts at `c`.
template <class T>
void finish(const MatMul<T>& part, const Epilogue<T>& epilogue, T* c) {
    if (!part.activation && !epilogue.addend) return;
    // Whole rows are one run, which is taken a cacheful at a time.
    const Size most = part.c_stride == part.columns ? ceil_divide(4096, part.columns) : 1;
    Pacer pace;
    for (Size row = 0; row < part.rows; row += most) {
        const Size count = std::min(most, part.rows - row) * part.columns;
        epilogue.apply(part.activation, c, part.c - c + row * part.c_stride, count);
        pace(count);
    }
}

template <class T>
void multiply(const MatMul<T>& product, const Epilogue<T>& epilogue = {});

// The same by panels, which add each element's terms one after another, but for any thin edge.
template <class T>
void multiply_in_order(const MatMul<T>& product, const Epilogue<T>& epilogue, bool thin_edge);

// Panels need b transposed first, which costs as much as some more rows, and waste the lanes of a
// narrow result; dot products pay for a horizontal sum each. Both are in vector multiplications.
template <class T>
bool prefers_dots(const MatMul<T>& p, Size rows_that_packing_costs = 8) {
    if (p.a.column_stride != 1 || p.b.row_stride != 1) return false;
    const Size rows = p.rows + rows_that_packing_costs;
    const Size by_panels = p.depth * ceil_divide(p.columns, width<T>) * rows;
    const Size by_dots = p.rows * p.columns * (ceil_divide(p.depth, width<T>) * 9 / 8 + 5);
    return by_dots < by_panels;
}

// Whether it may round to bfloat16, and would gain by that.
template <class T>
bool is_fast(const MatMul<T>& product);

// A few columns past the last whole vector cost the panels as much as a whole one. They may do
// better as a narrow product of their own, which `multiply_edge` makes.
template <class T>
bool has_thin_edge(const MatMul<T>& product);
template <class T>
void multiply_edge(const MatMul<T>& edge);

// One row times a large b with no gaps between its lines, on all threads, without the activation.
// `backwards` says at which end of its part of b each thread starts.
template <class T>
void multiply_streamed(const MatMul<T>& product, bool backwards);

// Calls body(block) on blocks of at most `rows` × `depth` of a, in the order that sums need.
template <class T, class Body>
void for_blocks(const MatMul<T>& p, Size rows, Size depth, const Body& body) {
    for (Size row = 0; row < p.rows; row += rows) {
        const MatMul<T> band = p.part(row, std::min(row + rows, p.rows), 0, p.columns);
        for (Size k = 0; k == 0 || k < p.depth; k += depth) {
            MatMul<T> block = band;
            block.a = band.a.from(0, k);
            block.b = band.b.from(k, 0);
            block.depth = std::min(depth, p.depth - k);
            if (k > 0) block.start = block.c, block.start_stride = block.c_stride;
            body(block);
            poll_interrupt(block.most_cycles());
        }
    }
}

// The size of the fewest equal blocks of at most `most` that cover `count`.
inline Size even_block(Size count, Size most) {
    return count <= most ? std::max<Size>(count, 1) : ceil_divide(count, ceil_divide(count, most));
}

// c = start + Σ factors[k] rows[k], along one row. The factors wait in registers, so this is the
// way for next to no depth. start(i, n) gives a vector.
template <int depth, class T, class Start>
INLINE void combine_rows(const T* factors, Size factor_stride, const T* const* rows, T* c,
                         Size columns, const Start& start) {
    Vec<T> held[depth];
    unroll<depth>([&](auto k) INLINED { held[k] = splat(factors[k * factor_stride]); });
    for_vectors<T>(columns, [&](Size i, auto n) INLINED {
        Vec<T> sum = start(i, n);
        unroll<depth>([&](auto k) INLINED { sum = fma(held[k], load(rows[k] + i, n), sum); });
        store(c + i, sum, n);
    });
}

// The methods, each on the calling thread and without the activation.

// Dot products of a's rows and b's columns, both contiguous. Nothing is copied.
template <class T>
void multiply_by_dots(const MatMul<T>& product);

// Rows of b, scaled by single elements of a. Operands are repacked where that pays.
template <class T>
void multiply_by_panels(const MatMul<T>& product);

// The same with no copies or blocking. Unless `loads_part_vectors`, the rows of b must be readable
// in whole vectors.
constexpr bool loads_part_vectors = vector_bytes >= 32;
template <class T>
void multiply_in_place(const MatMul<T>& product);

// Fetches the panel that comes next, a little in each step of the tiles that work on this one.
class Lookahead {
  public:
    Lookahead() = default;
    Lookahead(const void* next, Size bytes_per_step, Size rows)
        : next_(static_cast<const char*>(next)),
          stride_(std::min(cache_line, ceil_divide(bytes_per_step, ceil_divide(rows, 6)))) {}

    INLINE void step() {
        __builtin_prefetch(next_, 0, 2);
        next_ += stride_;
    }

  private:
    const char* next_;
    Size stride_;
};

// The same for one packed panel, which has yet to come from memory.
template <class T>
void multiply_panel(const MatMul<T>& product, Lookahead& lookahead);

// The same sums, less the terms in which one operand is zero. For b, there must be no `start`.
enum class Sparse { neither, a, b };
template <class T>
void multiply_sparsely(const MatMul<T>& product, Sparse operand);

// The operand, if any, whose zeros are worth skipping, to judge by a sample of its elements.
template <class T>
Sparse sparse_operand(const MatMul<T>& product);

// Makes c by way of its transpose, which method(cᵀ = bᵀ aᵀ) computes.
template <class T, class Method>
void through_transpose(const MatMul<T>& p, const Method& method) {
    const Workspace<T> turned(p.columns * p.rows);
    method(p.transposed(turned));
    transpose<T>(turned, p.rows, p.c, p.c_stride, p.columns, p.rows, p.columns);
}

// Copies a block of `source` to rows of `stride` elements, with zeros up to a whole vector.
template <class T>
void pack(Matrix<T> source, Size rows, Size columns, T* target, Size stride);

}  // namespace grenade::GRENADE_ISA
