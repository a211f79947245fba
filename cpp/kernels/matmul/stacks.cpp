// Many independent products of one shape. A tiny product cannot fill a register tile, so there are
// several methods, and a cost estimate picks one from the shapes.
#include "kernels/matmul/matmul.hpp"
#include "runtime/operation.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {
namespace {

// The product `index` places after the first.
template <class T>
MatMul<T> later(MatMul<T> p, Size index) {
    p.a.data += index * p.rows * p.depth;
    p.b.data += index * p.depth * p.columns;
    p.c += index * p.rows * p.columns;
    return p;
}

constexpr int tiny_side = 4;

// All of b waits in scalar registers while a's rows pass by.
template <class T, int columns, int depth>
[[gnu::noinline]] void multiply_held(const MatMul<T> first, Size count) {
    T* c = first.c;
    for (Size index = 0; index < count; ++index) {
        const T* b = first.b.data + index * depth * columns;
        T held[depth * columns];
        unroll<depth * columns>([&](auto i) INLINED {
            held[i] = first.b.column_stride == 1 ? b[i] : b[i % columns * depth + i / columns];
        });
        const T* a = first.a.data + index * first.rows * depth;
        for (Size row = 0; row < first.rows; ++row, c += columns) {
            T factors[depth];
            unroll<depth>([&](auto k) INLINED {
                factors[k] = a[row * first.a.row_stride + k * first.a.column_stride];
            });
            unroll<columns>([&](auto j) INLINED {
                T sum = factors[0] * held[j];
                unroll<depth - 1>(
                    [&](auto k) INLINED { sum += factors[k + 1] * held[(k + 1) * columns + j]; });
                c[j] = sum;
            });
        }
    }
}

template <class T>
void multiply_tiny(const MatMul<T>& first, Size count) {
    with_constant<tiny_side>(first.columns, [&](auto columns) {
        with_constant<tiny_side>(first.depth, [&](auto depth) {
            multiply_held<T, decltype(columns)::value, depth>(first, count);
        });
    });
}

// Each lane works on a product of its own.
template <class T>
void multiply_interleaved(const MatMul<T>& first, Size count) {
    constexpr Size lanes = width<T>;
    const Size rows = first.rows, columns = first.columns, depth = first.depth;
    const Size a_size = rows * depth, b_size = depth * columns, c_size = rows * columns;
    alignas(cache_line) T memory[most_interleaved_elements * lanes];
    T *a = memory, *b = a + a_size * lanes, *c = b + b_size * lanes;
    const Size a_step = first.a.column_stride * lanes, b_step = first.b.row_stride * lanes;
    for (Size done = 0; done < count; done += lanes) {
        const MatMul<T> p = later(first, done);
        const Size present = std::min(lanes, count - done);
        transpose(p.a.data, a_size, a, lanes, present, a_size, lanes);
        transpose(p.b.data, b_size, b, lanes, present, b_size, lanes);
        for (Size i = 0; i < rows; ++i) {
            for (Size j = 0; j < columns; ++j) {
                const T *left = a + i * p.a.row_stride * lanes,
                        *right = b + j * p.b.column_stride * lanes;
                Vec<T> sum{};
                for (Size k = 0; k < depth; ++k)
                    sum = fma(load(left + k * a_step), load(right + k * b_step), sum);
                store(c + (i * columns + j) * lanes, sum);
            }
        }
        transpose<T>(c, lanes, p.c, c_size, c_size, present, c_size);
    }
}

// The elements of all the results, a vector of them at a time. Both operands run along the depth.
template <class T>
void multiply_as_dots(const MatMul<T>& first, Size count) {
    constexpr Size lanes = width<T>;
    const Size rows = first.rows, columns = first.columns, depth = first.depth;
    const T *a = first.a.data, *b = first.b.data;
    Size row = 0, column = 0;
    for (Size done = 0, total = count * rows * columns; done < total; done += lanes) {
        const Size present = std::min(lanes, total - done);
        const T *left[lanes], *right[lanes];
        Vec<T> sums[lanes];
        unroll<lanes>([&](auto i) INLINED {
            sums[i] = Vec<T>{};
            left[i] = i < present ? a : first.a.data;
            right[i] = i < present ? b + column * depth : first.b.data;
            if (i >= present || ++column < columns) return;
            column = 0, a += depth;
            if (++row == rows) row = 0, b += columns * depth;
        });
        for_vectors<T>(depth, [&](Size k, auto n) INLINED {
            unroll<lanes>([&](auto i) INLINED {
                sums[i] = fma(load(left[i] + k, n), load(right[i] + k, n), sums[i]);
            });
        });
        store(first.c + done, sum_each<lanes>(sums), present);
    }
}

template <class T>
void multiply_each(const MatMul<T>& first, Size count) {
    for (Size i = 0; i < count; ++i) multiply(later(first, i));
}

// Straight to the tiles, for a b that is small and lies in whole vectors.
template <class T>
void multiply_each_in_place(const MatMul<T>& first, Size count) {
    for (Size i = 0; i < count; ++i) multiply_in_place(later(first, i));
}

template <class T>
struct Method {
    void (*run)(const MatMul<T>& first, Size count);
    Size cycles;  // for each product
};

template <class T>
Method<T> quickest_method(const MatMul<T>& p, Size count) {
    const Size results = p.rows * p.columns, elements = results + (p.rows + p.columns) * p.depth;
    const Size packing = p.b.column_stride == 1 ? 0 : 40 + p.depth * p.columns / 2;
    Method<T> best{multiply_each<T>, 120 + packing + p.cycles() + elements / width<T>};
    const auto consider = [&](Method<T> method) {
        if (method.cycles < best.cycles) best = method;
    };
    if (p.b.column_stride == 1 && p.columns % width<T> == 0 &&
        elements * Size(sizeof(T)) <= tuning.panel_bytes) {
        consider({multiply_each_in_place<T>, 60 + p.cycles() + elements / width<T>});
    }
    if (p.columns <= tiny_side && p.depth <= tiny_side) {
        consider({multiply_tiny<T>, 2 + p.rows + results * p.depth / 2});
    }
    if (p.a.column_stride == 1 && p.b.row_stride == 1) {
        consider({multiply_as_dots<T>, results * (5 + 3 * p.depth / (2 * width<T>))});
    }
    if (elements <= most_interleaved_elements && 2 * count >= width<T>) {
        consider(
            {multiply_interleaved<T>, 30 + elements / 2 + results * (3 + 2 * p.depth) / width<T>});
    }
    return best;
}

template <class T>
void matmul_stacks(const T* a, const T* b, T* c, Size count, Size rows, Size columns, Size depth,
                   Size transpose_a, Size transpose_b) {
    if (count == 0 || rows == 0 || columns == 0) return;
    if (depth == 0) return fill(c, count * rows * columns);
    // A vector lies the same way whether or not it is transposed.
    if (rows == 1 || depth == 1) transpose_a = false;
    if (columns == 1 || depth == 1) transpose_b = columns == 1;
    MatMul<T> first{.a = transpose_a ? row_major(a, rows).transposed() : row_major(a, depth),
                    .b = transpose_b ? row_major(b, depth).transposed() : row_major(b, columns),
                    .c = c,
                    .c_stride = columns,
                    .rows = rows,
                    .columns = columns,
                    .depth = depth};
    if (columns == 1 && transpose_a) first = first.transposed(c);
    const Method<T> method = quickest_method(first, count);
    // A few large products are each shared among the threads.
    if (count < 8 && method.cycles > 16 * least_chunk) return multiply_each(first, count);
    const Size group = method.run == multiply_each<T> ? 1 : width<T>;
    parallel_for(ceil_divide(count, group), group * method.cycles, [&](Size begin, Size end) {
        method.run(later(first, begin * group), std::min(end * group, count) - begin * group);
    });
}

}  // namespace

void define_stacks(OperationTable& table) {
    define<matmul_stacks<float>, matmul_stacks<double>>(
        table, "matmul_stacks", "a b c count rows columns depth transpose_a transpose_b");
}

}  // namespace grenade::GRENADE_ISA
