// Large triangular systems, for which NumPy has no routine. Halving the triangle again and again
// leaves nearly all of the work to matrix products.
#include "kernels/matmul/matmul.hpp"
#include "runtime/operation.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {
namespace {

constexpr Size smallest_side = 16;

// A product can add and not subtract. So x starts as -b, and each row holds a x - b, over the rows
// that are known so far, until it is known itself.
template <class T>
struct TriangularSystem {
    Matrix<T> a;
    bool is_lower;
    T* x;
    Size columns;

    void solve(Range rows) const {
        if (rows.size() <= smallest_side) return substitute(rows);
        const Size middle = rows.begin + round_up(rows.size() / 2, smallest_side);
        Range first{rows.begin, middle}, second{middle, rows.end};
        if (!is_lower) std::swap(first, second);
        solve(first);
        T* const rest = x + second.begin * columns;
        multiply<T>({.a = a.from(second.begin, first.begin),
                     .b = row_major<T>(x + first.begin * columns, columns),
                     .c = rest,
                     .c_stride = columns,
                     .rows = second.size(),
                     .columns = columns,
                     .depth = first.size(),
                     .start = rest,
                     .start_stride = columns});
        solve(second);
    }

    void substitute(Range rows) const {
        const Size count = rows.size();
        const auto row = [&](Size i) { return is_lower ? rows.begin + i : rows.end - 1 - i; };
        T triangle[smallest_side][smallest_side];
        for (Size i = 0; i < count; ++i) {
            for (Size k = 0; k <= i; ++k) triangle[i][k] = *a.from(row(i), row(k)).data;
        }
        parallel_blocks(columns, 4 * width<T>, 4 * count * count, [&](Size begin, Size end) {
            for_vectors<T>(end - begin, [&](Size j, auto n) INLINED {
                Vec<T> known[smallest_side];
                unroll<smallest_side>([&](auto i) INLINED {
                    if (i >= count) return;
                    T* const own = x + row(i) * columns + begin + j;
                    Vec<T> sum = load(own, n);
                    unroll<i>([&](auto k)
                                  INLINED { sum = fma(splat(triangle[i][k]), known[k], sum); });
                    store(own, known[i] = sum / -triangle[i][i], n);
                });
            });
        });
    }
};

// Turns b into the solution.
template <class T>
void solve_in_place(Matrix<T> a, bool is_lower, T* b, Size side, Size columns, bool spares_zeros) {
    T* const end = b + side * columns;
    if (spares_zeros && std::all_of(b, end, [](T each) { return each == 0; })) return;
    for (Size i = 0; i < side; ++i) {
        if (*a.from(i, i).data == 0) fail(Failure::Cause::linalg, "Singular matrix");
    }
    std::transform(b, end, b, [](T each) { return -each; });
    TriangularSystem<T>{a, is_lower, b, columns}.solve({0, side});
}

// The arguments are those of "solve".
template <class T>
void solve_triangular(const T* a, const T* b, T* x, Size count, Size side, Size columns, Name part,
                      Size transposed, Size shared, Size spares_zeros) {
    const Size size = side * columns;
    if (count * size == 0) return;
    const bool is_lower = (part == "lower"_name) != bool(transposed);
    if (shared && columns == 1) {  // the stack of vectors becomes one matrix
        const Workspace<T> turned(count * side);
        transpose<T>(b, side, turned, count, count, side, count);
        solve_in_place<T>(dense(a, side, side, transposed), is_lower, turned, side, count,
                          spares_zeros);
        return transpose<T>(turned, count, x, side, side, count, side);
    }
    const Size cycles = side * side * ceil_divide(columns, width<T>);
    parallel_teams(count, cycles, [&](Size begin, Size end) {
        for (Size i = begin; i < end; ++i) {
            copy(b + i * size, x + i * size, size);
            const auto own = dense(a + (shared ? 0 : i * side * side), side, side, transposed);
            solve_in_place(own, is_lower, x + i * size, side, columns, spares_zeros);
            poll_interrupt(cycles);
        }
    });
}

}  // namespace

void define_triangular(OperationTable& table) {
    define<solve_triangular<float>, solve_triangular<double>>(
        table, "solve_triangular", "a b x count side columns part transposed shared spares_zeros");
}

}  // namespace grenade::GRENADE_ISA
