#include "runtime/program.hpp"

#include <algorithm>

#include "runtime/interrupt.hpp"
#include "runtime/memory.hpp"
#include "runtime/pool.hpp"

namespace grenade {
namespace {

// A kernel that never polls is taken to be this long, so a run of them still reads the clock.
constexpr Size cycles_per_instruction = 1 << 15, instructions_per_poll = 8;

// An address that moves with each iteration, so that the body reads and writes slices where they
// lie.
struct [[gnu::may_alias]] Cursor {
    Word first, iteration_stride;
    Word iteration_mask;  // all ones, or 1 to alternate between two slices
    Word sample_stride;
    Word partials, partial_stride;  // for a sum over samples: where each of several slices' goes

    const void* at(Word iteration, Word sample) const {
        return reinterpret_cast<void*>(first + (iteration & iteration_mask) * iteration_stride +
                                       sample * sample_stride);
    }
    const void* partial(Word slice) const {
        return reinterpret_cast<void*>(partials + slice * partial_stride);
    }
};

// A power of two, which most counts of cores divide, and such that the slices are nearly equal.
// Each slice adds work, and teams can use the cores that are left over, so the count grows slowly.
Size count_slices(Size samples, Size worth) {
    Size slices = 16;
    const auto is_even = [&] { return 8 * (round_up(samples, slices) - samples) <= samples; };
    while (slices > 1 && (slices > samples || 3 * slices * slices > 8 * worth || !is_even())) {
        slices /= 2;
    }
    return slices;
}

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
        case '#':
            return count_slices(left, right);
        default:
            fail_unknown("rule of size arithmetic");
    }
}

}  // namespace

// A loop's operands are this header, the registers that its body is given, and a cursor for each of
// the body's ports.
struct [[gnu::may_alias]] Program::Loop {
    Size iterations;
    Size samples;      // that threads may share out, each then running every iteration on its own
    Size slices;       // that they are cut into; or 0, if any cuts will give the same bits
    Size least_share;  // of the samples
    Size cycles;       // of a sample in an iteration
    // If there are any: how many iterations each sample needs, which the body may raise as it goes.
    // The others are left out, and for a loop that goes backwards they are the first.
    const Size* limits;
    Size limit_count, backwards;
    Size given;

    Size needed() const {
        if (!limits) return iterations;
        return limit_count ? *std::max_element(limits, limits + limit_count) : 0;
    }
    const Size* registers() const { return reinterpret_cast<const Size*>(this + 1); }
    const Cursor* cursors() const { return reinterpret_cast<const Cursor*>(registers() + given); }
    Size cycles_for(Size count) const {
        return Size(std::min(double(iterations) * double(cycles) * double(count), 1e9));
    }
};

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
    if (instruction.body) instruction.loop_number = loops_++;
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
    frame.slices_.resize(loops_);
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

void Program::run_once(Frame& frame, Progress& progress, Callbacks& callbacks) const {
    for (const auto& [position, kernel, body, first_operand, loop_number] : instructions_) {
        const Word* operands = frame.words.data() + first_operand;
        progress.start(position);
        if (kernel) {
            kernel(operands);
        } else if (!body) {
            callbacks.call(position, operands);
        } else if (const auto& loop = *reinterpret_cast<const Loop*>(operands); loop.slices) {
            body->run_in_slices(loop, frame.slices_[loop_number], progress, callbacks);
        } else if (loop.needed() > 0) {
            body->run_in_shares(loop, progress, callbacks);
        }
    }
}

void Program::run_in_shares(const Loop& loop, Progress& progress, Callbacks& callbacks) const {
    const Size share = loop.least_share, shares = std::max<Size>(loop.samples / share, 1);
    parallel_teams(shares, loop.cycles_for(share), [&](Size begin, Size end) {
        Frame frame = frame_for(loop, {begin * share, end == shares ? loop.samples : end * share});
        iterate(loop, 0, frame, begin == 0 ? progress : frame.progress, callbacks);
    });
}

void Program::run_in_slices(const Loop& loop, std::vector<Frame>& frames, Progress& progress,
                            Callbacks& callbacks) const {
    frames.resize(loop.slices);
    const auto start = [&](Size slice) { return loop.samples * slice / loop.slices; };
    const Size cycles = loop.slices == 1 ? 0 : loop.cycles_for(start(1));
    parallel_teams(loop.slices, cycles, [&](Size begin, Size end) {
        Progress unseen;
        for (Size slice = begin; slice < end; ++slice) {
            Frame& frame = frames[slice];
            if (frame.words.empty()) frame = frame_for(loop, {start(slice), start(slice + 1)});
            iterate(loop, slice, frame, begin == 0 ? progress : unseen, callbacks);
        }
    });
}

// The first two registers of a body are the number of its own samples, and the first of them.
Frame Program::frame_for(const Loop& loop, Range samples) const {
    std::vector<Size> registers(loop.registers(), loop.registers() + loop.given);
    registers[0] = samples.size(), registers[1] = samples.begin;
    return frame_for(std::move(registers));
}

void Program::iterate(const Loop& loop, Size slice, Frame& frame, Progress& progress,
                      Callbacks& callbacks) const {
    const Workspace<char> scratch(frame.registers[scratch_bytes]);
    frame.place(scratch_base, scratch);
    const std::size_t position = progress.position;
    const Size first = frame.registers[1];
    const Size skipped = loop.backwards ? loop.iterations - loop.needed() : 0;
    for (Size iteration = skipped; iteration < skipped + loop.needed(); ++iteration) {
        if (iteration == loop.iterations) {
            fail(Failure::Cause::out_of_range, "its condition still holds after max_steps=%lld",
                 static_cast<long long>(iteration));
        }
        const Cursor* cursor = loop.cursors();
        for (std::size_t base = first_port_base; base < frame.bases_.size(); ++base, ++cursor) {
            const bool is_partial = loop.slices > 1 && cursor->partial_stride;
            frame.place(base, is_partial ? cursor->partial(slice) : cursor->at(iteration, first));
        }
        run_once(frame, progress, callbacks);
        progress.start(position);  // any wait for other threads is the loop's own time
    }
}

}  // namespace grenade
