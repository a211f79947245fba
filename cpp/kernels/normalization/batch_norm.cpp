// Batch normalization of [sample][feature][inner]. The formulas are written once, over a "group"
// of features that is either a vector of neighbouring columns or one channel's planes.
#include "kernels/simd/shuffle.hpp"
#include "runtime/operation.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {
namespace {

struct Extent {
    const Size* lengths;  // of each sequence, whose steps are each `repeats` samples here
    Size batch, lanes, steps, repeats, features, inner;

    bool is_real(Size sample) const {
        return !lengths || sample / repeats % steps < lengths[sample / repeats / steps];
    }
    Size count() const {
        Size samples = lengths ? 0 : batch;
        for (Size i = 0; lengths && i < batch / repeats / steps; ++i)
            samples += lengths[i] * repeats;
        return samples * inner;
    }
};

// A group's `visit(body, end_run)` calls body(index, n, real) on each of its vectors, where `real`
// zeroes the lanes that are padding. Between short runs it calls end_run().
template <class T>
struct Columns {
    const Extent& extent;
    Size first, size;

    Vec<T> get(const T* values) const { return load(values + first, size); }
    Vec<T> across(const double* sums) const {
        Vec<T> result{};
        for (Size i = 0; i < width<T>; ++i) result[i] = T(sums[i]);
        return result;
    }

    template <class Body, class EndRun>
    INLINE void visit(const Body& body, const EndRun& end_run) const {
        Pacer pace;
        const auto rows = [&](auto n) INLINED {
            for (Size row = 0; row < extent.batch; ++row) {
                const bool is_real = extent.is_real(row);
                body(row * extent.features + first, n,
                     [=](Vec<T> value) INLINED { return is_real ? value : Vec<T>{}; });
                if (row % 64 != 63) continue;
                end_run();
                pace(64 * 64);  // each row may miss the cache
            }
        };
        size == width<T> ? rows(Whole<T>{}) : rows(size);
        end_run();
    }
};

template <class T>
struct Planes {
    const Extent& extent;
    Size first, size = 1;

    Vec<T> get(const T* values) const { return splat(values[first]); }
    Vec<T> across(const double* sums) const {
        double total = 0;
        for (Size i = 0; i < width<T>; ++i) total += sums[i];
        return splat(T(total));
    }

