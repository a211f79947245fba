#include "python/step_guard.hpp"

#include "python/fast_function.hpp"

namespace grenade {
namespace {

struct StepGuard {
    py::object acquire, release;
    bool stepping = false;

    // It holds no reference of its own during a call, which an exiting interpreter may unwind.
    PyObject* call(PyObject* const* arguments, Py_ssize_t count) {
        if (count == 0) return PyErr_Format(PyExc_TypeError, "expected a function");
        if (stepping) {
            return PyErr_Format(PyExc_RuntimeError,
                                "this Trainer is in the middle of a step, which nothing that "
                                "changes its weights can overlap");
        }
        PyObject* acquired = PyObject_CallNoArgs(acquire.ptr());
        if (!acquired) return nullptr;
        Py_DECREF(acquired);
        stepping = true;
        PyObject* result = PyObject_Vectorcall(arguments[0], arguments + 1, count - 1, nullptr);
        stepping = false;
        const py::error_scope pending_error;
        Py_XDECREF(PyObject_CallNoArgs(release.ptr()));
        return result;
    }
};

}  // namespace

py::object make_step_guard(const py::object& lock) {
    return fast_function(StepGuard{lock.attr("acquire"), lock.attr("release")});
}

}  // namespace grenade
