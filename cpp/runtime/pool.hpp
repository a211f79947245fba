// The thread pool. Results never depend on how work is divided: a kernel gives each output to one
// part, and sums across parts only in chunks that the shapes alone have chosen.
#pragma once

#include <algorithm>

#include "runtime/common.hpp"

namespace grenade {

void set_thread_count(int count);
int thread_count();

// How many jobs threads have shared so far. Each ends in a barrier.
Size barrier_count();

// A sum is not cut into chunks of less work than this, as they have to be added up afterwards.
constexpr Size least_chunk = 2'000;
// Handing a thread less work than this takes longer than fetching its data and doing it.
constexpr Size least_share = 500;

struct Job {
    enum Kind {
        plain,
        polls,  // for interrupts, by itself
        nests,  // it polls, and has jobs of its own for any threads that are left over
    };
    void (*run)(const void* body, Size begin, Size end);
    const void* body;
    Size cycles;  // of each item
    Kind kind;
};

void run_in_parts(const Job& job, Size count);

template <class Body>
void run_job(Size count, Size cycles, Job::Kind kind, const Body& body) {
    if (count <= 0) return;
    if (count == 1 || count * cycles < 2 * least_share) return body(Size{0}, count);
    const auto run = [](const void* erased, Size begin, Size end) {
        (*static_cast<const Body*>(erased))(begin, end);
    };
    run_in_parts({run, &body, cycles, kind}, count);
}

// Calls body(begin, end) on ranges that cover [0, count), each item taking about `cycles`.
// The same item goes to the same thread each time, which keeps its data in that core's cache.
// A caller that finds the pool busy, as a nested call does, runs all the ranges itself.
// The ranges are short enough for Ctrl-C to be noticed between them.
template <class Body>
void parallel_for(Size count, Size cycles, const Body& body) {
    run_job(count, cycles, Job::plain, body);
}

// The same with one range for each thread, for a body that would repeat work in each range, such as
// packing an operand. It must poll for interrupts itself.
template <class Body>
void parallel_shares(Size count, Size cycles, const Body& body) {
    run_job(count, cycles, Job::polls, body);
}

// The same for a body that calls kernels. With more threads than items, each item gets a team of
// them, among which its kernels share their work.
template <class Body>
void parallel_teams(Size count, Size cycles, const Body& body) {
    run_job(count, cycles, Job::nests, body);
}

// parallel_for, for work that is cut into whole blocks of `block` items, each taking `cycles`.
template <class Body>
void parallel_blocks(Size count, Size block, Size cycles, const Body& body) {
    if (count <= block || count * cycles < 2 * least_share * block) return body(Size{0}, count);
    parallel_for(ceil_divide(count, block), cycles,
                 [&](Size begin, Size end) { body(begin * block, std::min(end * block, count)); });
}

// For a range of items that each have `pieces` pieces: calls body(item, its pieces in the range).
// Threads take whole items when there are enough, and can still share a single one.
template <class Body>
void for_runs(Size begin, Size end, Size pieces, const Body& body) {
    while (begin < end) {
        const Size first = begin % pieces, count = std::min(pieces - first, end - begin);
        body(begin / pieces, Range{first, first + count});
        begin += count;
    }
}

// The sum of body(begin, end) over chunks of [0, count) that `count` and `cycles` alone choose.
template <class Body>
double parallel_sum(Size count, Size cycles, const Body& body) {
    constexpr Size most_chunks = 32;
    const Size chunks = std::min({count, count * cycles / least_chunk, most_chunks});
    if (chunks < 2) return body(Size{0}, count);
    double sums[most_chunks];
    parallel_for(chunks, count * cycles / chunks, [&](Size begin, Size end) {
        for (Size i = begin; i < end; ++i) {
            sums[i] = body(count * i / chunks, count * (i + 1) / chunks);
        }
    });
    double total = 0;
    for (Size i = 0; i < chunks; ++i) total += sums[i];
    return total;
}

}  // namespace grenade
