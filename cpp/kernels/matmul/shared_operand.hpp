#pragma once

#include "kernels/matmul/matmul.hpp"

namespace grenade::GRENADE_ISA {

// A right operand that many products share, as the steps of a recurrence do. It is packed once,
// if that pays. Its columns form `groups` equal groups, which are multiplied in like ranges.
template <class T>
class SharedOperand {
  public:
    SharedOperand(Matrix<T> b, Size depth, Size groups, Size group_columns, Size rows, Size uses);

    // A range of columns starts at a multiple of this. A streamed product is a single range, and
    // shares itself among the threads.
    Size panel_width() const { return panel_width_; }

    // Replaces `product.b`, and works on `columns` of every group. Going
    // `backwards` every other time, it starts on the panels that the last time left in the cache.
    void multiply(MatMul<T> product, Range columns, bool backwards) const;

  private:
    Matrix<T> b_;
    Size depth_, groups_, group_columns_;
    bool streamed_, packed_;
    Size panel_width_, group_panels_;
    Workspace<T> panels_;
};

}  // namespace grenade::GRENADE_ISA
