#include "runtime/program.hpp"

#include <algorithm>
#include <new>

#include "runtime/interrupt.hpp"
#include "runtime/memory.hpp"

namespace grenade {
namespace {

// A kernel that never polls is taken to be this long, so a run of them still reads the clock.
constexpr Size cycles_per_instruction = 1 << 15, instructions_per_poll = 8;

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
            return left / right - (left % right < 0);  // rounds down, as Python does
        case '<':
            return std::min(left, right);
        case '@':  // nothing of a negative size is touched: see require_steps
            right = std::max<Size>(right, 0);
            return derive('+', derive('+', left, right), cache_line - 1) & -cache_line;
        default:
            fail_unknown("rule of size arithmetic");
    }
}

}  // namespace

void Program::add(void (*kernel)(const Word*), const std::vector<Operand>& operands) {
    instructions_.push_back({kernel, offsets_.size()});
    for (const auto [base, offset] : operands) {
        operands_by_base_.at(base).push_back(int(offsets_.size()));
        offsets_.push_back(offset);
    }
}

Frame Program::frame_for(std::vector<Size> given) const {
    Frame frame;
    std::vector<Size>& registers = frame.registers = std::move(given);
    registers.reserve(registers.size() + derivations.size());
    for (const auto& [rule, left, right] : derivations) {
        registers.push_back(derive(rule, registers[left], registers[right]));
    }
    frame.words.resize(offsets_.size());
    std::ranges::transform(offsets_, frame.words.begin(),
                           [&](int offset) { return Word(registers[offset]); });
    frame.bases_.resize(operands_by_base_.size());
    frame.operands_by_base_ = &operands_by_base_;
    return frame;
}

void Program::run(Frame& frame, Callbacks& callbacks) const {
    const Workspace<char> scratch(frame.registers[scratch_bytes]);
    frame.place(scratch_base, scratch);
    for (frame.position = 0; frame.position < instructions_.size(); ++frame.position) {
        const auto [kernel, first_operand] = instructions_[frame.position];
        const Word* operands = frame.words.data() + first_operand;
        if (frame.clock) frame.clock->push_back(std::chrono::steady_clock::now());
        kernel ? kernel(operands) : callbacks.call(frame.position, operands);
        if ((frame.position + 1) % instructions_per_poll == 0) {
            poll_interrupt(instructions_per_poll * cycles_per_instruction);
        }
    }
    if (frame.clock) frame.clock->push_back(std::chrono::steady_clock::now());
}

}  // namespace grenade
