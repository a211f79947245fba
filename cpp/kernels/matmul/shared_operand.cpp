#include "kernels/matmul/shared_operand.hpp"

#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {

template <class T>
SharedOperand<T>::SharedOperand(Matrix<T> b, Size depth, Size groups, Size group_columns, Size rows,
                                Size uses)
    : b_(b),
      depth_(depth),
      groups_(groups),
      group_columns_(group_columns),
      streamed_(rows == 1 &&
                depth * groups * group_columns * Size(sizeof(T)) > 4 * tuning.block_bytes),
      packed_(!streamed_ && rows * uses >= 16),
      // A tile of few rows has to be wide to keep enough sums in flight.
      panel_width_(streamed_ ? group_columns : (rows <= 2 ? 4 : tuning.product_vectors) * width<T>),
      group_panels_(ceil_divide(group_columns, panel_width_)),
      panels_(packed_ ? groups * group_panels_ * panel_width_ * depth : 0) {
    if (!packed_) return;
    parallel_shares(group_panels_ * groups, depth * panel_width_ / 2, [&](Size begin, Size end) {
        // Contiguous rows are read a few at a time, right across this thread's panels.
        const Size band = b.column_stride == 1 ? 16 : depth;
        Pacer pace;
        for (Size k = 0; k < depth; k += band) {
            for (Size panel = begin; panel < end; ++panel) {
                const Size column = panel / groups * panel_width_;
                pack(b.from(k, panel % groups * group_columns + column), std::min(band, depth - k),
                     std::min(panel_width_, group_columns - column),
                     panels_ + (panel * depth + k) * panel_width_, panel_width_);
                pace(2 * band * panel_width_);
            }
        }
    });
}

template <class T>
void SharedOperand<T>::multiply(MatMul<T> product, Range columns, bool backwards) const {
    product.b = b_;
    if (streamed_) return multiply_streamed(product, backwards);
    const auto part_of = [&](Size group, Size first, Size last) {
        const Size offset = group * group_columns_;
        return product.part(0, product.rows, offset + first, offset + last);
    };
    for (Size group = 0; !packed_ && group < groups_; ++group) {
        const MatMul<T> part = part_of(group, columns.begin, columns.end);
        b_.row_stride == 1 ? multiply_by_dots(part) : multiply_by_panels(part);
    }
    const Size first = columns.begin / panel_width_, end = ceil_divide(columns.end, panel_width_);
    Pacer pace;
    for (Size i = first; packed_ && i < end; ++i) {
        const Size panel = backwards ? first + end - 1 - i : i, column = panel * panel_width_;
        for (Size group = 0; group < groups_; ++group) {
            MatMul<T> part = part_of(group, column, std::min(column + panel_width_, columns.end));
            part.b = row_major<T>(panels_ + (panel * groups_ + group) * panel_width_ * depth_,
                                  panel_width_);
            multiply_in_place(part);
            pace(part.rows * panel_width_ * depth_ / width<T>);
        }
    }
}

template class SharedOperand<float>;
template class SharedOperand<double>;

}  // namespace grenade::GRENADE_ISA
