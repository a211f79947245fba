// Products in a loop, whose right operand is the same in every iteration and so is packed once
// before it. No sum's order depends on the number of rows, so threads may share a loop's samples
// out.
#include "kernels/matmul/packed.hpp"
#include "runtime/operation.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {
namespace {

// The right operand, and how the whole loop uses it.
struct Repeated {
    static constexpr const char* kinds = "iiiii";
    Size depth, columns, is_transposed, rows, iterations;

    template <class T>
    Matrix<T> matrix(const T* b) const {
        return dense(b, depth, columns, is_transposed);
    }
    bool is_packed() const { return rows >= 16 || iterations >= 16 || rows * iterations >= 16; }

    // Such a matrix is packed as its transpose, for dot products.
    template <class T>
    bool is_narrow() const {
        return columns * (ceil_divide(depth, width<T>) + 5) <
               depth * ceil_divide(columns, width<T>);
    }
    // A tile of few rows has to be wide to keep enough sums in flight.
    template <class T>
    Size panel() const {
        return (rows <= 2 ? 4 : tuning.product_vectors) * width<T>;
    }
};

template <class T>
void pack_repeated(const T* b, T* packed, Repeated r) {
    if (!r.is_packed()) return;
    if (r.is_narrow<T>()) {
        const Size stride = round_up(r.depth, width<T>);
        return pack(r.matrix(b).transposed(), r.columns, r.depth, packed, stride);
    }
    Packed<T>{packed, r.depth, r.columns, r.panel<T>()}.fill_from(r.matrix(b));
}

template <class T>
void multiply_by_packed(MatMul<T> whole, const T* packed, const Repeated& r) {
    if (r.is_narrow<T>()) {
        whole.b = row_major(packed, round_up(r.depth, width<T>)).transposed();
        return multiply_by_dots(whole);
    }
    // Rows come in bands that stay in the L2 cache while each panel passes over them.
    const Size panel = r.panel<T>(), band = 96;
    const Packed<const T> b{packed, r.depth, r.columns, panel};
    const Size cycles = std::max<Size>(whole.rows, 8) * r.depth * panel / (2 * width<T>);
    parallel_blocks(r.columns, panel, cycles, [&](Size begin, Size end) {
        for (Size row = 0; row < whole.rows; row += band) {
            for (Size column = begin; column < end; column += panel) {
                MatMul<T> part = whole.part(row, std::min(row + band, whole.rows), column,
                                            std::min(column + panel, end));
                part.b = row_major(b.at(0, column), b.stride(column));
                multiply_in_place(part);
            }
        }
    });
}

template <class T>
void matmul_repeated(const T* a, const T* b, const T* packed, const T* bias, T* c, Size rows,
                     Repeated r, Activation activation, const T* addend, const T* saved,
                     T* activated) {
    if (rows == 0) return;
    const MatMul<T> product{.a = row_major(a, r.depth),
                            .b = r.matrix(b),
                            .c = c,
                            .c_stride = r.columns,
                            .rows = rows,
                            .columns = r.columns,
                            .depth = r.depth,
                            .start = bias};
    if (r.is_packed()) {
        multiply_by_packed(product, packed, r);
    } else {
        r.is_transposed ? multiply_by_dots(product) : multiply_by_panels(product);
    }
    Epilogue<T>{addend, saved, activated}.apply(activation, c, 0, rows * r.columns);
}

}  // namespace

void define_repeated(OperationTable& table) {
    define<pack_repeated<float>, pack_repeated<double>>(table, "pack_repeated",
                                                        "b packed repeated");
    define<matmul_repeated<float>, matmul_repeated<double>>(
        table, "matmul_repeated",
        "a b packed bias? c rows repeated activation addend? saved? activated?");
}

}  // namespace grenade::GRENADE_ISA
