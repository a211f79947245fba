#include "python/plan.hpp"

#include <pybind11/stl.h>

namespace grenade {

using std::tuple, std::vector, std::string;

Plan::Plan(const InstructionSet& instruction_set, const py::dict& listing) {
    for (py::handle given : listing["given"]) {
        const bool is_symbol = py::isinstance<py::str>(given);
        if (is_symbol) symbols_.emplace_back(given_.size(), py::str(given));
        given_.push_back(is_symbol ? 0 : given.cast<Size>());
    }
    for (py::handle row : listing["ports"]) {
        auto [name, dtype, count, written, contents] =
            row.cast<tuple<py::str, py::dtype, int, bool, py::object>>();
        ports_.push_back({name, dtype, count, written, contents});
    }
    program_ = read_program(instruction_set, listing);
}

Program Plan::read_program(const InstructionSet& instruction_set, const py::dict& listing) {
    Program program;
    program.scratch_bytes = listing["scratch_bytes"].cast<int>();
    for (auto [rule, left, right] : listing["derivations"].cast<vector<tuple<char, int, int>>>()) {
        program.derivations.push_back({rule, left, right});
    }
    program.reserve_ports(py::len(listing["ports"]));
    for (py::handle row : listing["instructions"]) {
        auto [action, wide, pairs, place] =
            row.cast<tuple<py::object, bool, vector<std::pair<int, int>>, string>>();
        vector<Operand> operands;
        for (auto [base, offset] : pairs) operands.push_back({base, offset});
        Instruction instruction{places_.size()};
        places_.push_back(place);
        if (py::isinstance<py::str>(action)) {
            instruction.kernel = instruction_set.operations.at(action.cast<string>()).run[wide];
        } else if (py::isinstance<py::dict>(action)) {
            instruction.body = std::make_unique<Program>(read_program(instruction_set, action));
        } else {
            auto [function, dtypes, inputs] =
                action.cast<tuple<py::object, vector<py::dtype>, std::size_t>>();
            callbacks_[instruction.position] = {function, dtypes, inputs};
        }
        program.add(std::move(instruction), operands);
    }
    return program;
}

Frame Plan::bind(const py::dict& arrays) const {
    std::vector<Size> registers = given_;
    for (const auto& [index, name] : symbols_) registers[index] = arrays[name].cast<Size>();
    Frame frame = program_.frame_for(std::move(registers));
    std::size_t base = Program::first_port_base;
    for (const Port& port : ports_) {
        const Size count = frame.registers[port.count];
        py::handle given = port.contents;
        if (given.is_none()) given = PyDict_GetItem(arrays.ptr(), port.name.ptr());
        if (!given && port.written) {
            const py::object fresh = aligned_array(count, port.dtype);
            arrays[port.name] = fresh;
            given = fresh;
        }
        const auto* array = given ? plain_array(given, port.dtype) : nullptr;
        const int needs = port.written ? py::detail::npy_api::NPY_ARRAY_WRITEABLE_ : 0;
        if (!array || element_count(*array) < count || (array->flags & needs) != needs) {
            throw py::value_error("the plan has no fitting array for " + std::string(port.name));
        }
        frame.place(base++, array->data);
    }
    return frame;
}

void Plan::execute(Frame& frame, const py::dict& arrays) const {
    struct ToPython final : Callbacks {
        ToPython(const Plan& plan, const py::dict& arrays) : plan(plan), arrays(arrays) {}
        void call(std::size_t position, const Word* operands) override {
            section.in_python([&] { plan.call_back(position, operands, arrays); });
        }
        const Plan& plan;
        const py::dict& arrays;
        NativeSection section;
    };
    try {
        ToPython callbacks(*this, arrays);
        program_.run(frame, callbacks);
    } catch (const Failure& failure) {
        raise(failure, frame);
    }
}

void Plan::run_natively(Frame& frame) const {
    struct Refused final : Callbacks {
        void call(std::size_t, const Word*) override { fail_unknown("callback"); }
    } callbacks;
    program_.run(frame, callbacks);
}

void Plan::raise(const Failure& failure, const Frame& frame) const {
    raise_failure(failure, places_[frame.progress.position]);
}

std::optional<std::size_t> Plan::base_of(const py::str& name) const {
    for (std::size_t i = 0; i < ports_.size(); ++i) {
        if (ports_[i].name.equal(name)) return Program::first_port_base + i;
    }
    return std::nullopt;
}

// Users' code sees only copies, so nothing it keeps can outlive or alter the plan's memory.
void Plan::call_back(std::size_t position, const Word* operands, const py::dict& arrays) const {
    const Callback& callback = callbacks_.at(position);
    const auto address = [&](std::size_t i) { return reinterpret_cast<char*>(operands[2 * i]); };
    const auto count = [&](std::size_t i) { return Size(operands[2 * i + 1]); };
    py::list inputs;
    for (std::size_t i = 0; i < callback.inputs; ++i) {
        const py::dtype& dtype = callback.dtypes[i];
        py::array copy(dtype, count(i));  // NumPy's own copying would let go of the GIL
        std::copy_n(address(i), copy.nbytes(), static_cast<char*>(copy.mutable_data()));
        inputs.append(copy);
    }
    const py::list outputs = NativeSection::call(callback.function, arrays, inputs);
    for (std::size_t i = callback.inputs; i < callback.dtypes.size(); ++i) {
        const py::object output = outputs[i - callback.inputs];
        const auto* array = plain_array(output, callback.dtypes[i]);
        if (!array || element_count(*array) != count(i)) {
            throw py::value_error(places_[position] + "a callback's result does not fit");
        }
        std::copy_n(array->data, count(i) * callback.dtypes[i].itemsize(), address(i));
    }
}

}  // namespace grenade
