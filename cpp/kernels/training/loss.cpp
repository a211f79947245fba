// Losses, each with its gradient. `mean` is weighted, and `total_weight` is what the weights of the
// whole batch add up to, so the means of its slices add up too. Each of `weights` covers an equal
// run of the output. A run of weight zero is never read.
#include "kernels/normalization/softmax.hpp"
#include "kernels/simd/elementary.hpp"
#include "runtime/operation.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {
namespace {

template <class V>
struct Penalty {
    V value, slope;
};

// Calls use(penalty), where penalty(output, target, class weight) gives a Penalty.
template <class T, class Use>
void with_penalty(Name loss, T setting, const Use& use) {
    using V = Vec<T>;
    switch (loss) {
        case "squared"_name:
            return use([=](V x, V target, V) {
                const V error = x - target;
                return Penalty<V>{error * error * setting, error * (2 * setting)};
            });
        case "absolute"_name:
            return use(
                [](V x, V target, V) { return Penalty<V>{abs(x - target), sign(x - target)}; });
        case "huber"_name:
            return use([=](V x, V target, V) {
                const V error = x - target, slope = clamp(error, -setting, setting);
                return Penalty<V>{slope * (error - slope * T(0.5)), slope};
            });
        case "binary_logits"_name:
            return use([](V x, V target, V positive) {
                const V yes = positive * target, no = 1 - target;
                return Penalty<V>{yes * softplus(-x) + no * softplus(x),
                                  no * sigmoid(x) - yes * sigmoid(-x)};
            });
        case "binary_probabilities"_name:
            return use([](V p, V target, V positive) {
                // The floors are PyTorch's: certainty in the wrong class costs much, but not all.
                const auto log = [](V x) {
                    return at_least(each_lane(x, [](T lane) { return std::log(lane); }),
                                    splat(T(-100)));
                };
                const V yes = positive * target, no = 1 - target;
                return Penalty<V>{
                    -yes * log(p) - no * log(1 - p),
                    (no * p - yes * (1 - p)) / at_least(p * (1 - p), splat(T(1e-12)))};
            });
        default:
            fail_unknown("loss");
    }
}

// What each row of an output counts for, apart from its class. Each weight covers `run` rows.
template <class T>
struct RowWeights {
    const Size* labels;
    const T* weights;
    Size run, ignored_label;

