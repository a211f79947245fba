// The plan executor: a list of kernel calls whose sizes and addresses are worked out from a few
// run-time numbers. A loop is a call of another program, once for each iteration or for each slice
// of a batch. The executor knows nothing of layers, and owns none of the memory it addresses.
#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include "runtime/operation.hpp"
#include "runtime/sharing.hpp"

namespace grenade {

// One step of size arithmetic. Its result is the next register.
struct Derivation {
    // + * /, < for the lesser, @ for a sum rounded up to a cache line, or # for the number of
    // slices to cut `left` samples into, whose own data is `right` times what they share
    char rule;
    int left, right;
};

// The address of a base, plus registers[offset]. The bases are zero, which makes the operand a
// plain number, then the scratch memory, then each port.
struct Operand {
    int base, offset;
};

// The seconds that each instruction has taken, over all the iterations of any loop.
class Stopwatch {
  public:
    std::vector<double> seconds;

    // The time from now until the next call is that of `position`.
    void switch_to(std::size_t position);

  private:
    std::size_t running_ = 0;
    std::chrono::steady_clock::time_point since_;
};

// How far one thread has come.
struct Progress {
    std::size_t position = 0;  // of the latest instruction to start
    Stopwatch* stopwatch = nullptr;
    unsigned started = 0;  // instructions and iterations, for pacing the polls

    void start(std::size_t next);
};

// The numbers of one run. A frame that is run again redoes only the addresses that have moved.
class Frame {
  public:
    std::vector<Size> registers;
    std::vector<Word> words;  // one for each of the program's operands
    Progress progress;

    void place(std::size_t base, const void* data) {
        const Word address = reinterpret_cast<Word>(data), shift = address - bases_[base];
        if (shift == 0) return;
        bases_[base] = address;
        for (const int operand : (*operands_by_base_)[base]) words[operand] += shift;
    }

  private:
    friend class Program;

    SharingTrials trials_;
    std::vector<Word> bases_;
    std::vector<std::vector<Frame>> slices_;  // for each loop that has them, made at its first run
    const std::vector<std::vector<int>>* operands_by_base_ = nullptr;
};

class Callbacks {
  public:
    virtual void call(std::size_t position, const Word* operands) = 0;

  protected:
    ~Callbacks() = default;
};

class Program;

struct Instruction {
    std::size_t position;  // in the whole plan, where each loop is followed by its body
    // A step with neither a kernel nor a body calls back into Python.
    void (*kernel)(const Word*) = nullptr;
    std::unique_ptr<const Program> body = nullptr;
    std::size_t first_operand = 0, loop_number = 0;
};

class Program {
  public:
    static constexpr int scratch_base = 1, first_port_base = 2;

    // The registers are those that each run is given, then the derivations.
    std::vector<Derivation> derivations;
    int scratch_bytes;  // a register

    void reserve_ports(std::size_t count) { operands_by_base_.resize(first_port_base + count); }
    void add(Instruction instruction, const std::vector<Operand>& operands);

    // Throws OutOfMemory for sizes that overflow, as no memory could hold them.
    Frame frame_for(std::vector<Size> given) const;

    // After an exception, frame.progress has the instruction that threw.
    void run(Frame& frame, Callbacks& callbacks) const;

  private:
    struct Loop;

    void run_once(Frame& frame, Progress& progress, Callbacks& callbacks) const;
    void run_in_shares(const Loop& loop, Progress& progress, Callbacks& callbacks) const;
    void run_in_slices(const Loop& loop, std::vector<Frame>& frames, Progress& progress,
                       Callbacks& callbacks) const;
    Frame frame_for(const Loop& loop, Range samples) const;
    void iterate(const Loop& loop, Size slice, Frame& frame, Progress& progress,
                 Callbacks& callbacks) const;

    std::size_t loops_ = 0;
    std::vector<Instruction> instructions_;
    std::vector<int> offsets_;  // of every operand
    std::vector<std::vector<int>> operands_by_base_;
};

}  // namespace grenade
