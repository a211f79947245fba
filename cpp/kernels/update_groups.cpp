// One rule applied in place to any number of separate tensors, which share the threads as if they
// were one. This is what grenade.updates calls.
#include <span>

#include "kernels/float16.hpp"
#include "kernels/update.hpp"
#include "runtime/memory.hpp"
#include "runtime/operation.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {
namespace {

constexpr Size settings_per_group = 7;

// A tensor of weights and what goes with it: one row of a table of words.
template <class T>
struct Group {
    Size count;
    T* weights;
    Half* rounded_weights;      // null, or where a copy of the new weights goes
    const T* gradient;          // or null, and then
    const Half* half_gradient;  // this is given
    T* slots[most_slots];

    Updated<T> arrays() const {
        return {weights, {slots[0], slots[1], slots[2]}, weights, {slots[0], slots[1], slots[2]}};
    }
};

template <class T>
void update_part(const Rule<T>& rule, const Settings& settings, const Group<T>& group, Size begin,
                 Size end) {
    if (!group.rounded_weights) {
        return rule.apply(settings, group.gradient + begin, group.arrays().from(begin),
                          end - begin);
    }
    if constexpr (std::is_same_v<T, float>) {
        // Short enough for every stream to stay in flight through the three loops.
        constexpr Size chunk = 256;
        alignas(cache_line) float widened[chunk];
        for (; begin < end; begin += chunk) {
            const Size count = std::min(chunk, end - begin);
            if (!group.gradient) widen(group.half_gradient + begin, widened, count);
            rule.apply(settings, group.gradient ? group.gradient + begin : widened,
                       group.arrays().from(begin), count);
            narrow(group.weights + begin, group.rounded_weights + begin, count);
        }
    }
}

template <class T>
void update_groups(Name name, const Group<T>* table, const double* values, Size group_count,
                   Size step, double gradient_scale) {
    const Rule<T> rule = rule_named<T>(name);
    const std::span groups(table, group_count);
    constexpr Size block = 256;
    Size total = 0;
    for (const Group<T>& group : groups) total += round_up(group.count, block);
    // Even the lightest rule waits on memory, so all count alike.
    parallel_blocks(total, block, 6 * block / width<T>, [&](Size begin, Size end) {
        Settings settings{values, step, gradient_scale, {}};
        for (int i = 0; rule.corrects_bias && i < 2; ++i) {
            settings.corrections[i] = 1 - std::pow(values[1 + i], double(step));
        }
        for (const Group<T>& group : groups) {
            const Size first = std::max<Size>(begin, 0), last = std::min(end, group.count);
            if (first < last) update_part(rule, settings, group, first, last);
            begin -= round_up(group.count, block), end -= round_up(group.count, block);
            settings.values += settings_per_group;
        }
    });
}

}  // namespace

void define_update_groups(OperationTable& table) {
    define<update_groups<float>, update_groups<double>>(
        table, "update_groups", "rule groups settings count step gradient_scale");
}

}  // namespace grenade::GRENADE_ISA
