// Stresses the thread pool, for ThreadSanitizer to watch: rival callers, nested jobs, errors,
// interrupts, workers that fall asleep, and a thread count that changes under them all.
#include "runtime/pool.hpp"

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#include "runtime/interrupt.hpp"
#include "runtime/memory.hpp"
#include "runtime/sharing.hpp"

namespace {

using namespace grenade;

constexpr Size heavy = 10'000;  // cycles, which makes some of these jobs large and some small
std::atomic<Size> parts_run_by_workers{0};
thread_local bool is_caller = false;

void require(bool condition, const char* promise) {
    if (condition) return;
    std::fprintf(stderr, "broken: %s\n", promise);
    std::abort();
}

// Plain reads and writes, so that only the pool's own ordering keeps them from racing.
void cover_a_range(Size count) {
    std::vector<Size> visits(count, 1);
    parallel_for(count, heavy, [&](Size begin, Size end) {
        if (!is_caller) parts_run_by_workers.fetch_add(1, std::memory_order_relaxed);
        const Workspace<Size> scratch(end - begin);
        for (Size i = begin; i < end; ++i) scratch[i - begin] = visits[i] + i;
        std::this_thread::yield();  // on few cores, this is the workers' chance
        for (Size i = begin; i < end; ++i) visits[i] = scratch[i - begin];
    });
    for (Size i = 0; i < count; ++i) require(visits[i] == i + 1, "each item is visited once");
}

void nest(Size count) {
    const double total = parallel_sum(count, heavy, [](Size begin, Size end) {
        cover_a_range(5);
        return double(end - begin);
    });
    require(total == double(count), "a sum has every chunk");
}

// With more threads than items, the inner jobs go to teams.
template <class Inner>
void in_teams(Size items, const Inner& inner) {
    parallel_teams(items, 100 * heavy, [&](Size begin, Size end) {
        for (Size item = begin; item < end; ++item) inner(item);
    });
}

void fail_in_one_team(Size items, Size culprit) {
    try {
        in_teams(items, [&](Size item) {
            parallel_for(4, heavy, [&](Size, Size end) {
                std::this_thread::yield();
                if (item == culprit && end == 4) fail(Failure::Cause::diverged, "on purpose");
            });
        });
    } catch (const Failure&) {
        return;
    }
    require(false, "a team's error reaches the caller");
}

void fail_in_one_part(Size count, Size culprit) {
    try {
        parallel_for(count, heavy, [&](Size begin, Size end) {
            std::this_thread::yield();
            if (begin <= culprit && culprit < end) fail(Failure::Cause::diverged, "on purpose");
        });
    } catch (const Failure&) {
        return;
    }
    require(false, "an error reaches the caller");
}

// No part ever finishes, so the job ends only if the caller's interrupt stops the workers too.
void interrupt_endless_work(Size teams) {
    struct Interrupt {};
    const Watch watch([](void*) { throw Interrupt{}; }, nullptr);
    try {
        in_teams(teams, [](Size) {
            parallel_for(8, heavy, [](Size, Size) {
                for (;; std::this_thread::yield()) poll_interrupt(1 << 20);
            });
        });
    } catch (const Interrupt&) {
        return;
    }
    require(false, "an interrupt reaches the caller");
}

void call_the_pool(Size rounds) {
    is_caller = true;
    SharingTrials trials;
    for (Size round = 1; round <= rounds; ++round) {
        const SharingTrials::Run run(trials);
        const Size count = 2 + round % 37;
        cover_a_range(count);
        if (round % 5 == 0) nest(count);
        if (round % 3 == 0) in_teams(2 + round % 2, [&](Size) { cover_a_range(count); });
        if (round % 11 == 0) fail_in_one_team(2, round % 2);
        if (round % 7 == 0) fail_in_one_part(count, round % count);
        if (round % 50 == 0) set_thread_count(int(1 + round / 50 % 8));
        if (round % 100 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));
        if (round % 200 == 0) interrupt_endless_work(1 + round / 200 % 2);
    }
}

}  // namespace

int main() {
    set_thread_count(4);
    call_the_pool(2000);
    std::vector<std::thread> rivals;
    for (int i = 0; i < 4; ++i) rivals.emplace_back(call_the_pool, 1000);
    for (std::thread& rival : rivals) rival.join();
    require(parts_run_by_workers > 0, "workers take part");
    std::printf("pool: passed, with %lld parts run by workers\n", (long long)parts_run_by_workers);
}
