// All that the engine needs of the operating system and that differs from one to another.
#pragma once

#include "runtime/common.hpp"

namespace grenade {

// At least one byte, at a multiple of a cache line; or null. On Windows the engine's C library is
// not Python's, so neither may free the other's memory.
void* allocate_aligned(Size bytes);
void free_aligned(void* data);

// Keeps signals from the calling thread, as they belong to the interpreter's own.
void block_signals();

void call_in_forked_children(void (*function)());

// Calls `function(data)` when the thread that was given `data` ends. It stands in for the
// destructor of a thread_local, which MinGW runs after it has freed the object.
class ThreadExit {
  public:
    explicit ThreadExit(void (*function)(void*));
    bool give(void* data) const;

  private:
    unsigned long key_;
};

double log_gamma(double x);

bool has_neon_dot_product();

}  // namespace grenade
