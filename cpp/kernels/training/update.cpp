// The ways a gradient reaches an update rule. None of them allocates, so a commit cannot fail.
#include "kernels/training/update.hpp"

#include "kernels/sparse/prefetch.hpp"
#include "runtime/memory.hpp"
#include "runtime/operation.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {
namespace {

template <class T>
constexpr Size cycles_for(Size count) {
    return 8 * ceil_divide(count, width<T>);
}

template <class T>
INLINE void move_average(T* average, const T* weights, Size count, double share) {
    for_vectors<T>(count, [&](Size i, auto n) INLINED {
        const Vec<T> weight = load(weights + i, n);
        store(average + i, moved_towards<T>(load(average + i, n), weight, splat(T(share))), n);
    });
}

// A row that no step touches keeps its weights, so its average can take all those steps at once.
template <class T>
struct CatchingUp {
    MovingAverage<T> average;
    const T* weights;
    Size size, step;
    double logarithm = std::log(average.decay);

    INLINE void operator()(Size row) const {
        if (const Size missed = step - average.steps[row]) {
            const double share = 1 - std::exp(double(missed) * logarithm);
            move_average(average.values + row * size, weights + row * size, size, share);
        }
    }
};

template <class T>
struct Updater {
    PreparedRule<T> rule;
    Updated<T> arrays;
    MovingAverage<T> average;

    Updater(const Optimizer& optimizer, const Updated<T>& arrays, const MovingAverage<T>& average)
        : rule(optimizer), arrays(arrays), average(average) {}
    void operator()(const Gradient<T>& gradient, Size offset) const {
        T* const own = average.values ? average.values + offset : nullptr;
        rule({gradient, arrays.from(offset), own, 1 - average.decay});
    }
};

// Works an update out and keeps none of it, to refuse the step if it makes what is not finite.
template <class T>
struct Rehearsal {
    PreparedRule<T> rule;
    Trained<T> trained;

    Rehearsal(const Optimizer& optimizer, const Trained<T>& trained)
        : rule(optimizer), trained(trained) {}
    void operator()(const Gradient<T>& gradient, Size offset) const {
        for (Size row = 0; row < gradient.factor_count; ++row, offset += gradient.count) {
            for (Size done = 0; done < gradient.count; done += block) {
                const Size count = std::min(block, gradient.count - done);
                try_block({gradient.values + done, count, gradient.factors + row}, offset + done);
            }
        }
    }

  private:
    static constexpr Size block = 256;