    INLINE T operator()(Size row) const {
        return labels && labels[row] == ignored_label ? 0 : weights ? weights[row / run] : T(1);
    }
};

// Also checks the labels, which cross_entropy trusts.
template <class T>
void sum_weights(const Size* labels, const T* weights, const T* class_weights, double* total_weight,
                 Size rows, Size run, Size classes, Size ignored_label) {
    *total_weight = double(rows);
    if (!labels && !weights) return;
    if (!weights && !class_weights) {
        Word are_wrong = 0;  // this loop vectorizes
        for (Size row = 0; row < rows; ++row) are_wrong |= Word(labels[row]) >= Word(classes);
        if (!are_wrong && Word(ignored_label) >= Word(classes)) return;
    }
    const RowWeights<T> weight_of{labels, weights, run, ignored_label};
    double total = 0;
    for_polling({0, rows}, [&](Size row) INLINED {
        const T weight = weight_of(row);
        if (weight == 0) return;
        if (labels && (labels[row] < 0 || labels[row] >= classes)) {
            fail(Failure::Cause::out_of_range, "label %lld is out of range for %lld classes",
                 static_cast<long long>(labels[row]), static_cast<long long>(classes));
        }
        total += labels && class_weights ? weight * class_weights[labels[row]] : weight;
    });
    *total_weight = total;
}

// NaN passes, so that it propagates.
template <class T>
void require_shares(const T* values, Size count, const char* what) {
    bool are_shares = true;  // this loop vectorizes, and the next finds the culprit
    for_vectors<T>(count, [&](Size i, auto n) INLINED {
        const auto wrong = (load(values + i, n) < 0) | (load(values + i, n) > 1);
        constexpr decltype(wrong) none{};
        are_shares &= std::memcmp(&wrong, &none, sizeof wrong) == 0;
    });
    for (const T* value = values; !are_shares && value < values + count; ++value) {
        if (*value < 0 || *value > 1) {
            fail(Failure::Cause::bad_value, "%s must be from 0 to 1, not %g", what, double(*value));
        }
    }
}

// The mean over every element, or over runs of the sum within each if `sum_runs` is set.
template <class T>
void elementwise_loss(Name loss, const T* output, const T* target, const T* weights,
                      const T* class_weights, const double* total_weight, T* gradient, double* mean,
                      Size runs, Size run, Size classes, double setting, Size sum_runs) {
    const double total = *total_weight;
    const double divisor = sum_runs ? total : total * double(run);
    const Size count = runs * run;
    // A piece is a stretch with one weight, and with its classes in order.
    const Size piece = class_weights ? std::min(run, classes) : weights ? run : 1024;
    const bool takes_shares = loss == "binary_probabilities"_name;
    const bool is_binary = takes_shares || loss == "binary_logits"_name;
    with_penalty<T>(loss, T(setting), [&](auto penalty) {
        const auto sum_pieces = [&]<class Length>(Size begin, Size end, Length) {
            double sum = 0;
            for (Size at = begin * piece; at < std::min(end * piece, count); at += piece) {
                const Length size{std::min(piece, count - at)};
                const T weight = weights ? weights[at / run] : 1, scale = T(weight / divisor);
                if (weight == 0) {
                    fill(gradient + at, size);
                    continue;
                }
                if (is_binary) require_shares(target + at, size, "a binary target");
                if (takes_shares) require_shares(output + at, size, "a probability");
                const T* positive = class_weights ? class_weights + at % classes : nullptr;
                sum += double(weight) * sum_over<T>(size, [&](Size i, auto n) {
                           const auto [value, slope] =
                               penalty(load(output + at + i, n), load(target + at + i, n),
                                       positive ? load(positive + i, n) : splat(T(1)));
                           store(gradient + at + i, slope * scale, n);
                           return value;
                       });
            }
            return sum;
        };
        with_length(piece, [&](auto length) {
            const double sum =
                parallel_sum(ceil_divide(count, piece), 20 + piece,
                             [&](Size begin, Size end) { return sum_pieces(begin, end, length); });
            *mean = divisor > 0 ? sum / divisor : 0;
        });
    });
}

// One row's -Σ wanted[i] log p[i], and its gradient times `scale`. wanted(i, n) gives a vector.
template <class T, class Length, class Wanted>
T row_entropy(const T* x, T* gradient, Length classes, bool from_logits, T scale,
              const Wanted& wanted) {
    using V = Vec<T>;
    const auto unless_unwanted = [](V want, V term) { return want == 0 ? V{} : term; };
    if (!from_logits) {
        return sum_over<T>(classes, [&](Size i, auto n) {
            const V want = wanted(i, n);
            const V p = at_least(load(x + i, n), splat(std::numeric_limits<T>::min()));
            store(gradient + i, unless_unwanted(want, -want * scale / p), n);
            return -want * each_lane(p, [](T lane) { return std::log(lane); });
        });
    }
    const Exponentials<T> powers = exponentiate(x, gradient, classes);
    const T log_sum = std::log(powers.sum), share = sum_over<T>(classes, wanted) / powers.sum;
    return sum_over<T>(classes, [&](Size i, auto n) {
        const V want = wanted(i, n);
        store(gradient + i, (load(gradient + i, n) * share - want) * scale, n);
        return unless_unwanted(want, want * (powers.largest - load(x + i, n) + log_sum));
    });
}

// A row this short would leave lanes idle, and wait on each of its horizontal sums.
template <class T>
constexpr Size few_classes = 2 * width<T>;

// row_entropy of logits, for up to a vector of rows at once, with a row in each lane. wanted(c)
// gives that class's vector. A lane whose `scale` is zero gives zeros, whatever its row holds.
template <class T, class Wanted>
INLINE Vec<T> lane_entropies(const T* x, T* gradient, Size rows, Size classes, Vec<T> scale,
                             const Wanted& wanted) {
    using V = Vec<T>;
    V logits[few_classes<T>], powers[few_classes<T>];
    transpose(x, classes, reinterpret_cast<T*>(logits), width<T>, rows, classes, width<T>);
    V largest = logits[0], sum{}, all_wanted{}, entropy{};
    for (Size c = 1; c < classes; ++c) largest = at_least(largest, logits[c]);
    for (Size c = 0; c < classes; ++c) {
        sum += powers[c] = exp(logits[c] - largest);
        all_wanted += wanted(c);
    }
    const V log_sum = elementary::log(sum), share = all_wanted / sum;
    for (Size c = 0; c < classes; ++c) {
        const V want = wanted(c);
        powers[c] = scale == 0 ? V{} : (powers[c] * share - want) * scale;
        entropy += want == 0 ? V{} : want * (largest - logits[c] + log_sum);
    }
    transpose(reinterpret_cast<T*>(powers), width<T>, gradient, classes, classes, rows, classes);
    return entropy;
}

// Takes `labels` or `probabilities`. Each weight covers `run` rows.
template <class T>
void cross_entropy(const T* output, const Size* labels, const T* probabilities, const T* weights,
                   const T* class_weights, const double* total_weight, T* gradient, double* mean,
                   Size rows, Size run, Size classes, Size from_logits, Size ignored_label,
                   double smoothing) {
    const RowWeights<T> weight_of{labels, weights, run, ignored_label};
    const double total = *total_weight;
    const T kept = T(1 - smoothing), spread = T(smoothing / double(classes));
    const auto sum_rows = [&](Size begin, Size end, auto classes) {
        double part = 0;
        for (Size row = begin, at = begin * classes; row < end; ++row, at += classes) {
            const T weight = weight_of(row);
            if (weight == 0 || total == 0) {
                fill(gradient + at, classes);
                continue;
            }
            if (!labels) require_shares(probabilities + at, classes, "a target's probability");
            const auto wanted = [&](Size i, auto n) INLINED {
                const Vec<T> given = !labels ? load(probabilities + at + i, n) * kept
                                     : lane_numbers<T>() == Int<T>(labels[row] - i) ? splat(kept)
                                                                                    : Vec<T>{};
                return class_weights ? (given + spread) * load(class_weights + i, n)
                                     : given + spread;
            };
            part += double(weight) * row_entropy(output + at, gradient + at, classes, from_logits,
                                                 T(weight / total), wanted);
        }
        return part;
    };
    const auto sum_vectors_of_rows = [&](Size begin, Size end) {
        double part = 0;
        for (Size row = begin * width<T>; row < std::min(end * width<T>, rows); row += width<T>) {
            const Size count = std::min(width<T>, rows - row);
            Vec<T> weight{}, label{};
            for (Size i = 0; i < count; ++i)
                weight[i] = weight_of(row + i), label[i] = T(labels[row + i]);
            const auto wanted = [&](Size c) INLINED {
                const Vec<T> given = (label == T(c) ? splat(kept) : Vec<T>{}) + spread;
                return class_weights ? given * class_weights[c] : given;
            };
            const Vec<T> scale = each_lane(weight, [=](T lane) { return T(lane / total); });
            const Vec<T> entropy = lane_entropies(output + row * classes, gradient + row * classes,
                                                  count, classes, scale, wanted);
            for (Size i = 0; i < count; ++i) {
                if (weight[i] != 0) part += double(weight[i]) * entropy[i];
            }
        }
        return part;
    };
    double sum = 0;
    if (labels && from_logits && classes <= few_classes<T> && rows > 2 && total != 0) {
        sum = parallel_sum(ceil_divide(rows, width<T>), 200 + 20 * classes, sum_vectors_of_rows);
    } else {
        with_length(classes, [&](auto length) {
            sum = parallel_sum(rows, 100 + 16 * classes / width<T>,
                               [&](Size begin, Size end) { return sum_rows(begin, end, length); });
        });
    }
    *mean = total > 0 ? sum / total : 0;
}

}  // namespace

void define_loss(OperationTable& table) {
    define<sum_weights<float>, sum_weights<double>>(
        table, "sum_weights",
        "labels? weights? class_weights? total_weight rows run classes ignored_label");
    define<elementwise_loss<float>, elementwise_loss<double>>(
        table, "elementwise_loss",
        "loss output target weights? class_weights? total_weight gradient mean "
        "runs run classes setting sum_runs");
    define<cross_entropy<float>, cross_entropy<double>>(
        table, "cross_entropy",
        "output labels? probabilities? weights? class_weights? total_weight gradient mean "
        "rows run classes from_logits ignored_label smoothing");
}

}  // namespace grenade::GRENADE_ISA
