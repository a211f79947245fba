// The plan executor: a flat list of kernel calls whose sizes and addresses are worked out from a
// few run-time numbers. It knows nothing of layers, and owns none of the memory it addresses.
#pragma once

#include <chrono>
#include <vector>

#include "runtime/operation.hpp"

namespace grenade {

// One step of size arithmetic. Its result is the next register.
struct Derivation {
    char rule;  // + * /, < for the lesser, or @ for a sum rounded up to a cache line
    int left, right;
};

// bases[base] + registers[offset]. Base 0 is zero, which makes the operand a plain number.
struct Operand {
    int base, offset;
};

struct Instruction {
    void (*kernel)(const Word*);  // null for a step that calls back into Python
    std::vector<Operand> operands;
};

// The numbers of one run.
struct Frame {
    std::vector<Size> registers;
    std::vector<Word> bases;  // zero, the scratch memory, then each port
    std::size_t position = 0;
    // If given, gets the time before each instruction and after the last.
    std::vector<std::chrono::steady_clock::time_point>* clock = nullptr;

    Word operator[](Operand operand) const {
        return bases[operand.base] + Word(registers[operand.offset]);
    }
};

class Callbacks {
  public:
    virtual void call(const Frame& frame) = 0;

  protected:
    ~Callbacks() = default;
};

struct Program {
    static constexpr int first_port_base = 2;

    // The registers are the run-time sizes, then the constants, then the derivations.
    std::vector<Size> constants;
    std::vector<Derivation> derivations;
    std::vector<Instruction> instructions;
    int scratch_bytes;  // a register

    // Throws std::bad_alloc for sizes that overflow, as no memory could hold them.
    Frame frame_for(std::initializer_list<Size> sizes) const;

    // After an exception, frame.position is the instruction that threw.
    void run(Frame& frame, Callbacks& callbacks) const;
};

}  // namespace grenade
