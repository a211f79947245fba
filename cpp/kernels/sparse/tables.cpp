// Tables that are read, and get gradients, a few rows at a time. A bag is a weighted sum of rows:
// bag i has entries offsets[i] to offsets[i + 1]. Without offsets, each entry is a bag of its own.
// An index of -1 marks padding, and no other index is out of range: check_indices has seen to that.
#include <cstdio>

#include "kernels/normalization/softmax.hpp"
#include "kernels/simd/sums.hpp"
#include "kernels/sparse/prefetch.hpp"
#include "runtime/memory.hpp"
#include "runtime/operation.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {
namespace {

// What NumPy checks of some values, and a program as an index that is 1 wherever they are wrong.
const char* requirement(Name kind) {
    switch (kind) {
        case "bins"_name:
            return "bins must be monotonically increasing or decreasing";
        case "quantiles"_name:
            return "quantiles must be from 0 to 1, and percentiles from 0 to 100";
        case "weights"_name:
            return "weights cannot be negative, and fweights must be whole numbers";
        case "all NaN"_name:
            return "a slice that is all NaN has no nanargmax or nanargmin";
        case "zero end"_name:
            return "a geometric sequence cannot include zero";
        case "too short"_name:
            return "a sequence has fewer steps than a window, a kernel or a gradient needs";
        default:
            return nullptr;
    }
}

[[noreturn]] void fail_index(Name kind, const char* index, Size count) {
    if (kind == "exponents"_name) {
        fail(Failure::Cause::bad_value,
             "an integer cannot be raised to the negative power %s; use floats, as in 2.0 ** k",
             index);
    }
    if (kind == "extremes"_name) {
        fail(Failure::Cause::bad_value,
             "a slice leaves a short sequence with no steps, and so no maximum or minimum; join a"
             " first step to it with np.concatenate");
    }
    if (const char* const message = requirement(kind))
        fail(Failure::Cause::bad_value, "%s", message);
    fail(Failure::Cause::out_of_range, "index %s is out of range for %lld %s", index,
         static_cast<long long>(count),
         kind == "rows"_name ? "rows"
         : count == 1        ? "step"
                             : "steps");
}

template <class Number>
[[noreturn]] void fail_index(Name kind, const char* format, Number index, Size count) {
    char text[32];
    std::snprintf(text, sizeof text, format, index);
    fail_index(kind, text, count);
}

// Copies integers that are all rows, which is the usual case, or else says that some are not.
bool copy_if_within(const Size* integers, Size* indices, Size count, Size rows) {
    const double outside = parallel_sum(count, 1, [=](Size begin, Size end) {
        Vec<Size> flaws{};
        for_vectors<Size>(end - begin, [&](Size i, auto n) INLINED {
            const Vec<Size> own = load(integers + begin + i, n);
            flaws |= (own < 0) | (own >= rows);
            store(indices + begin + i, own, n);
        });
        return sum_lanes(flaws) != 0;
    });
    return outside == 0;
}

// Takes `integers` or `reals`, [sample][step][per_step]. Each must be less than its own element of
// `counts`, or without those, than `rows`. If it `wraps`, a negative one counts from the end.
template <class T>
void check_indices(const Size* integers, const T* reals, const Size* lengths, const Size* counts,
                   Size* indices, Size batch, Size steps, Size per_step, Size rows, Name kind,
                   Size wraps) {
    const Size count = steps * per_step;
    const bool is_plain = integers && !lengths && !counts && batch * count >= 64;
    if (is_plain && copy_if_within(integers, indices, batch * count, rows)) return;
    Pacer pace;
    for (Size sample = 0; sample < batch; ++sample) {
        const Size first = sample * count,
                   end = first + (lengths ? lengths[sample] * per_step : count);
        for_polling({first, end}, [&](Size i) INLINED {
            const Size limit = counts ? counts[i] : rows;
            if (reals && reals[i] != std::floor(reals[i])) {
                fail(Failure::Cause::bad_value, "index %g is not a whole number", double(reals[i]));
            }
            if (reals && std::abs(double(reals[i])) > double(limit)) {
                fail_index(kind, "%.17g", double(reals[i]), limit);
            }
            const Size given = reals ? Size(reals[i]) : integers[i];
            indices[i] = wraps && given < 0 ? given + limit : given;
            if (indices[i] < 0 || indices[i] >= limit) {
                fail_index(kind, "%lld", static_cast<long long>(given), limit);
            }
        });
        std::fill(indices + end, indices + first + count, -1);
        pace(16 * count);
    }
}

template <class T>
INLINE void add_scaled(const T* source, T scale, const T* start, T* target, Size count) {
    for_vectors<T>(count, [&](Size i, auto n) INLINED {
        const Vec<T> sum = start ? load(start + i, n) : Vec<T>{};
        store(target + i, fma(load(source + i, n), splat(scale), sum), n);
    });
}

constexpr Size lookahead = 4;

constexpr int tiny_row = 4;
template <class T>
constexpr T padding_row[tiny_row] = {};

template <class T>
void look_up_tiny_rows(const T* table, const Size* indices, T* y, Size entries, Size size) {
    with_constant<tiny_row>(size, [=](auto length) {
        parallel_for(entries, 2, [=](Size begin, Size end) {
            for (Size i = begin; i < end; ++i) {
                const T* row = indices[i] < 0 ? padding_row<T> : table + indices[i] * length;
                std::memcpy(y + i * length, row, length * sizeof(T));
            }
        });
    });
}

template <class T>
void look_up(const T* table, const Size* indices, T* y, Size entries, Size size, double max_norm) {
    if (size == 0) return;
    if (size <= tiny_row && max_norm <= 0)
        return look_up_tiny_rows(table, indices, y, entries, size);
    parallel_for(entries, 30 + 4 * size / width<T>, [=](Size begin, Size end) {
        for (Size i = begin; i < end; ++i) {
            if (i + lookahead < end && indices[i + lookahead] >= 0) {
                prefetch_row(table + indices[i + lookahead] * size, size);
            }
            T* row = y + i * size;
            indices[i] < 0 ? fill(row, size) : copy(table + indices[i] * size, row, size);
            if (max_norm <= 0) continue;
            const double norm = std::sqrt(sum_over<T>(
                Long{size}, [&](Size j, auto n) { return load(row + j, n) * load(row + j, n); }));
            if (norm > max_norm)
                add_scaled<T>(row, T(max_norm / (norm + 1e-7)), nullptr, row, size);
        }
    });
}

template <class T>
void sum_bags(const T* table, const T* bias, const Size* offsets, const Size* indices,
              const T* values, T* y, Size bags, Size size) {
    const Size cycles = (1 + offsets[bags] / std::max<Size>(bags, 1)) * (30 + 4 * size / width<T>);
    parallel_for(bags, cycles, [=](Size begin, Size end) {
        for (Size bag = begin; bag < end; ++bag) {
            const auto add_up = [=](Range own, const Totals<T>& totals) INLINED {
                T* sum = totals.data;
                const T* start = own.begin == offsets[bag] ? bias : nullptr;
                for (Size i = own.begin; i < own.end; ++i) {
                    if (i + lookahead < offsets[end]) {
                        prefetch_row(table + indices[i + lookahead] * size, size);
                    }
                    if (values[i] == 0) continue;
                    add_scaled(table + indices[i] * size, values[i], std::exchange(start, sum), sum,
                               size);
                }
                if (start != sum) start ? copy(start, sum, size) : fill(sum, size);
            };
            sum_in_pieces<T>({offsets[bag], offsets[bag + 1]}, longest_sum,
                             {y + bag * size, 1, size, size}, add_up);
        }
    });
}

struct Entry {
    Size row, bag, position;
};

// A stable radix sort by row, in time linear in the entries. Returns whichever array is sorted.
Entry* sort_by_row(Entry* entries, Entry* spare, Size count, Size rows) {
    constexpr int bits = 8;
    constexpr Size digits = 1 << bits;
    for (int shift = 0; (rows - 1) >> shift > 0; shift += bits, std::swap(entries, spare)) {
        Size starts[digits + 1] = {};
        const auto digit = [&](Size i) { return entries[i].row >> shift & (digits - 1); };
        for_polling({0, count}, [&](Size i) INLINED { ++starts[digit(i) + 1]; });
        for (Size d = 0; d < digits; ++d) starts[d + 1] += starts[d];
        for_polling({0, count}, [&](Size i) INLINED { spare[starts[digit(i)]++] = entries[i]; });
    }
    return entries;
}

// The gradient of the rows that were read. `touched` is their number and then their indices, in
// order. Each row sums its entries in the order they came.
template <class T>
void sum_by_row(const T* dy, const Size* offsets, const Size* indices, const T* values,
                Size* touched, T* sums, Size bags, Size size, Size rows, Size skipped_row,
                Size average) {
    const Size most = offsets ? offsets[bags] : bags;
    const Workspace<Entry> buffer(2 * most);
    const Workspace<Size> starts(most + 1);
    Size count = 0;
    Size bag = 0;
    for_polling({0, most}, [&](Size i) INLINED {
        while (offsets && i >= offsets[bag + 1]) ++bag;
        const bool counts =
            indices[i] >= 0 && indices[i] != skipped_row && (!values || values[i] != 0);
        if (counts) buffer[count++] = {indices[i], offsets ? bag : i, i};
    });
    const Entry* entries = sort_by_row(buffer, buffer + most, count, rows);
    Size distinct = 0;
    for_polling({0, count}, [&](Size i) INLINED {
        if (i > 0 && entries[i].row == entries[i - 1].row) return;
        starts[distinct++] = i;
        touched[distinct] = entries[i].row;
    });
    starts[distinct] = count;
    touched[0] = distinct;
    const Size cycles = (1 + count / std::max<Size>(distinct, 1)) * (30 + 4 * size / width<T>);
    parallel_for(distinct, cycles, [&](Size begin, Size end) {
        for (Size row = begin; row < end; ++row) {
            const T share = average ? 1 / T(starts[row + 1] - starts[row]) : 1;
            const auto add_up = [=](Range own, const Totals<T>& totals) INLINED {
                T* sum = totals.data;
                for (Size i = own.begin; i < own.end; ++i) {
                    if (i + lookahead < count)
                        prefetch_row(dy + entries[i + lookahead].bag * size, size);
                    add_scaled(dy + entries[i].bag * size,
                               values ? values[entries[i].position] : share,
                               i == own.begin ? nullptr : sum, sum, size);
                }
            };
            sum_in_pieces<T>({starts[row], starts[row + 1]}, longest_sum,
                             {sums + row * size, 1, size, size}, add_up);
        }
    });
}

template <class T>
void to_bags(const T* x, Size* offsets, Size* indices, T* values, Size bags, Size columns) {
    Size count = offsets[0] = 0;
    Pacer pace;
    for (Size bag = 0; bag < bags; offsets[++bag] = count) {
        pace(4 * columns);
        for (Size column = 0; column < columns; ++column, ++x) {
            if (*x != 0) indices[count] = column, values[count++] = *x;
        }
    }
}

template <class T>
void from_bags(const Size* offsets, const Size* indices, const T* values, T* x, Size bags,
               Size columns) {
    parallel_for(bags, columns / 2, [=](Size begin, Size end) {
        fill(x + begin * columns, (end - begin) * columns);
        for (Size bag = begin; bag < end; ++bag) {
            for (Size i = offsets[bag]; i < offsets[bag + 1]; ++i) {
                x[bag * columns + indices[i]] += values[i];
            }
        }
    });
}

}  // namespace

void define_sparse(OperationTable& table) {
    define<check_indices<float>, check_indices<double>>(
        table, "check_indices",
        "integers? reals? lengths? counts? indices batch steps per_step rows kind wraps");
    define<look_up<float>, look_up<double>>(table, "look_up",
                                            "table indices y entries size max_norm");
    define<sum_bags<float>, sum_bags<double>>(table, "sum_bags",
                                              "table bias? offsets indices values y bags size");
    define<sum_by_row<float>, sum_by_row<double>>(
        table, "sum_by_row",
        "dy offsets? indices values? touched sums bags size rows skipped_row average");
    define<to_bags<float>, to_bags<double>>(table, "to_bags",
                                            "x offsets indices values bags columns");
    define<from_bags<float>, from_bags<double>>(table, "from_bags",
                                                "offsets indices values x bags columns");
}

}  // namespace grenade::GRENADE_ISA
