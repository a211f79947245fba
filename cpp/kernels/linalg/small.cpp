// Stacks of small matrices, with one matrix in each lane. The arithmetic is in float64 whatever the
// dtype, as NumPy's is. It is not fused, and LU takes its steps in OpenBLAS's order, since rounding
// decides which matrices come out exactly singular.
#include "kernels/simd/elementary.hpp"
#include "runtime/memory.hpp"
#include "runtime/operation.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {
namespace {

using Lanes = Vec<double>;
using LaneMask = Vec<Int<double>>;
constexpr Size lanes = width<double>;
template <class T>
using OneOfEach = typename VectorOf<T, lanes * sizeof(T)>::Type;

INLINE bool is_any(LaneMask mask) { return nonzero_lanes(mask ? splat(1.) : Lanes{}); }

// A row or a column, and then all of a matrix's.
struct Line {
    const Lanes* first;
    Size step;
};
struct Lines {
    const Lanes* first;
    Size gap, step;
};

// Calls use(i, the dot product of line i with `other` over the `terms`) for each i of a range.
// Several go at once, as each sum waits on itself.
template <class Use>
INLINE void dots(Range range, Lines lines, Line other, Range terms, const Use& use) {
    constexpr int most = 4;
    for (Size first = range.begin; first < range.end; first += most) {
        with_constant<most>(range.end - first, [&](auto count) INLINED {
            Lanes sums[count] = {};
            for (Size k = terms.begin; k < terms.end; ++k) {
                const Lanes* own = lines.first + first * lines.gap + k * lines.step;
                const Lanes shared = other.first[k * other.step];
                unroll<count>([&](auto i) INLINED { sums[i] += own[i * lines.gap] * shared; });
            }
            unroll<count>([&](auto i) INLINED { use(first + i, sums[i]); });
        });
    }
}

// A matrix in each lane, for the length of a scope.
class Matrices {
  public:
    const Size rows, columns;

    Matrices(Size rows, Size columns) : rows(rows), columns(columns), elements_(rows * columns) {}

    Lanes* operator[](Size row) const { return elements_ + row * columns; }

    // Spare lanes repeat the last matrix, and so fail only if it does.
    template <class T>
    void read(const T* x, Size count) const {
        const auto own = starts(x, count);
        [&]<int... lane>(std::integer_sequence<int, lane...>) INLINED {
            for (Size i = 0; i < size(); ++i) {
                elements_[i] = __builtin_convertvector((OneOfEach<T>{own[lane][i]...}), Lanes);
            }
        }(std::make_integer_sequence<int, lanes>{});
    }
    template <class T>
    void write(T* y, Size count) const {
        const auto own = starts(y, count);
        for (Size i = 0; i < size(); ++i) {
            const auto each = __builtin_convertvector(elements_[i], OneOfEach<T>);
            unroll<lanes>([&](auto lane) INLINED { own[lane][i] = each[int{lane}]; });
        }
    }

    void transpose() const {
        for (Size i = 0; i < rows; ++i) {
            for (Size j = 0; j < i; ++j) std::swap((*this)[i][j], (*this)[j][i]);
        }
    }
    // Each lane exchanges row k with its own `other`, which is no earlier.
    void exchange(Size k, LaneMask other) const {
        for (Size i = k + 1; i < rows; ++i) {
            const LaneMask is_it = other == i;
            if (columns > 8 && !is_any(is_it)) continue;
            Lanes *first = (*this)[k], *second = (*this)[i];
            for (Size j = 0; j < columns; ++j) {
                const Lanes a = first[j], b = second[j];
                first[j] = is_it ? b : a, second[j] = is_it ? a : b;
            }
        }
    }

    Lines each_row() const { return {elements_, columns, 1}; }
    Lines each_column() const { return {elements_, 1, columns}; }
    Line row(Size i) const { return {(*this)[i], 1}; }
    Line column(Size j) const { return {elements_ + j, columns}; }

    LaneMask is_zero() const {
        LaneMask found = ~LaneMask{};
        for (Size i = 0; i < size(); ++i) found &= elements_[i] == 0;
        return found;
    }
    void clear(LaneMask chosen) const {
        for (Size i = 0; i < size(); ++i) elements_[i] = chosen ? Lanes{} : elements_[i];
    }
    LaneMask has_zero_on_diagonal() const {
        LaneMask found{};
        for (Size i = 0; i < rows; ++i) found |= (*this)[i][i] == 0;
        return found;
    }

