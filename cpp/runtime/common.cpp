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

}  // namespace grenade
