// Lets Ctrl-C, or an error on another thread, stop a long kernel.
#pragma once

#include <algorithm>
#include <utility>

#include "runtime/common.hpp"

namespace grenade {

// While a Watch lives, poll_interrupt on its thread calls `check` every few milliseconds.
// To stop the work, `check` throws.
class Watch {
  public:
    Watch(void (*check)(void*), void* context);
    ~Watch();
    Watch(const Watch&) = delete;

  private:
    friend void poll_interrupt(Size);
    friend void forbid_interrupts();
    friend void allow_interrupts();
    friend bool interrupts_allowed();

    void (*check_)(void*);
    void* context_;
    Watch* outer_;
    bool is_forbidden_ = false;
    Size cycles_ = 0;
    Size due_ = 0;
};

// Reports about `cycles` of work done. Cheap enough to call once a tile row.
void poll_interrupt(Size cycles);

// Polls for a loop whose rounds may be too short to afford a call each.
class Pacer {
  public:
    [[gnu::always_inline]] void operator()(Size cycles) {
        cycles_ += cycles;
        if (cycles_ >= 1 << 18) [[unlikely]]
            poll_interrupt(std::exchange(cycles_, 0));
    }

  private:
    Size cycles_ = 0;
};

// Calls body(i) for each i of a range of items that take a few cycles each.
template <class Body>
[[gnu::always_inline]] inline void for_polling(Range range, const Body& body) {
    constexpr Size run = 1 << 15;
    for (Size i = range.begin; i < range.end;) {
        if (i > range.begin) poll_interrupt(16 * run);
        for (const Size end = std::min(i + run, range.end); i < end; ++i) body(i);
    }
}

// From here until the innermost Watch ends, or they are allowed, work runs to completion.
void forbid_interrupts();
void allow_interrupts();
bool interrupts_allowed();

}  // namespace grenade