  private:
    Size size() const { return rows * columns; }
    template <class T>
    INLINE std::array<T*, lanes> starts(T* first, Size count) const {
        std::array<T*, lanes> found;
        for (Size i = 0; i < lanes; ++i) found[i] = first + std::min(i, count - 1) * size();
        return found;
    }

    const Workspace<Lanes> elements_;
};

// Turns a into L and U, with partial pivoting. Row k changes places with row pivots[k].
void factor(const Matrices& a, LaneMask* pivots) {
    const Size side = a.rows;
    for (Size k = 0; k < side; ++k) {
        dots({k, side}, a.each_row(), a.column(k), {0, k},
             [&](Size i, Lanes sum) INLINED { a[i][k] -= sum; });
        Lanes largest = abs(a[k][k]);
        LaneMask place = LaneMask{} + k;
        for (Size i = k + 1; i < side; ++i) {
            const LaneMask is_larger = abs(a[i][k]) > largest;
            largest = is_larger ? abs(a[i][k]) : largest;
            place = is_larger ? LaneMask{} + i : place;
        }
        a.exchange(k, pivots[k] = place);
        dots({k + 1, side}, a.each_column(), a.row(k), {0, k},
             [&](Size j, Lanes sum) INLINED { a[k][j] -= sum; });
        const Lanes reciprocal = largest > 0 ? 1 / a[k][k] : splat(1.);
        for (Size i = k + 1; i < side; ++i) a[i][k] *= reciprocal;
    }
}

// -1 or 1: the determinant of the exchanges.
Lanes parity(const LaneMask* pivots, Size side) {
    Lanes sign = splat(1.);
    for (Size k = 0; k < side; ++k) sign = pivots[k] == k ? sign : -sign;
    return sign;
}

// Turns row i of b into that of a⁻¹ b, given the rows that are `known`.
INLINE void substitute(const Matrices& a, const Matrices& b, Size i, Range known, Lanes scale) {
    dots({0, b.columns}, b.each_column(), a.row(i), known,
         [&](Size j, Lanes sum) INLINED { b[i][j] = (b[i][j] - sum) * scale; });
}

// b = L⁻¹ b, by a's lower triangle.
void substitute_down(const Matrices& a, const Matrices& b) {
    for (Size i = 0; i < a.rows; ++i) substitute(a, b, i, {0, i}, 1 / a[i][i]);
}

// b = U⁻¹ b, by a's upper triangle.
void substitute_up(const Matrices& a, const Matrices& b) {
    for (Size i = a.rows - 1; i >= 0; --i) substitute(a, b, i, {i + 1, a.rows}, 1 / a[i][i]);
}

// Does to b what `factor` did to a's rows.
void eliminate(const Matrices& a, const LaneMask* pivots, const Matrices& b) {
    for (Size k = 0; k < a.rows; ++k) b.exchange(k, pivots[k]);
    for (Size i = 1; i < a.rows; ++i) substitute(a, b, i, {0, i}, splat(1.));
}

// Calls body(range) for parts of a stack that start at whole vectors.
template <class Body>
void share_stack(Size count, Size side, Size columns, const Body& body) {
    const Size cycles = 100 + side * (side + 12) * (side / 2 + columns);
    parallel_blocks(count, lanes, cycles, [&](Size begin, Size end) { body(Range{begin, end}); });
}

// Calls body(first, present) for each vector of matrices.
template <class Body>
INLINE void for_groups(Range range, const Body& body) {
    for (Size i = range.begin; i < range.end; i += lanes) body(i, std::min(lanes, range.end - i));
}

INLINE void require_none(LaneMask failed, const char* message) {
    if (is_any(failed)) fail(Failure::Cause::linalg, "%s", message);
}

// `part` is "whole", or the triangle to read: "lower" or "upper". With `spares_zeros`, a b of zeros
// gives zeros whatever a is.
template <class T>
void solve(const T* a, const T* b, T* x, Size count, Size side, Size columns, Name part,
           Size transposed, Size shared, Size spares_zeros) {
    if (count * side * columns == 0) return;
    const bool is_whole = part == "whole"_name;
    const bool is_lower = (part == "lower"_name) != bool(transposed);
    share_stack(count, side, columns, [&](Range range) {
        const Matrices left(side, side), right(side, columns);
        const Workspace<LaneMask> pivots(side);
        for_groups(range, [&](Size first, Size present) {
            if (!shared || first == range.begin) {
                shared ? left.read(a, 1) : left.read(a + first * side * side, present);
                if (transposed) left.transpose();
                if (is_whole) factor(left, pivots);
            }
            right.read(b + first * side * columns, present);
            const LaneMask is_spared = spares_zeros ? right.is_zero() : LaneMask{};
            require_none(left.has_zero_on_diagonal() & ~is_spared, "Singular matrix");
            if (is_whole) eliminate(left, pivots, right);
            is_whole || !is_lower ? substitute_up(left, right) : substitute_down(left, right);
            if (is_any(is_spared)) right.clear(is_spared);
            right.write(x + first * side * columns, present);
        });
    });
}

template <class T>
void cholesky(const T* a, T* y, Size count, Size side) {
    if (count * side == 0) return;
    share_stack(count, side, 0, [&](Range range) {
        const Matrices l(side, side);
        for_groups(range, [&](Size first, Size present) {
            l.read(a + first * side * side, present);
            for (Size k = 0; k < side; ++k) {
                dots({k, side}, l.each_row(), l.row(k), {0, k},
                     [&](Size i, Lanes sum) INLINED { l[i][k] -= sum; });
                require_none(l[k][k] <= 0, "Matrix is not positive definite");
                const Lanes reciprocal = 1 / (l[k][k] = sqrt(l[k][k]));
                for (Size i = k + 1; i < side; ++i) l[i][k] *= reciprocal;
                std::fill(l[k] + k + 1, l[k + 1], Lanes{});
            }
            l.write(y + first * side * side, present);
        });
    });
}

// With `as_logarithm`, each result is a pair: the sign, and the logarithm of the size. The
// determinant itself is made of those too, since a running product could overflow on its way.
template <class T>
void determinant(const T* a, T* y, Size count, Size side, Size as_logarithm) {
    if (count == 0) return;
    share_stack(count, side, 0, [&](Range range) {
        const Matrices lu(side, side), result(1, as_logarithm ? 2 : 1);
        const Workspace<LaneMask> pivots(side);
        for_groups(range, [&](Size first, Size present) {
            lu.read(a + first * side * side, present);
            factor(lu, pivots);
            Lanes sign = parity(pivots, side), logarithm{};
            for (Size k = 0; k < side; ++k) {
                sign = lu[k][k] < 0 ? -sign : sign;
                logarithm += elementary::log(abs(lu[k][k]));
            }
            const LaneMask is_singular = lu.has_zero_on_diagonal();
            sign = is_singular ? Lanes{} : sign;
            logarithm = is_singular ? splat(-std::numeric_limits<double>::infinity()) : logarithm;
            result[0][0] = as_logarithm ? sign : sign * elementary::exp(logarithm);
            if (as_logarithm) result[0][1] = logarithm;
            result.write(y + first * result.columns, present);
        });
    });
}

// b = det(U) U⁻¹ b. Nothing is divided, so U may be singular.
void apply_adjugate(const Matrices& u, const Matrices& b) {
    for (Size i = u.rows - 1; i >= 0; --i) {
        for (Size k = u.rows - 1; k > i; --k) {
            for (Size j = 0; j < b.columns; ++j) b[i][j] = b[i][j] * u[k][k] - u[i][k] * b[k][j];
        }
    }
    Lanes earlier = splat(1.);
    for (Size i = 0; i < u.rows; earlier *= u[i][i], ++i) {
        for (Size j = 0; j < b.columns; ++j) b[i][j] *= earlier;
    }
}

template <class T>
void cofactors(const T* a, T* y, Size count, Size side) {
    if (count * side == 0) return;
    share_stack(count, side, side, [&](Range range) {
        const Matrices lu(side, side), adjugate(side, side);
        const Workspace<LaneMask> pivots(side);
        for_groups(range, [&](Size first, Size present) {
            lu.read(a + first * side * side, present);
            factor(lu, pivots);
            std::fill(adjugate[0], adjugate[side], Lanes{});
            const Lanes sign = parity(pivots, side);
            for (Size k = 0; k < side; ++k) adjugate[k][k] = sign;
            eliminate(lu, pivots, adjugate);
            apply_adjugate(lu, adjugate);
            adjugate.transpose();
            adjugate.write(y + first * side * side, present);
        });
    });
}

}  // namespace

void define_small_matrices(OperationTable& table) {
    define<solve<float>, solve<double>>(
        table, "solve", "a b x count side columns part transposed shared spares_zeros");
    define<cholesky<float>, cholesky<double>>(table, "cholesky", "a y count side");
    define<determinant<float>, determinant<double>>(table, "determinant",
                                                    "a y count side as_logarithm");
    define<cofactors<float>, cofactors<double>>(table, "cofactors", "a y count side");
}

}  // namespace grenade::GRENADE_ISA
