// The ways a gradient reaches an update rule. None of them allocates, so a commit cannot fail.
#include "kernels/update.hpp"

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
          settings_{optimizer.settings,
                    optimizer.counters ? optimizer.counters->updates + 1 : 1,
                    optimizer.gradient_scale ? *optimizer.gradient_scale : 1,
                    {}},
          arrays_(arrays) {
        for (int i = 0; rule_.corrects_bias && i < 2; ++i) {
            settings_.corrections[i] =
                1 - std::pow(settings_.values[1 + i], double(settings_.step));
        }
    }

    void operator()(const T* gradient, Size offset, Size count) const {
        rule_.apply(settings_, gradient, arrays_.from(offset), count);
    }

    // For the gradient `factor` × `direction`.
    void scaled(T factor, const T* direction, Size offset, Size count) const {
        Settings settings = settings_;
        settings.gradient_scale = factor;
        rule_.apply(settings, direction, arrays_.from(offset), count);
    }

  private:
    Rule<T> rule_;
    Settings settings_;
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
    // They go last to first: that product ended on the last rows, and will start on the first.
    parallel_for(rows, cycles_for<T>(columns), [&](Size begin, Size end) {
        while (end-- > begin) apply.scaled(a[end], b, end * columns, columns);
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
    parallel_for(rows, cycles_for<T>(size), [&](Size row, Size end) {
        constexpr Size chunk = 1024;
        alignas(cache_line) static constexpr T zeros[chunk] = {};
        for (const Size* next = std::lower_bound(first, last, row); row < end; ++next, ++row) {
            const Size stop = next < last ? std::min(*next, end) : end;
            for (Size at = row * size; at < stop * size; at += chunk) {
                apply(zeros, at, std::min(chunk, stop * size - at));
            }
            if ((row = stop) < end) apply(sums + (next - first) * size, row * size, size);
        }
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
