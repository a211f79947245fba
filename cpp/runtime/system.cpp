#include "runtime/system.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "runtime/memory.hpp"

#if defined(_WIN32)

#include <malloc.h>
#include <windows.h>

namespace grenade {

void* allocate_aligned(Size bytes) { return _aligned_malloc(std::max<Size>(bytes, 1), cache_line); }

void free_aligned(void* data) { _aligned_free(data); }

void block_signals() {}  // Ctrl-C arrives on a thread of its own

void call_in_forked_children(void (*)()) {}

ThreadExit::ThreadExit(void (*function)(void*)) : key_(FlsAlloc(function)) {}

bool ThreadExit::give(void* data) const { return FlsSetValue(key_, data); }

double log_gamma(double x) { return std::lgamma(x); }

bool has_neon_dot_product() { return false; }

// MinGW's own functions run on the x87 unit, where they are slow, lose digits, and round
// differently from thread to thread. These take their place, and call Python's C library.
#define FORWARD(T, name, parameters, arguments)                                                  \
    T forwarded_##name parameters asm(#name);                                                    \
    T forwarded_##name parameters {                                                              \
        static const auto found = GetProcAddress(GetModuleHandleA("ucrtbase.dll"), #name);       \
        return reinterpret_cast<T(*) parameters>(reinterpret_cast<void (*)()>(found)) arguments; \
    }
#define UNARY(name) FORWARD(double, name, (double x), (x)) FORWARD(float, name##f, (float x), (x))
#define BINARY(name)                                    \
    FORWARD(double, name, (double x, double y), (x, y)) \
    FORWARD(float, name##f, (float x, float y), (x, y))

// clang-format off
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh)
UNARY(asinh) UNARY(exp) UNARY(log) UNARY(erfc) UNARY(lgamma) UNARY(tgamma)
BINARY(atan2) BINARY(fmod) BINARY(pow)
// clang-format on

}  // namespace grenade

#else

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace grenade {

void* allocate_aligned(Size bytes) {
    constexpr Size huge_page = 2 << 20;
    const bool huge = bytes >= 2 * huge_page;
    void* data = nullptr;
    if (posix_memalign(&data, huge ? huge_page : cache_line, std::max<Size>(bytes, 1)) != 0)
        return nullptr;
#if defined(MADV_HUGEPAGE)
    if (huge) madvise(data, bytes, MADV_HUGEPAGE);
#endif
    return data;
}

void free_aligned(void* data) { std::free(data); }

void block_signals() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
}

void call_in_forked_children(void (*function)()) { pthread_atfork(nullptr, nullptr, function); }

ThreadExit::ThreadExit(void (*function)(void*)) {
    pthread_key_t key;
    key_ = pthread_key_create(&key, function) == 0 ? key : -1;
}

bool ThreadExit::give(void* data) const { return pthread_setspecific(key_, data) == 0; }

double log_gamma(double x) {
    int sign;  // std::lgamma would leave it in a global, which threads share
    return lgamma_r(x, &sign);
}

bool has_neon_dot_product() {
#if defined(__aarch64__) && defined(__linux__)
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#elif defined(__ARM_FEATURE_DOTPROD)  // as on all of Apple's processors
    return true;
#else
    return false;
#endif
}

}  // namespace grenade

#endif
