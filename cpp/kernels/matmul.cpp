// Chooses a method for each matrix product and shares it among the threads.
#include "kernels/matmul.hpp"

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

}  // namespace

template <class T>
void multiply(const Product<T>& whole) {
    if (whole.rows == 0 || whole.columns == 0) return;
    const bool dots = prefers_dots(whole);
    const auto run = [&](Product<T> part) {
        // Rounding costs a copy of both operands, which only a large product repays.
        part.fast = whole.fast && std::min({whole.rows, whole.columns, whole.depth}) >= 32;
        dots ? multiply_by_dots(part) : multiply_by_panels(part);
        activate_result(part);
    };
    // With few rows the time goes to streaming b, not to arithmetic.
    const Size cycles = whole.cycles() + whole.depth * whole.columns / width<T> * 2;
    // Each thread repeats the packing of the operand that is not split, so split the longer side.
    if (whole.rows > whole.columns) {
        constexpr Size block = 12;
        parallel_blocks(whole.rows, block, cycles * block / whole.rows, [&](Size begin, Size end) {
            run(whole.part(begin, end, 0, whole.columns));
        });
    } else {
        constexpr Size block = std::max<Size>(2 * width<T>, cache_line / sizeof(T));
        parallel_blocks(whole.columns, block, cycles * block / whole.columns,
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
      group_panels_(ceil_divide(group_columns, panel_width)),
      // A few rows go as fast as b can be streamed, packed or not, unless b is tiny.
      packed_(rows * uses >= 16 && (rows > 2 || depth < 8 * width<T>)),
      panels_(packed_ ? groups * group_panels_ * panel_width * depth : 0) {
    if (!packed_) return;
    parallel_for(groups * group_panels_, depth * panel_width / 2, [&](Size begin, Size end) {
        for (Size panel = begin; panel < end; ++panel) {
            const Size column = panel % group_panels_ * panel_width;
            pack(b.from(0, panel / group_panels_ * group_columns + column), depth,
                 std::min(panel_width, group_columns - column),
                 panels_ + panel * panel_width * depth, panel_width);
        }
    });
}

template <class T>
void SharedOperand<T>::multiply(Product<T> product, Size begin, Size end) const {
    product.b = b_;
    for (Size group = 0; group < groups_; ++group) {
        const auto columns = [&](Size first, Size last) {
            const Size offset = group * group_columns_;
            return product.part(0, product.rows, offset + first, offset + last);
        };
        if (!packed_) {
            const Product<T> part = columns(begin, end);
            b_.row_stride == 1 ? multiply_by_dots(part) : multiply_by_panels(part);
            continue;
        }
        for (Size column = begin; column < end; column += panel_width) {
            Product<T> part = columns(column, std::min(column + panel_width, end));
            const Size panel = group * group_panels_ + column / panel_width;
            part.b = row_major<T>(panels_ + panel * panel_width * depth_, panel_width);
            multiply_panel(part);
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