    template <class Body, class EndRun>
    INLINE void visit(const Body& body, const EndRun& end_run) const {
        const Size lanes = extent.lanes, plane = extent.inner * lanes, run = 128 * width<T>;
        Pacer pace;
        for (Size sample = 0; sample < extent.batch; sample += lanes) {
            Vec<Int<T>> mask{};
            for (Size i = 0; i < width<T>; ++i) {
                const Size owner = lanes == 1 ? sample : sample + i;
                mask[i] = owner < extent.batch && extent.is_real(owner) ? -1 : 0;
            }
            const Size start = (sample / lanes * extent.features + first) * plane;
            for (Size done = 0; done < plane; done += run) {
                for_vectors<T>(std::min(run, plane - done), [&](Size i, auto n) INLINED {
                    body(start + done + i, n, [=](Vec<T> value) INLINED {
                        return keep_first(n, bits_as<Vec<T>>(bits_as<Vec<Int<T>>>(value) & mask));
                    });
                });
                end_run();
                pace(run);
            }
        }
    }
};

template <class T, class Body>
void for_groups(const Extent& extent, const Body& body) {
    const Size cycles = 8 * extent.batch * extent.inner;
    if (extent.inner * extent.lanes == 1) {
        return parallel_blocks(extent.features, width<T>, cycles, [&](Size begin, Size end) {
            for (; begin < end; begin += width<T>) {
                body(Columns<T>{extent, begin, std::min(width<T>, end - begin)});
            }
        });
    }
    parallel_for(extent.features, cycles / width<T>, [&](Size begin, Size end) {
        for (; begin < end; ++begin) body(Planes<T>{extent, begin});
    });
}

// The sums over a group of the two vectors that terms(i, n) returns. Short runs are summed in T
// and their totals in double, so rounding does not grow with the batch.
template <class T, class Group, class Terms>
INLINE std::pair<Vec<T>, Vec<T>> sum_both(const Group& group, const Terms& terms) {
    double totals[2][width<T>] = {};
    Vec<T> first{}, second{};
    group.visit(
        [&](Size i, auto n, const auto& real) INLINED {
            const auto [a, b] = terms(i, n);
            first += real(a), second += real(b);
        },
        [&]() INLINED {
            const Vec<T> sums[] = {std::exchange(first, Vec<T>{}), std::exchange(second, Vec<T>{})};
            for (Size i = 0; i < width<T>; ++i)
                totals[0][i] += sums[0][i], totals[1][i] += sums[1][i];
        });
    return {group.across(totals[0]), group.across(totals[1])};
}

template <class T, class Group, class Formula>
INLINE void map_group(const Group& group, T* target, const Formula& formula) {
    group.visit([&](Size i, auto n, const auto& real)
                    INLINED { store(target + i, real(formula(i, n)), n); },
                [] {});
}

// Far from zero, a mean in T is too coarse to subtract. It is kept as `rough` + `missed`.
template <class T>
struct Standardizer {
    Vec<T> rough, missed, scale;
    Vec<T> operator()(Vec<T> x) const { return (x - rough - missed) * scale; }
};

// Normalizes by the batch's own statistics, and records them as (count, mean, sum of squared
// deviations) for each feature; or by `mean` and `variance`, if those are given.
template <class T>
void batch_norm(const T* x, const T* weight, const T* bias, const T* mean, const T* variance,
                const Size* lengths, T* y, T* saved, double* statistics, Size batch, Size lanes,
                Size steps, Size repeats, Size features, Size inner, double epsilon) {
    using V = Vec<T>;
    const Extent extent{lengths, batch, lanes, steps, repeats, features, inner};
    const Size count = extent.count();
    const T share = count > 0 ? 1 / T(count) : 0;
    for_groups<T>(extent, [&](const auto& group) {
        V rough = mean ? group.get(mean) : V{}, missed{}, spread = mean ? group.get(variance) : V{};
        if (!mean) {
            const auto moments = [&, x](V centre) {
                return sum_both<T>(group, [=](Size i, auto n) INLINED {
                    const V shifted = load(x + i, n) - centre;
                    return std::pair{shifted, shifted * shifted};
                });
            };
            rough = moments(V{}).first * share;
            const auto [sum, squares] = moments(rough);
            missed = sum * share;
            spread = at_least(squares * share - missed * missed, V{});
        }
        const Standardizer<T> standardize{rough, missed, 1 / sqrt(spread + T(epsilon))};
        const V gain = weight ? group.get(weight) : splat(T(1)),
                shift = bias ? group.get(bias) : V{};
        map_group(group, y, [=](Size i, auto n) INLINED {
            return fma(standardize(load(x + i, n)), gain, shift);
        });
        if (saved) {
            store(saved + group.first, rough, group.size);
            store(saved + features + group.first, missed, group.size);
            store(saved + 2 * features + group.first, standardize.scale, group.size);
        }
        for (Size i = 0; statistics && i < group.size; ++i) {
            double* record = statistics + 3 * (group.first + i);
            record[0] = double(count);
            record[1] = double(rough[i]) + missed[i];
            record[2] = double(spread[i]) * double(count);
        }
    });
}

// dx = weight scale (dy - mean(dy) - unit mean(dy unit)). The means vanish if the statistics were
// `fixed`, for then they did not depend on x.
template <class T>
void batch_norm_backward(const T* x, const T* dy, const T* weight, const T* saved,
                         const Size* lengths, T* dx, T* dweight, T* dbias, Size batch, Size lanes,
                         Size steps, Size repeats, Size features, Size inner, Size fixed) {
    using V = Vec<T>;
    const Extent extent{lengths, batch, lanes, steps, repeats, features, inner};
    const Size count = extent.count();
    const T share = count > 0 && !fixed ? 1 / T(count) : 0;
    for_groups<T>(extent, [&](const auto& group) {
        const Standardizer<T> standardize{group.get(saved), group.get(saved + features),
                                          group.get(saved + 2 * features)};
        const auto sums = sum_both<T>(group, [=](Size i, auto n) INLINED {
            return std::pair{load(dy + i, n), load(dy + i, n) * standardize(load(x + i, n))};
        });
        if (dbias) store(dbias + group.first, sums.first, group.size);
        if (dweight) store(dweight + group.first, sums.second, group.size);
        if (!dx) return;
        const V gain = weight ? group.get(weight) * standardize.scale : standardize.scale;
        const V mean = sums.first * share, along = sums.second * share;
        map_group(group, dx, [=](Size i, auto n) INLINED {
            if (fixed) return load(dy + i, n) * gain;
            return (load(dy + i, n) - mean - standardize(load(x + i, n)) * along) * gain;
        });
    });
}

// Moves the running statistics towards a batch's. One value says nothing about the variance.
template <class T>
void track_statistics(const double* statistics, T* mean, T* variance, Size features,
                      double momentum) {
    for (Size i = 0; i < features; ++i, statistics += 3) {
        const double count = statistics[0];
        if (count > 0) mean[i] = T(mean[i] + momentum * (statistics[1] - mean[i]));
        if (count > 1) {
            variance[i] = T(variance[i] + momentum * (statistics[2] / (count - 1) - variance[i]));
        }
    }
}

// What track_statistics makes lies between the running values and these.
template <class T>
void check_statistics(const double* statistics, Size features) {
    constexpr double most = std::numeric_limits<T>::max();
    for (Size i = 0; i < features; ++i, statistics += 3) {
        const double count = statistics[0];
        if (count > 0 && !(std::abs(statistics[1]) <= most)) diverge("the batch's mean");
        if (count > 1 && !(statistics[2] / (count - 1) <= most)) diverge("the batch's variance");
    }
}

}  // namespace

void define_batch_norm(OperationTable& table) {
    define<batch_norm<float>, batch_norm<double>>(
        table, "batch_norm",
        "x weight? bias? mean? variance? lengths? y saved? statistics? "
        "batch lanes steps repeats features inner epsilon");
    define<batch_norm_backward<float>, batch_norm_backward<double>>(
        table, "batch_norm_backward",
        "x dy weight? saved lengths? dx? dweight? dbias? batch lanes steps repeats features inner "
        "fixed");
    define<check_statistics<float>, check_statistics<double>>(table, "check_statistics",
                                                              "statistics features");
    define<track_statistics<float>, track_statistics<double>>(
        table, "track_statistics", "statistics mean variance features momentum");
}

}  // namespace grenade::GRENADE_ISA
