// What grenade.updates calls. In Python, checking the arrays takes as long as updating 100,000
// weights, so plain arrays are checked here, and Python sees only those that are declined.
#pragma once

#include <optional>

#include "python/arrays.hpp"
#include "runtime/instruction_set.hpp"

namespace grenade {

using Culprits = std::vector<std::size_t>;

// See grenade/_native.pyi.
std::optional<Culprits> update_tensors(const InstructionSet& set, std::string_view rule,
                                       Size states, bool mixed, const py::sequence& arrays,
                                       const std::vector<double>& settings, double gradient_scale,
                                       Size step);

}  // namespace grenade
