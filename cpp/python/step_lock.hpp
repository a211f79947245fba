// The re-entrant lock on a trainer's weights. With threading.RLock, the `with` and `finally` that
// are safe from Ctrl-C take as long as a small network's forward pass.
#pragma once

#include <pybind11/pybind11.h>

#include <memory>
#include <mutex>
#include <thread>

namespace grenade {

class StepLock {
  public:
    void acquire();
    void release();

    // Calls arguments[0] on the other arguments, under the lock; or raises, if a call is under way.
    PyObject* call_alone(PyObject* const* arguments, Py_ssize_t count, bool waits);
    bool is_stepping() const { return stepping_; }

  private:
    static int count_forks();
    bool try_acquire();
    void wait_in_line();

    std::timed_mutex mutex_, door_;
    // The GIL guards the rest.
    std::thread::id owner_;
    int depth_ = 0, waiting_ = 0, forks_ = count_forks();
    bool stepping_ = false;
};

pybind11::object make_guard(std::shared_ptr<StepLock> lock, bool waits);

}  // namespace grenade
