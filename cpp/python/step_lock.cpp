#include "python/step_lock.hpp"

#include "python/fast_function.hpp"
#include "python/interpreter.hpp"
#include "runtime/system.hpp"

namespace grenade {

int StepLock::count_forks() {
    static int forks = (call_in_forked_children([] { ++forks; }), 0);
    return forks;
}

bool StepLock::try_acquire() {
    const std::thread::id self = std::this_thread::get_id();
    // A forked child has none of the other threads, so it would wait for them for ever.
    if (forks_ != count_forks()) {
        if (waiting_ > 0 || (depth_ > 0 && owner_ != self)) {
            throw std::runtime_error(
                "another thread was using this Trainer when the process forked, so the child "
                "cannot: fork between steps, or hand the child trainer.network");
        }
        forks_ = count_forks();
    }
    if (owner_ != self && (waiting_ > 0 || !mutex_.try_lock())) return false;
    owner_ = self;
    ++depth_;
    return true;
}

void StepLock::acquire() {
    if (try_acquire()) return;
    wait_in_line();
    owner_ = std::this_thread::get_id();
    depth_ = 1;
}

// The first in line holds the door, so a loop of steps cannot take the lock back ahead of it.
void StepLock::wait_in_line() {
    struct Waiting {
        int& count;
        ~Waiting() { --count; }
    } const until_done{++waiting_};
    NativeSection section;
    const auto take_turn = [&] {
        constexpr std::chrono::milliseconds patience{30};
        const std::unique_lock door(door_, patience);
        return door && mutex_.try_lock_for(patience);
    };
    while (!take_turn()) section.check_signals();
}

void StepLock::release() {
    if (owner_ != std::this_thread::get_id()) throw std::runtime_error("the lock is not held");
    if (--depth_ > 0) return;
    owner_ = {};
    mutex_.unlock();
}

// It holds no reference of its own during the call, which an exiting interpreter may unwind.
PyObject* StepLock::call_alone(PyObject* const* arguments, Py_ssize_t count, bool waits) {
    if (count == 0) return PyErr_Format(PyExc_TypeError, "expected a function");
    if (stepping_) {
        return PyErr_Format(PyExc_RuntimeError,
                            "this Trainer is already taking a step; steps cannot overlap");
    }
    if (!waits && !try_acquire()) Py_RETURN_NONE;
    if (waits) acquire();
    stepping_ = true;
    PyObject* result = PyObject_Vectorcall(arguments[0], arguments + 1, count - 1, nullptr);
    stepping_ = false;
    release();
    return result;
}

py::object make_guard(std::shared_ptr<StepLock> lock, bool waits) {
    return fast_function([lock, waits](PyObject* const* arguments, Py_ssize_t count) {
        return lock->call_alone(arguments, count, waits);
    });
}

}  // namespace grenade
