// Parallel loops that hear Ctrl-C, for bodies too simple to poll for themselves.
#pragma once

#include "runtime/interrupt.hpp"
#include "runtime/pool.hpp"

namespace grenade {

// As parallel_for, except that a thread's range may come in several calls. `cycles` is at least 1.
template <class Body>
void parallel_polling(Size count, Size cycles, const Body& body) {
    constexpr Size cycles_between_polls = 1 << 20;
    parallel_for(count, cycles, [&](Size begin, Size end) {
        const Size stretch = 1 + cycles_between_polls / cycles;
        while (true) {
            body(begin, std::min(begin + stretch, end));
            if ((begin += stretch) >= end) return;
            poll_interrupt(stretch * cycles);
        }
    });
}

}  // namespace grenade
