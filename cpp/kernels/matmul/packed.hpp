#pragma once

#include "kernels/matmul/matmul.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {

// A right operand as panels of columns, one after another. The last is padded to whole vectors.
template <class T>
struct Packed {
    T* data;
    Size depth, columns, panel;

    // Of the panel that starts at `column`.
    Size stride(Size column) const { return std::min(panel, round_up(columns - column, width<T>)); }
    T* at(Size k, Size column) const { return data + column * depth + k * stride(column); }

    void fill_from(Matrix<std::remove_const_t<T>> b) const {
        parallel_blocks(columns, panel, depth * panel / 2, [&](Size begin, Size end) {
            for (Size column = begin; column < end; column += panel) {
                pack(b.from(0, column), depth, std::min(panel, end - column), at(0, column),
                     stride(column));
            }
        });
    }
};

}  // namespace grenade::GRENADE_ISA
