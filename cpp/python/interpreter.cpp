#include "python/interpreter.hpp"

#include <thread>

namespace grenade {

void raise_failure(const Failure& failure, const std::string& place) {
    const auto error = [](const char* name) {
        return py::module_::import("grenade._base.errors").attr(name);
    };
    py::object type = py::reinterpret_borrow<py::object>(PyExc_ValueError);
    if (failure.cause == Failure::Cause::out_of_range) type = error("RangeError");
    if (failure.cause == Failure::Cause::diverged) type = error("DivergenceError");
    if (failure.cause == Failure::Cause::linalg) {
        type = py::module_::import("numpy.linalg").attr("LinAlgError");
    }
    PyErr_SetString(type.ptr(), (place + failure.message).c_str());
    throw py::error_already_set();
}

void NativeSection::check_signals() {
    in_python([] {
        if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    });
}

// An exiting interpreter ends daemon threads by unwinding their stacks, which would release
// Python objects without the GIL. Such a thread waits for the process to end instead.
void NativeSection::wait_for_exit() {
    for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
}

py::object NativeSection::call(py::handle function, py::handle first, py::handle second) {
    PyObject* result = nullptr;
    try {
        result = PyObject_CallFunctionObjArgs(function.ptr(), first.ptr(), second.ptr(), nullptr);
    } catch (...) {
        wait_for_exit();
    }
    if (!result) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(result);
}

void NativeSection::take_gil() {
    try {
        PyEval_RestoreThread(thread_);
    } catch (...) {
        wait_for_exit();
    }
}

}  // namespace grenade
