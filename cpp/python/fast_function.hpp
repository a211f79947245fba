#pragma once

#include <pybind11/pybind11.h>

namespace grenade {

namespace py = pybind11;

// A Python function that spares pybind11's dispatch, which outlasts the smallest plans. It owns
// `state`, and calls state.call(arguments, count), which follows the C API's rules for errors.
template <class State>
py::object fast_function(State state) {
    constexpr auto call = [](PyObject* capsule, PyObject* const* arguments, Py_ssize_t count) {
        return static_cast<State*>(PyCapsule_GetPointer(capsule, nullptr))->call(arguments, count);
    };
    static PyMethodDef definition{
        "native", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(+call)), METH_FASTCALL,
        nullptr};
    const py::capsule capsule(new State(std::move(state)),
                              [](void* self) { delete static_cast<State*>(self); });
    PyObject* function = PyCFunction_New(&definition, capsule.ptr());
    if (!function) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(function);
}

}  // namespace grenade
