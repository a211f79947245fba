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

// The address of a base, plus registers[offset]. The bases are zero, which makes the operand a
// plain number, then the scratch memory, then each port.
struct Operand {
    int base, offset;
};

struct Instruction {
    void (*kernel)(const Word*);  // null for a step that calls back into Python
    std::size_t first_operand;
};

// The numbers of one run. A frame that is run again redoes only the addresses that have moved.
class Frame {
  public:
    std::vector<Size> registers;
    std::vector<Word> words;  // one for each of the program's operands
    std::size_t position = 0;
    // If given, gets the time before each instruction and after the last.
    std::vector<std::chrono::steady_clock::time_point>* clock = nullptr;

    void place(std::size_t base, const void* data) {
        const Word address = reinterpret_cast<Word>(data), shift = address - bases_[base];
        if (shift == 0) return;
        bases_[base] = address;
        for (const int operand : (*operands_by_base_)[base]) words[operand] += shift;
    }

  private:
    friend class Program;

    std::vector<Word> bases_;
    const std::vector<std::vector<int>>* operands_by_base_ = nullptr;
};

class Callbacks {
  public:
    virtual void call(std::size_t position, const Word* operands) = 0;

  protected:
    ~Callbacks() = default;
};

class Program {
  public:
    static constexpr int scratch_base = 1, first_port_base = 2;

    // The registers are those that each run is given, then the derivations.
    std::vector<Derivation> derivations;
    int scratch_bytes;  // a register

    void reserve_ports(std::size_t count) { operands_by_base_.resize(first_port_base + count); }
    void add(void (*kernel)(const Word*), const std::vector<Operand>& operands);

    // Throws std::bad_alloc for sizes that overflow, as no memory could hold them.
    Frame frame_for(std::vector<Size> given) const;

    // After an exception, frame.position is the instruction that threw.
    void run(Frame& frame, Callbacks& callbacks) const;

  private:
    std::vector<Instruction> instructions_;
    std::vector<int> offsets_;  // of every operand
    std::vector<std::vector<int>> operands_by_base_;
};

}  // namespace grenade
