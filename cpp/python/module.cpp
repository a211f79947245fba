// grenade._native: the bindings. grenade/_native.pyi documents each name.
#include <pybind11/stl.h>

#include "python/fast_path.hpp"
#include "python/kernel_call.hpp"
#include "python/plan.hpp"
#include "python/repeater.hpp"
#include "python/step_lock.hpp"
#include "python/update_tensors.hpp"
#include "runtime/memory.hpp"
#include "runtime/pool.hpp"

namespace grenade {
namespace {

py::dict describe_operations() {
    py::dict table;
    for (const auto& [name, operation] : instruction_sets().back().operations) {
        py::list kinds;
        for (const char* const* kind = operation.kinds; *kind; ++kind) kinds.append(*kind);
        table[name.c_str()] = py::make_tuple(operation.arguments, kinds);
    }
    return table;
}

std::vector<double> time_plan(const Plan& plan, const py::dict& arrays) {
    Stopwatch stopwatch;
    Frame frame = plan.bind(arrays);
    frame.progress.stopwatch = &stopwatch;
    plan.execute(frame, arrays);
    stopwatch.switch_to(plan.length());
    stopwatch.seconds.pop_back();
    return stopwatch.seconds;
}

}  // namespace

PYBIND11_MODULE(_native, module) {
    py::class_<InstructionSet>(module, "InstructionSet")
        .def_readonly("name", &InstructionSet::name)
        .def_readonly("vector_bytes", &InstructionSet::vector_bytes)
        .def_readonly("bfloat16", &InstructionSet::bfloat16)
        .def("update", update_tensors);

    py::class_<Plan>(module, "Plan")
        .def(py::init<const InstructionSet&, const py::dict&>())
        .def("run",
             [](const Plan& plan, const py::dict& arrays) {
                 Frame frame = plan.bind(arrays);
                 plan.execute(frame, arrays);
             })
        .def("time", time_plan);

    py::class_<Repeater>(module, "Repeater")
        .def(py::init<>())
        .def("add", &Repeater::add)
        .def("run", &Repeater::run);

    py::class_<StepLock, std::shared_ptr<StepLock>>(module, "StepLock")
        .def(py::init<>())
        .def("__enter__", &StepLock::acquire)
        .def("__exit__", [](StepLock& lock, const py::args&) { lock.release(); })
        .def_property_readonly("is_stepping", &StepLock::is_stepping)
        .def("guard", make_guard, py::arg("waits"));

    module.attr("call") = make_kernel_caller();
    module.def("fast_path", make_fast_path);
    module.def("instruction_sets", instruction_sets, py::return_value_policy::reference);
    module.def("operations", describe_operations);
    module.def("name_code", [](std::string_view text) { return Size(name_of(text)); });
    module.def("empty", aligned_array);
    module.def("allocation_count", allocation_count);
    module.def("barrier_count", barrier_count);
    module.def("set_thread_count", set_thread_count);
    module.def("thread_count", thread_count);
}

}  // namespace grenade
