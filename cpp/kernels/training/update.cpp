// The ways a gradient reaches an update rule. None of them allocates, so a commit cannot fail.
#include "kernels/training/update.hpp"

#include "runtime/memory.hpp"
#include "runtime/operation.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {
namespace {

template <class T>
constexpr Size cycles_for(Size count) {
    return 8 * ceil_divide(count, width<T>);
}

struct Optimizer {
    static constexpr const char* kinds = "nrrr";
    Name rule;
    const double* settings;
    const Counters* counters;      // may be null for a rule that does not count
    const double* gradient_scale;  // may be null
};

template <class T>
class Updater {
  public:
    Updater(const Optimizer& optimizer, const Updated<T>& arrays)
        : rule_(rule_named<T>(optimizer.rule)),
          settings_{
              optimizer.settings, optimizer.counters ? optimizer.counters->updates + 1 : 1, {}},
          scale_(optimizer.gradient_scale ? T(*optimizer.gradient_scale) : 1),
          arrays_(arrays) {
        for (int i = 0; rule_.corrects_bias && i < 2; ++i) {
            settings_.corrections[i] =
                1 - std::pow(settings_.values[1 + i], double(settings_.step));
        }
    }

    void operator()(const Gradient<T>& gradient, Size offset) const {
        rule_.apply(settings_, {gradient, arrays_.from(offset)});
    }
    void operator()(const T* gradient, Size offset, Size count) const {
        (*this)({gradient, count, &scale_}, offset);
    }

  private:
    Rule<T> rule_;
    Settings settings_;
    T scale_;
    Updated<T> arrays_;
};

template <class T>
void update(Optimizer optimizer, const T* gradient, Updated<T> arrays, Size count) {
    const Updater<T> apply(optimizer, arrays);
    constexpr Size block = 256;
    parallel_blocks(count, block, cycles_for<T>(block),
                    [&](Size begin, Size end) { apply(gradient + begin, begin, end - begin); });
}

// The gradient is one sample's outer product a bᵀ, so each row of it is b, scaled. Never making it
// spares writing and rereading it.
template <class T>
void update_by_product(Optimizer optimizer, const T* a, const T* b, Updated<T> arrays, Size rows,
                       Size columns) {
    const Updater<T> apply(optimizer, arrays);
    // Rows are shared out as the forward product shared them, so each stays in its core's cache.
    parallel_for(rows, cycles_for<T>(columns), [&](Size begin, Size end) {
        apply({b, columns, a + begin, end - begin}, begin * columns);
    });
}

// The gradient of a table, as sum_by_row gives it. A lazy update leaves the other rows and their
// state alone; otherwise they get a gradient of zero.
template <class T>
void update_rows(Optimizer optimizer, const Size* touched, const T* sums, Updated<T> arrays,
                 Size rows, Size size, Size lazy) {
    const Updater<T> apply(optimizer, arrays);
    const Size *first = touched + 1, *last = first + touched[0];
    if (lazy) {
        return parallel_for(touched[0], 100 + cycles_for<T>(size), [&](Size begin, Size end) {
            for (Size i = begin; i < end; ++i) apply(sums + i * size, first[i] * size, size);
        });
    }
    parallel_for(rows, cycles_for<T>(size), [&](Size begin, Size end) {
        constexpr Size chunk = 1024;
        alignas(cache_line) static constexpr T zeros[chunk] = {};
        const auto untouched = [&](Size from, Size to) {
            for (Size stop = to * size; stop > from * size; stop -= chunk) {
                const Size count = std::min(chunk, stop - from * size);
                apply(zeros, stop - count, count);
            }
        };
        // Last to first, as each span goes.
        const Size* const own = std::lower_bound(first, last, begin);
        for (const Size* row = std::lower_bound(own, last, end); row != own; end = *row) {
            --row;
            untouched(*row + 1, end);
            apply(sums + (row - first) * size, *row * size, size);
        }
        untouched(begin, end);
    });
}

}  // namespace

void define_update(OperationTable& table) {
    define<update<float>, update<double>>(table, "update", "optimizer gradient arrays count");
    define<update_by_product<float>, update_by_product<double>>(
        table, "update_by_product", "optimizer a b arrays rows columns");
    define<update_rows<float>, update_rows<double>>(table, "update_rows",
                                                    "optimizer touched sums arrays rows size lazy");
}

}  // namespace grenade::GRENADE_ISA
