// One kernel, called on bare arrays without a plan.
#pragma once

#include <pybind11/pybind11.h>

namespace grenade {

pybind11::object make_kernel_caller();

}  // namespace grenade
