#include "runtime/program.hpp"

#include <algorithm>
#include <new>

#include "runtime/interrupt.hpp"
#include "runtime/memory.hpp"

namespace grenade {
namespace {

// A kernel that never polls is taken to be this long, so a run of them still reads the clock.
constexpr Size cycles_per_instruction = 1 << 15;

Size derive(char rule, Size left, Size right) {
    Size result = 0;
    switch (rule) {
        case '+':
            if (__builtin_add_overflow(left, right, &result)) throw std::bad_alloc();
            return result;
        case '*':
            if (__builtin_mul_overflow(left, right, &result)) throw std::bad_alloc();
            return result;
        case '/':
            return left / right;
        case '<':
            return std::min(left, right);
        case '@':
            return derive('+', derive('+', left, right), cache_line - 1) & -cache_line;
        default:
            fail_unknown("rule of size arithmetic");
    }
}

}  // namespace

Frame Program::frame_for(std::initializer_list<Size> sizes) const {
    Frame frame;
    std::vector<Size>& registers = frame.registers;
    registers.reserve(sizes.size() + constants.size() + derivations.size());
    registers.assign(sizes);
    registers.insert(registers.end(), constants.begin(), constants.end());
    for (const auto& [rule, left, right] : derivations) {
        registers.push_back(derive(rule, registers[left], registers[right]));
    }
    return frame;
}

void Program::run(Frame& frame, Callbacks& callbacks) const {
    const Workspace<char> scratch(frame.registers[scratch_bytes]);
    frame.bases[1] = reinterpret_cast<Word>(static_cast<char*>(scratch));
    for (frame.position = 0; frame.position < instructions.size(); ++frame.position) {
        const Instruction& instruction = instructions[frame.position];
        if (frame.clock) frame.clock->push_back(std::chrono::steady_clock::now());
        if (!instruction.kernel) {
            callbacks.call(frame);
            continue;
        }
        Word words[most_operands];
        Word* next = words;
        for (const Operand operand : instruction.operands) *next++ = frame[operand];
        instruction.kernel(words);
        poll_interrupt(cycles_per_instruction);
    }
    if (frame.clock) frame.clock->push_back(std::chrono::steady_clock::now());
}

}  // namespace grenade
