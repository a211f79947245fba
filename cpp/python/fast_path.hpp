// A plan bound to its arrays, to run again on new inputs just like the first. For the smallest
// networks, Python's checks and pybind11's dispatch would take longer than the kernels.
#pragma once

#include "python/plan.hpp"

namespace grenade {

py::object make_fast_path(const py::object& plan, const py::dict& ports, const py::tuple& inputs,
                          const py::tuple& outputs, const py::dict& bounds, const py::list& shorter,
                          const py::object& tag, const py::object& otherwise);

}  // namespace grenade
