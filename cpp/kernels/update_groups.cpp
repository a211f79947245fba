// One rule applied in place to any number of separate tensors, which share the threads as if they
// were one. This is what grenade.updates calls.
#include <span>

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
void update_part(const Rule<T>& rule, const Settings& settings, const Group<T>& group, T scale,
                 Size begin, Size end) {
    const auto part = [&](auto* array) { return array ? array + begin : nullptr; };
    if (!group.rounded_weights) {
        rule.apply(settings,
                   {{part(group.gradient), end - begin, &scale}, group.arrays().from(begin)});
    } else if constexpr (std::is_same_v<T, float>) {
        apply_mixed_sgd(settings, {end - begin, part(group.weights), part(group.slots[0]),
                                   part(group.rounded_weights), part(group.gradient),
                                   part(group.half_gradient), scale});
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
        Settings settings{values, step, {}};
        for (int i = 0; rule.corrects_bias && i < 2; ++i) {
            settings.corrections[i] = 1 - std::pow(values[1 + i], double(step));
        }
        for (const Group<T>& group : groups) {
            const Size first = std::max<Size>(begin, 0), last = std::min(end, group.count);
            if (first < last) update_part(rule, settings, group, T(gradient_scale), first, last);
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
