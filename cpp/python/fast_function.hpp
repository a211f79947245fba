#pragma once

#include <pybind11/pybind11.h>

namespace grenade {

namespace py = pybind11;

// A Python function that spares pybind11's dispatch, which outlasts the smallest plans. It calls
// body(arguments, count), which either throws or follows the C API's rules for errors.
template <class Body>
py::object fast_function(Body body) {
    constexpr auto call = [](PyObject* capsule, PyObject* const* arguments,
                             Py_ssize_t count) -> PyObject* {
        try {
            return (*static_cast<Body*>(PyCapsule_GetPointer(capsule, nullptr)))(arguments, count);
        } catch (py::error_already_set& error) {
            error.restore();
        } catch (const py::builtin_exception& error) {
            error.set_error();
        } catch (const std::bad_alloc& error) {
            PyErr_SetString(PyExc_MemoryError, error.what());
        } catch (const std::exception& error) {
            PyErr_SetString(PyExc_RuntimeError, error.what());
        }
        return nullptr;
    };
    static PyMethodDef definition{
        "native", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(+call)), METH_FASTCALL,
        nullptr};
    const py::capsule capsule(new Body(std::move(body)),
                              [](void* self) { delete static_cast<Body*>(self); });
    PyObject* function = PyCFunction_New(&definition, capsule.ptr());
    if (!function) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(function);
}

}  // namespace grenade
