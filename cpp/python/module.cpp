// grenade._native: the bindings. grenade/_native.pyi documents each name.
#include <pybind11/stl.h>

#include <bit>

#include "python/plan.hpp"
#include "python/shortcut.hpp"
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

Word word_for(char kind, py::handle operand) {
    switch (kind) {
        case 'i':
            return Word(operand.cast<Size>());
        case 'f':
            return std::bit_cast<Word>(operand.cast<double>());
        case 'n':
            return Word(name_of(operand.cast<std::string>()));
        default:
            if (operand.is_none()) return 0;
            if (!py::isinstance<py::array>(operand)) throw py::type_error("expected an array");
            return reinterpret_cast<Word>(py::detail::array_proxy(operand.ptr())->data);
    }
}

void call_kernel(const InstructionSet& set, std::string_view name, bool wide,
                 const py::args& operands) {
    const auto found = set.operations.find(name);
    if (found == set.operations.end()) throw py::value_error("unknown operation");
    const Operation& operation = found->second;
    std::vector<Word> words;
    words.reserve(most_operands);
    std::size_t count = 0;
    for (const char* const* kinds = operation.kinds; *kinds; ++kinds) {
        for (const char* kind = *kinds; *kind; ++kind, ++count) {
            if (*kind != '*') {
                words.push_back(word_for(*kind, operands[count]));
                continue;
            }
            for (const py::handle pair : operands[count].cast<py::list>()) {
                const auto [own_kind, operand] = pair.cast<std::pair<char, py::object>>();
                words.push_back(word_for(own_kind, operand));
            }
        }
    }
    if (count != operands.size()) throw py::type_error("too many operands");
    try {
        const NativeSection section;
        forbid_interrupts();  // the kernel may be updating the caller's arrays in place
        operation.run[wide](words.data());
    } catch (const Failure& failure) {
        raise_failure(failure, "");
    }
}

std::vector<double> time_plan(const Plan& plan, const py::dict& arrays) {
    Stopwatch stopwatch;
    Frame frame = plan.bind(arrays);
    frame.progress.stopwatch = &stopwatch;
    plan.execute(frame, arrays);
    stopwatch.turn_to(plan.length());
    stopwatch.seconds.pop_back();
    return stopwatch.seconds;
}

}  // namespace

PYBIND11_MODULE(_native, module) {
    py::class_<InstructionSet>(module, "InstructionSet")
        .def_readonly("name", &InstructionSet::name)
        .def_readonly("vector_bytes", &InstructionSet::vector_bytes)
        .def_readonly("bfloat16", &InstructionSet::bfloat16)
        .def("call", call_kernel)
        .def("update", update_tensors);

    py::class_<Plan>(module, "Plan")
        .def(py::init<const InstructionSet&, const py::dict&>())
        .def("run",
             [](const Plan& plan, const py::dict& arrays) {
                 Frame frame = plan.bind(arrays);
                 plan.execute(frame, arrays);
             })
        .def("time", time_plan);

    py::class_<StepLock, std::shared_ptr<StepLock>>(module, "StepLock")
        .def(py::init<>())
        .def("__enter__", &StepLock::acquire)
        .def("__exit__", [](StepLock& lock, const py::args&) { lock.release(); })
        .def_property_readonly("is_stepping", &StepLock::is_stepping)
        .def("guard", make_guard, py::arg("waits"));

    module.def("shortcut", make_shortcut);
    module.def("instruction_sets", instruction_sets, py::return_value_policy::reference);
    module.def("operations", describe_operations);
    module.def("name_code", [](std::string_view text) { return Size(name_of(text)); });
    module.def("empty", aligned_array);
    module.def("allocation_count", allocation_count);
    module.def("set_thread_count", set_thread_count);
    module.def("thread_count", thread_count);
}

}  // namespace grenade
