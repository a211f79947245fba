#include "runtime/common.hpp"

#include <cstdarg>
#include <cstdio>

namespace grenade {

void fail(Failure::Cause cause, const char* format, ...) {
    Failure failure{cause, {}};
    std::va_list arguments;
    va_start(arguments, format);
    std::vsnprintf(failure.message, sizeof failure.message, format, arguments);
    va_end(arguments);
    throw failure;
}

void fail_unknown(const char* what) { fail(Failure::Cause::bad_value, "unknown %s", what); }

void diverge(const char* what) {
    fail(Failure::Cause::diverged,
         "%s is not finite, so the step was not taken: look for NaN in the data, or lower the rate",
         what);
}

}  // namespace grenade
