// Aligned memory, and the per-thread workspace that keeps a warm step from allocating.
#pragma once

#include <new>

#include "runtime/common.hpp"

namespace grenade {

constexpr Size cache_line = 64;

// Says how much was wanted, and what for. It needs no memory of its own.
class OutOfMemory : public std::bad_alloc {
  public:
    OutOfMemory(double bytes, const char* purpose);
    const char* what() const noexcept override { return message_; }

  private:
    char message_[200];
};

constexpr const char* for_scratch =
    "the intermediate results of a call; a smaller batch needs less";

// Aligned to a cache line. Throws OutOfMemory; release with free_aligned.
void* allocate(Size bytes, const char* purpose);

// How many times allocate has been called, so that tests can see a warm step make no call.
Size allocation_count();

void* borrow_workspace(Size bytes);
void return_workspace();

// Uninitialized memory for the length of a scope. Each thread keeps a block for each depth of
// nesting, so the same work always finds the same blocks again.
template <class T>
class Workspace {
  public:
    explicit Workspace(Size count)
        : data_(static_cast<T*>(borrow_workspace(count * Size(sizeof(T))))) {}
    ~Workspace() { return_workspace(); }
    Workspace(const Workspace&) = delete;

    operator T*() const { return data_; }

  private:
    T* data_;
};

}  // namespace grenade