    void try_block(const Gradient<T>& gradient, Size offset) const {
        const T* old[1 + most_slots];
        for (int k = 0; k <= most_slots; ++k)
            old[k] = trained.arrays[k] ? trained.arrays[k] + offset : nullptr;
        alignas(cache_line) T made[1 + most_slots][block];
        rule({gradient, {old[0], {old[1], old[2], old[3]}, made[0], {made[1], made[2], made[3]}}});
        for (int k = 0; k <= most_slots; ++k) {
            for (Size i = 0; old[k] && i < gradient.count; ++i) {
                // What the user put there, such as a bias of -∞ that masks a class, may stay.
                if (std::isfinite(made[k][i]) || made[k][i] == old[k][i] || std::isnan(old[0][i]))
                    continue;
                diverge(k == 0 ? "an updated weight" : "the optimizer's new state");
            }
        }
    }
};

// In the next three, apply(gradient, offset) is an Updater or a Rehearsal.
template <class T, class Apply>
void by_elements(const Apply& apply, const T* gradient, Size count) {
    constexpr Size block = 256;
    parallel_blocks(count, block, cycles_for<T>(block), [&](Size begin, Size end) {
        apply({gradient + begin, end - begin, &apply.rule.scale}, begin);
    });
}

// The gradient is one sample's outer product a bᵀ, so each row of it is b, scaled. Never making it
// spares writing and rereading it.
template <class T, class Apply>
void by_product(const Apply& apply, const T* a, const T* b, Size rows, Size columns) {
    // Rows are shared out as the forward product shared them, so each stays in its core's cache.
    parallel_for(rows, cycles_for<T>(columns), [&](Size begin, Size end) {
        apply({b, columns, a + begin, end - begin}, begin * columns);
    });
}

// The gradient of a table, as sum_by_row gives it. A lazy update leaves the other rows and their
// state alone; otherwise they get a gradient of zero.
template <class T, class Apply>
void by_rows(const Apply& apply, const Size* touched, const T* sums, Size rows, Size size,
             Size lazy) {
    const T* scale = &apply.rule.scale;
    const Size *first = touched + 1, *last = first + touched[0];
    if (lazy) {
        return parallel_for(touched[0], 100 + cycles_for<T>(size), [&](Size begin, Size end) {
            for (Size i = begin; i < end; ++i)
                apply({sums + i * size, size, scale}, first[i] * size);
        });
    }
    parallel_for(rows, cycles_for<T>(size), [&](Size begin, Size end) {
        constexpr Size chunk = 1024;
        alignas(cache_line) static constexpr T zeros[chunk] = {};
        const auto untouched = [&](Size from, Size to) {
            for (Size stop = to * size; stop > from * size; stop -= chunk) {
                const Size count = std::min(chunk, stop - from * size);
                apply({zeros, count, scale}, stop - count);
            }
        };
        // Last to first, as each span goes.
        const Size* const own = std::lower_bound(first, last, begin);
        for (const Size* row = std::lower_bound(own, last, end); row != own; end = *row) {
            --row;
            untouched(*row + 1, end);
            apply({sums + (row - first) * size, size, scale}, *row * size);
        }
        untouched(begin, end);
    });
}

template <class T>
void update(Optimizer optimizer, const T* gradient, Updated<T> arrays, MovingAverage<T> average,
            Size count) {
    by_elements(Updater(optimizer, arrays, average), gradient, count);
}

template <class T>
void update_by_product(Optimizer optimizer, const T* a, const T* b, Updated<T> arrays,
                       MovingAverage<T> average, Size rows, Size columns) {
    by_product(Updater(optimizer, arrays, average), a, b, rows, columns);
}

template <class T>
void update_rows(Optimizer optimizer, const Size* touched, const T* sums, Updated<T> arrays,
                 MovingAverage<T> average, Size rows, Size size, Size lazy) {
    const Updater updater(optimizer, arrays, average);
    if (!average.steps) return by_rows(updater, touched, sums, rows, size, lazy);
    const CatchingUp<T> catch_up{average, arrays.weights, size, optimizer.counters->steps};
    parallel_for(touched[0], 100 + cycles_for<T>(size), [&](Size begin, Size end) {
        constexpr Size lookahead = 8;
        const Size* const row = touched + 1;
        for (Size i = begin; i < end; ++i) {
            if (i + lookahead < end) {
                __builtin_prefetch(average.steps + row[i + lookahead]);
                prefetch_row(average.values + row[i + lookahead] * size, size);
            }
            catch_up(row[i]);
            updater({sums + i * size, size, &updater.rule.scale}, row[i] * size);
            average.steps[row[i]] = catch_up.step + 1;
        }
    });
}

// For what changes without an update rule: the running statistics.
template <class T>
void update_average(const T* values, MovingAverage<T> average, Size count) {
    move_average(average.values, values, count, 1 - average.decay);
}

// Brings every row of a lazy table's average to `step`. It leaves `average.steps` as they were.
template <class T>
void catch_up_average(const T* weights, MovingAverage<T> average, Size rows, Size size, Size step) {
    const CatchingUp<T> catch_up{average, weights, size, step};
    parallel_for(rows, 50 + cycles_for<T>(size), [&](Size begin, Size end) {
        for (Size row = begin; row < end; ++row) catch_up(row);
    });
}

// Each update is rehearsed before the commit, if bound_update has left a `doubt`.
template <class T>
void check_update(Optimizer optimizer, const T* gradient, Trained<T> arrays, const Size* doubt,
                  Size count) {
    if (*doubt) by_elements(Rehearsal(optimizer, arrays), gradient, count);
}

template <class T>
void check_update_by_product(Optimizer optimizer, const T* a, const T* b, Trained<T> arrays,
                             const Size* doubt, Size rows, Size columns) {
    if (*doubt) by_product(Rehearsal(optimizer, arrays), a, b, rows, columns);
}

template <class T>
void check_update_rows(Optimizer optimizer, const Size* touched, const T* sums, Trained<T> arrays,
                       const Size* doubt, Size rows, Size size, Size lazy) {
    if (*doubt) by_rows(Rehearsal(optimizer, arrays), touched, sums, rows, size, lazy);
}

}  // namespace

void define_update(OperationTable& table) {
    define<update<float>, update<double>>(table, "update",
                                          "optimizer gradient arrays average count");
    define<update_by_product<float>, update_by_product<double>>(
        table, "update_by_product", "optimizer a b arrays average rows columns");
    define<update_rows<float>, update_rows<double>>(
        table, "update_rows", "optimizer touched sums arrays average rows size lazy");
    define<update_average<float>, update_average<double>>(table, "update_average",
                                                          "values average count");
    define<catch_up_average<float>, catch_up_average<double>>(table, "catch_up_average",
                                                              "weights average rows size step");
    define<check_update<float>, check_update<double>>(table, "check_update",
                                                      "optimizer gradient arrays doubt count");
    define<check_update_by_product<float>, check_update_by_product<double>>(
        table, "check_update_by_product", "optimizer a b arrays doubt rows columns");
    define<check_update_rows<float>, check_update_rows<double>>(
        table, "check_update_rows", "optimizer touched sums arrays doubt rows size lazy");
}

}  // namespace grenade::GRENADE_ISA
