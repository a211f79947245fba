// The vocabulary that the runtime and the kernels share.
#pragma once

#include <cstdint>
#include <string_view>

namespace grenade {

using Size = std::int64_t;

constexpr Size ceil_divide(Size value, Size divisor) { return (value + divisor - 1) / divisor; }
constexpr Size round_up(Size value, Size multiple) {
    return ceil_divide(value, multiple) * multiple;
}

struct Range {
    Size begin, end;
    constexpr Size size() const { return end - begin; }
};

// A choice that a plan spells as a string, such as "relu". Hashing it (FNV-1a) lets a kernel
// switch on the string itself, so there is no enumeration to keep in step with Python.
enum class Name : std::uint64_t {};

constexpr Name name_of(std::string_view text) {
    std::uint64_t hash = 0xcbf29ce484222325;
    for (const char letter : text) hash = (hash ^ std::uint8_t(letter)) * 0x100000001b3;
    return Name{hash};
}
constexpr Name operator""_name(const char* text, std::size_t size) { return name_of({text, size}); }

// What a training step counts. The plan's last instruction advances it.
struct Counters {
    Size steps;         // updates since the network was built
    Size updates;       // updates under the current class of optimizer
    Size seed;          // of dropout
    Size first_sample;  // this shard's place in the whole batch
};

// Why a kernel stopped. The bindings turn each cause into its own Python exception.
struct Failure {
    enum class Cause { bad_value, out_of_range, diverged, linalg };
    Cause cause;
    char message[160];
};

[[noreturn, gnu::format(printf, 2, 3)]] void fail(Failure::Cause cause, const char* format, ...);
[[noreturn]] void fail_unknown(const char* what);
// Refuses a training step, because `what` is not finite.
[[noreturn]] void diverge(const char* what);

}  // namespace grenade
