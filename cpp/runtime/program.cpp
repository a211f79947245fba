#include "runtime/program.hpp"

#include <algorithm>

#include "runtime/interrupt.hpp"
#include "runtime/memory.hpp"
#include "runtime/pool.hpp"

namespace grenade {
namespace {

// A kernel that never polls is taken to be this long, so a run of them still reads the clock.
constexpr Size cycles_per_instruction = 1 << 15, instructions_per_poll = 8;

// A loop's operands are this header, the registers that its body is given, and a cursor for each of
// the body's ports. The first of those registers becomes the number of a thread's own samples.
struct [[gnu::may_alias]] LoopHeader {
    Size iterations;
    Size samples;      // that threads may share out, each then running every iteration on its own
    Size least_share;  // of them
    Size cycles;       // of a sample in an iteration
    Size given;
};

// An address that moves with each iteration, so that the body reads and writes slices where they
// lie.
struct [[gnu::may_alias]] Cursor {
    Word first, iteration_stride;
    Word iteration_mask;  // all ones, or 1 to alternate between two slices
    Word sample_stride;

    const void* at(Word iteration, Word sample) const {
        return reinterpret_cast<void*>(first + (iteration & iteration_mask) * iteration_stride +
                                       sample * sample_stride);
    }
};

Size derive(char rule, Size left, Size right) {
    Size result = 0;
    switch (rule) {
        case '+':
            if (!__builtin_add_overflow(left, right, &result)) return result;
            throw OutOfMemory(double(left) + double(right), for_scratch);
        case '*':
            if (!__builtin_mul_overflow(left, right, &result)) return result;
            throw OutOfMemory(double(left) * double(right), for_scratch);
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

void Stopwatch::switch_to(std::size_t position) {
    const auto now = std::chrono::steady_clock::now();
    if (!seconds.empty()) seconds[running_] += std::chrono::duration<double>(now - since_).count();
    seconds.resize(std::max(seconds.size(), position + 1));
    running_ = position;
    since_ = now;
}

inline void Progress::start(std::size_t next) {
    position = next;
    if (stopwatch) stopwatch->switch_to(next);
    if (++started % instructions_per_poll == 0) {
        poll_interrupt(instructions_per_poll * cycles_per_instruction);
    }
}

void Program::add(Instruction instruction, const std::vector<Operand>& operands) {
    instruction.first_operand = offsets_.size();
    instructions_.push_back(std::move(instruction));
    for (const auto [base, offset] : operands) {
        operands_by_base_.at(base).push_back(int(offsets_.size()));
        offsets_.push_back(offset);
    }
}

Frame Program::frame_for(std::vector<Size> given) const {
    Frame frame;
    std::vector<Size>& registers = frame.registers = std::move(given);
    registers.reserve(registers.size() + derivations.size());
    for (const auto [rule, left, right] : derivations) {
        registers.push_back(derive(rule, registers[left], registers[right]));
    }
    frame.words.resize(offsets_.size());
    std::transform(offsets_.begin(), offsets_.end(), frame.words.begin(),
                   [&](int offset) { return Word(registers[offset]); });
    frame.bases_.resize(operands_by_base_.size());
    frame.operands_by_base_ = &operands_by_base_;
    return frame;
}

void Program::run(Frame& frame, Callbacks& callbacks) const {
    const Workspace<char> scratch(frame.registers[scratch_bytes]);
    frame.place(scratch_base, scratch);
    frame.progress.started = 0;
    const SharingTrials::Run timed(frame.trials_);
    run_once(frame, frame.progress, callbacks);
}

void Program::run_once(const Frame& frame, Progress& progress, Callbacks& callbacks) const {
    for (const auto& [position, kernel, body, first_operand] : instructions_) {
        const Word* operands = frame.words.data() + first_operand;
        progress.start(position);
        if (kernel) {
            kernel(operands);
        } else if (body) {
            body->run_as_body(operands, progress, callbacks);
        } else {
            callbacks.call(position, operands);
        }
    }
}

void Program::run_as_body(const Word* operands, Progress& progress, Callbacks& callbacks) const {
    const auto& loop = *reinterpret_cast<const LoopHeader*>(operands);
    const auto* given = reinterpret_cast<const Size*>(&loop + 1);
    const auto* cursors = reinterpret_cast<const Cursor*>(given + loop.given);
    if (loop.iterations == 0) return;
    const std::size_t position = progress.position;
    const Size shares = std::max<Size>(loop.samples / loop.least_share, 1);
    const double cycles = double(loop.iterations) * double(loop.cycles) * double(loop.least_share);
    parallel_shares(shares, Size(std::min(cycles, 1e9)), [&](Size begin, Size end) {
        const Size first = begin * loop.least_share;
        std::vector<Size> registers(given, given + loop.given);
        registers[0] = (end == shares ? loop.samples : end * loop.least_share) - first;
        Frame frame = frame_for(std::move(registers));
        const Workspace<char> scratch(frame.registers[scratch_bytes]);
        frame.place(scratch_base, scratch);
        Progress& own = begin == 0 ? progress : frame.progress;
        for (Size iteration = 0; iteration < loop.iterations; ++iteration) {
            own.start(position);
            for (std::size_t base = first_port_base; base < operands_by_base_.size(); ++base) {
                frame.place(base, cursors[base - first_port_base].at(iteration, first));
            }
            run_once(frame, own, callbacks);
        }
        own.start(position);  // any wait for other threads is the loop's own time
    });
}

}  // namespace grenade
