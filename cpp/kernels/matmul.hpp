// Matrix products. Each element of a result is summed in an order that the shapes alone decide.
#pragma once

#include "kernels/activation.hpp"
#include "kernels/simd.hpp"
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

// c = activation(start + a b), where a is rows × depth and b is depth × columns.
template <class T>
struct Product {
    Matrix<T> a, b;
    T* c;
    Size c_stride;
    Size rows, columns, depth;
    const T* start = nullptr;  // null for zeros; a bias if its stride is 0; or c itself
    Size start_stride = 0;
    Activation activation = {};
    bool fast = false;  // may round a and b to bfloat16

    Product part(Size row, Size row_end, Size column, Size column_end) const {
        Product part = *this;
        part.a = a.from(row, 0);
        part.b = b.from(0, column);
        part.c += row * c_stride + column;
        part.rows = row_end - row;
        part.columns = column_end - column;
        if (start) part.start += row * start_stride + column;
        return part;
    }
    Size cycles() const { return rows * ceil_divide(columns, width<T>) * depth / 2; }
};

template <class T>
void multiply(const Product<T>& product);

// A right operand that many products share, as the steps of a recurrence do. It is packed once,
// if that pays. Its columns form `groups` equal groups, which are multiplied in like ranges.
template <class T>
class SharedOperand {
  public:
    SharedOperand(Matrix<T> b, Size depth, Size groups, Size group_columns, Size rows, Size uses);

    // A range of columns starts at a multiple of this.
    Size panel_width() const { return panel_width_; }

    // Replaces `product.b`, and works on `columns` of every group, on this thread. Going
    // `backwards` every other time, it starts on the panels that the last time left in the cache.
    void multiply(Product<T> product, Range columns, bool backwards) const;

  private:
    Matrix<T> b_;
    Size depth_, groups_, group_columns_, panel_width_, group_panels_;
    bool packed_;
    Workspace<T> panels_;
};

// The two methods, each on the calling thread and without the activation.

// Dot products of a's rows and b's columns, both contiguous. Nothing is copied.
template <class T>
void multiply_by_dots(const Product<T>& product);

// Rows of b, scaled by single elements of a. Operands are repacked where that pays.
template <class T>
void multiply_by_panels(const Product<T>& product);

// The same with no copies or blocking, for a b whose rows can be read in whole vectors.
template <class T>
void multiply_in_place(const Product<T>& product);

// Copies a block of `source` to rows of `stride` elements, with zeros up to a whole vector.
template <class T>
void pack(Matrix<T> source, Size rows, Size columns, T* target, Size stride);

}  // namespace grenade::GRENADE_ISA
