// Subnormal numbers cost a hundred cycles each on many processors, and decaying optimizer state
// is full of them. Kernels therefore run with subnormals flushed to zero, rounding to nearest.
#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace grenade {

class FloatMode {
  public:
    FloatMode() : callers_(read()) { write(kernel_mode); }
    ~FloatMode() { write(callers_); }
    FloatMode(const FloatMode&) = delete;

    // For running the caller's own code in the middle of a plan.
    void suspend() const { write(callers_); }
    void resume() const { write(kernel_mode); }

  private:
#if defined(__x86_64__)
    static constexpr std::uint64_t kernel_mode = 0x9fc0;  // flush, and mask every exception
    static std::uint64_t read() { return _mm_getcsr(); }
    static void write(std::uint64_t mode) { _mm_setcsr(unsigned(mode)); }
#elif defined(__aarch64__)
    static constexpr std::uint64_t kernel_mode = 1 << 24;  // FPCR.FZ
    static std::uint64_t read() {
        std::uint64_t mode;
        asm volatile("mrs %0, fpcr" : "=r"(mode));
        return mode;
    }
    static void write(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
    static constexpr std::uint64_t kernel_mode = 0;
    static std::uint64_t read() { return 0; }
    static void write(std::uint64_t) {}
#endif

    std::uint64_t callers_;
};

}  // namespace grenade
