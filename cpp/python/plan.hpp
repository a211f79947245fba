// A Program joined to NumPy: it finds each port's array by name, checks it, and runs.
#pragma once

#include <pybind11/numpy.h>

#include <optional>

#include "python/arrays.hpp"
#include "python/interpreter.hpp"
#include "runtime/instruction_set.hpp"
#include "runtime/program.hpp"

namespace grenade {

struct Port {
    py::str name;
    py::dtype dtype;
    int count;  // a register
    bool written;
    py::object contents;  // of a constant, or None
};

// A step that a Python function carries out, on copies of its operands.
struct Callback {
    py::object function;
    std::vector<py::dtype> dtypes;  // of each array; its operands are an address and a count
    std::size_t inputs;
};

class Plan {
  public:
    // See grenade/_plan/assemble.py for the layout of `listing`.
    Plan(const InstructionSet& instruction_set, const py::dict& listing);

    // `arrays` holds the free sizes too. A port that is written and missing is allocated there.
    Frame bind(const py::dict& arrays) const;
    void execute(Frame& frame, const py::dict& arrays) const;

    // The same in two parts, for a plan with no callbacks and a caller that has left Python.
    void run_natively(Frame& frame) const;
    [[noreturn]] void raise(const Failure& failure, const Frame& frame) const;

    // The place of a port's address in a frame, or none if the plan does not use the port.
    std::optional<std::size_t> base_of(const py::str& name) const;

    // Its instructions, with those inside loops.
    std::size_t length() const { return places_.size(); }

  private:
    Program read_program(const InstructionSet& instruction_set, const py::dict& listing);
    void call_back(std::size_t position, const Word* operands, const py::dict& arrays) const;

    Program program_;
    std::vector<Size> given_;
    std::vector<std::pair<std::size_t, py::str>> symbols_;  // the given registers that are free
    std::vector<Port> ports_;
    std::vector<std::string> places_;
    std::map<std::size_t, Callback> callbacks_;
};

}  // namespace grenade
