// Lets Ctrl-C, or an error on another thread, stop a long kernel.
#pragma once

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
    friend bool interrupts_allowed();

    void (*check_)(void*);
    void* context_;
    Watch* outer_;
    Size cycles_ = 0;
    Size due_ = 0;
};

// Reports about `cycles` of work done. Cheap enough to call once a tile row.
void poll_interrupt(Size cycles);

// From here until the innermost Watch ends, work runs to completion.
void forbid_interrupts();
bool interrupts_allowed();

}  // namespace grenade
