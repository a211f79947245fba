#pragma once

#include "runtime/common.hpp"

namespace grenade {

// The arrays of state that an update rule may keep for each array of weights.
constexpr int most_slots = 3;

// A tensor of weights and what goes with it, for the operation update_groups.
struct UpdateGroup {
    Size count;
    void* weights;
    void* rounded_weights;  // null, or where a float16 copy of the new weights goes
    void* gradient;         // or null, and then
    void* half_gradient;    // this is given
    void* slots[most_slots];
};

constexpr Size settings_per_group = 7;

}  // namespace grenade
