// What stands between preparing a training step and committing it.
#include "kernels/simd/sums.hpp"
#include "runtime/interrupt.hpp"
#include "runtime/operation.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {
namespace {

// Finite only if every value is.
template <class T>
double sum_of_squares(const T* values, Size count) {
    constexpr Size block = 1024;
    return parallel_sum(ceil_divide(count, block), 2 * block / width<T>, [=](Size begin, Size end) {
        double sum = 0;
        for (Size at = begin * block; at < std::min(end * block, count); at += block) {
            sum += sum_run(values + at, std::min(block, count - at),
                           [](Vec<T> total, Vec<T> x) INLINED { return fma(x, x, total); });
        }
        return sum;
    });
}

template <class T>
double checked_squares(const T* values, Size count) {
    const double squares = sum_of_squares(values, count);
    if (std::isfinite(squares)) return squares;
    double exact = 0;  // perhaps only the squares overflowed
    for_polling({0, count}, [&](Size i) {
        if (!std::isfinite(values[i])) diverge("the gradient");
        exact += double(values[i]) * values[i];
    });
    return exact;
}

// Also starts the sum of the gradients' squares.
void check_loss(const double* loss, double* squares) {
    if (!std::isfinite(*loss)) diverge("the loss");
    *squares = 0;
}

// `count` values, or that many for each touched row.
template <class T>
void check_gradient(const T* gradient, const Size* touched, double* squares, Size count) {
    *squares += checked_squares(gradient, touched ? touched[0] * count : count);
}

// For the outer product a bᵀ, which will exist only inside its update.
template <class T>
void check_factors(const T* a, const T* b, double* squares, Size rows, Size columns) {
    const double bound =
        std::sqrt(checked_squares(a, rows)) * std::sqrt(checked_squares(b, columns));
    *squares += bound * bound;
    if (bound < std::numeric_limits<T>::max() / 2) return;
    for_polling({0, rows * columns}, [&](Size i) {
        if (!std::isfinite(a[i / columns] * b[i % columns])) diverge("the gradient");
    });
}

// What a rule in NumPy has `made` to replace `count` values, or that many in each touched row.
template <class T>
void check_made(const T* made, const T* old, const Size* touched, Size count, Size is_state) {
    const Size total = touched ? touched[0] * count : count;
    if (std::isfinite(sum_of_squares(made, total))) return;
    for_polling({0, total}, [&](Size i) {
        const T before = old[touched ? touched[1 + i / count] * count + i % count : i];
        // What the user put there, such as a bias of -∞ that masks a class, may stay.
        if (std::isfinite(made[i]) || made[i] == before || std::isnan(before)) return;
        diverge(is_state ? "the optimizer's new state" : "an updated weight");
    });
}

void clip(const double* squares, double* scale, double most_norm) {
    *scale = std::min(1.0, most_norm / (std::sqrt(*squares) + 1e-6));
}

// Nothing after this can fail or be interrupted.
void commit() { forbid_interrupts(); }

void advance(Counters* counters) { ++counters->steps, ++counters->updates; }

}  // namespace

void define_guard(OperationTable& table) {
    define<check_loss>(table, "check_loss", "loss squares");
    define<check_gradient<float>, check_gradient<double>>(table, "check_gradient",
                                                          "gradient touched? squares count");
    define<check_factors<float>, check_factors<double>>(table, "check_factors",
                                                        "a b squares rows columns");
    define<check_made<float>, check_made<double>>(table, "check_made",
                                                  "made old touched? count is_state");
    define<clip>(table, "clip", "squares scale most_norm");
    define<commit>(table, "commit", "");
    define<advance>(table, "advance", "counters");
}

}  // namespace grenade::GRENADE_ISA
