// Leaving the interpreter to run kernels, and visiting it again from inside them.
#pragma once

#include <pybind11/pybind11.h>

#include <exception>

#include "runtime/float_mode.hpp"
#include "runtime/interrupt.hpp"

namespace grenade {

namespace py = pybind11;

// Raises the Python exception for a kernel's failure. `place` is a prefix for its message.
[[noreturn]] void raise_failure(const Failure& failure, const std::string& place);

// For its lifetime: no GIL, the kernels' floating-point mode, and a watch for Ctrl-C.
class NativeSection {
  public:
    NativeSection() : watch_(on_watch, this), thread_(PyEval_SaveThread()) {}
    ~NativeSection() { take_gil(); }

    // Runs `body` with the GIL and the caller's floating-point mode.
    template <class Body>
    void in_python(const Body& body) {
        take_gil();
        mode_.suspend();
        std::exception_ptr error;
        try {
            body();
        } catch (const std::exception&) {
            error = std::current_exception();
        } catch (...) {
            wait_for_exit();
        }
        mode_.resume();
        thread_ = PyEval_SaveThread();
        if (error) std::rethrow_exception(error);
    }

    // Runs Python's signal handlers, and throws what they raise.
    void check_signals();

    // function(first, second), in a way that is safe in a daemon thread while Python exits.
    static py::object call(py::handle function, py::handle first, py::handle second);

  private:
    static void on_watch(void* section) { static_cast<NativeSection*>(section)->check_signals(); }
    [[noreturn]] static void wait_for_exit();
    void take_gil();

    FloatMode mode_;
    Watch watch_;
    PyThreadState* thread_;
};

}  // namespace grenade
