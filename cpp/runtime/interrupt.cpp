#include "runtime/interrupt.hpp"

#include <chrono>

namespace grenade {
namespace {

constexpr Size cycles_between_clock_reads = 1 << 20;
// A check may wait for the GIL, so it is kept rare.
constexpr Size milliseconds_between_checks = 30;

thread_local Watch* innermost = nullptr;

Size milliseconds() {
    using namespace std::chrono;
    return duration_cast<std::chrono::milliseconds>(steady_clock::now().time_since_epoch()).count();
}

}  // namespace

Watch::Watch(void (*check)(void*), void* context)
    : check_(check), context_(context), outer_(innermost) {
    innermost = this;
}

Watch::~Watch() { innermost = outer_; }

void poll_interrupt(Size cycles) {
    Watch* watch = innermost;
    if (!watch || !watch->check_ || watch->is_forbidden_) return;
    watch->cycles_ += cycles;
    if (watch->cycles_ < cycles_between_clock_reads) return;
    watch->cycles_ = 0;
    const Size now = milliseconds();
    if (now < watch->due_) return;
    const bool first_reading = watch->due_ == 0;
    watch->due_ = now + milliseconds_between_checks;
    if (!first_reading) watch->check_(watch->context_);
}

void forbid_interrupts() {
    if (innermost) innermost->is_forbidden_ = true;
}

void allow_interrupts() {
    if (innermost) innermost->is_forbidden_ = false;
}

bool interrupts_allowed() { return innermost && innermost->check_ && !innermost->is_forbidden_; }

}  // namespace grenade
