// NumPy arrays as the engine needs them. pybind11's typed casts cost more than a small kernel does.
#pragma once

#include <pybind11/numpy.h>

#include "runtime/common.hpp"

namespace grenade {

namespace py = pybind11;
using RawArray = py::detail::PyArray_Proxy;

// The array behind `object` if kernels can read it as `dtype` in place, or else null.
const RawArray* plain_array(py::handle object, const py::dtype& dtype);

Size element_count(const RawArray& array);

// An uninitialized array that owns its memory.
py::object new_array(const std::vector<py::ssize_t>& shape, const py::dtype& dtype);

// An uninitialized vector that starts on a cache line.
py::object aligned_array(Size count, const py::dtype& dtype);

}  // namespace grenade
