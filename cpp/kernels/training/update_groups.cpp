// One rule applied in place to any number of separate tensors, which share the threads as if they
// were one. This is what grenade.updates calls.
#include <span>

#include "kernels/training/update.hpp"
#include "runtime/operation.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {
namespace {

template <class T>
T* part_of(void* array, Size begin) {
    return array ? static_cast<T*>(array) + begin : nullptr;
}

template <class T>
void update_part(const Rule<T>& rule, const Settings& settings, const UpdateGroup& group, T scale,
                 Range part) {
    const auto from = [&](void* array) { return part_of<T>(array, part.begin); };
    T *weights = from(group.weights), *first = from(group.slots[0]), *second = from(group.slots[1]),
      *third = from(group.slots[2]);
    if (!group.rounded_weights) {
        rule.apply(settings, {{from(group.gradient), part.size(), &scale},
                              {weights, {first, second, third}, weights, {first, second, third}}});
    } else if constexpr (std::is_same_v<T, float>) {
        apply_mixed_sgd(
            settings,
            {part.size(), weights, first, part_of<Half>(group.rounded_weights, part.begin),
             from(group.gradient), part_of<Half>(group.half_gradient, part.begin), scale});
    }
}

template <class T>
void update_groups(Name name, const UpdateGroup* table, const double* values, Size group_count,
                   Size step, double gradient_scale) {
    const Rule<T> rule = rule_named<T>(name);
    const std::span groups(table, group_count);
    constexpr Size block = 256;
    Size total = 0;
    for (const UpdateGroup& group : groups) total += round_up(group.count, block);
    // Even the lightest rule waits on memory, so all count alike.
    parallel_blocks(total, block, 6 * block / width<T>, [&](Size begin, Size end) {
        Settings settings(values, step, rule.corrects_bias);
        for (const UpdateGroup& group : groups) {
            const Size first = std::max<Size>(begin, 0), last = std::min(end, group.count);
            if (first < last) update_part(rule, settings, group, T(gradient_scale), {first, last});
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
