// Runs one step at a time under a trainer's lock. In Python, the `with` and `finally` that make
// this safe from Ctrl-C take as long as a small network's forward pass.
#pragma once

#include <pybind11/pybind11.h>

namespace grenade {

pybind11::object make_step_guard(const pybind11::object& lock);

}  // namespace grenade
