#include "runtime/pool.hpp"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "runtime/float_mode.hpp"
#include "runtime/interrupt.hpp"
#include "runtime/memory.hpp"
#include "runtime/system.hpp"

namespace grenade {
namespace {

// Waking a sleeping thread takes longer than a small step, so a waiting thread spins first, then
// yields in case it shares a core with the thread it waits for, and only then sleeps.
constexpr int spins_before_yielding = 2000;
constexpr std::chrono::microseconds yielding_time{2000};
constexpr Size cycles_of_waiting = 2000 * yielding_time.count();

template <class Condition>
bool wait_awake(const Condition& ready) {
    for (int spin = 0; spin < spins_before_yielding; ++spin) {
        if (ready()) return true;
#if defined(__x86_64__)
        _mm_pause();
#elif defined(__aarch64__)
        asm volatile("yield");
#endif
    }
    const auto deadline = std::chrono::steady_clock::now() + yielding_time;
    while (std::chrono::steady_clock::now() < deadline) {
        if (ready()) return true;
        std::this_thread::yield();
    }
    return false;
}

struct Abandoned {};

void run_range(const Job& job, Size begin, Size end) {
    constexpr Size cycles_between_polls = 1 << 20;
    const Size cycles = (end - begin) * job.cycles;
    if (job.polls || cycles < cycles_between_polls / 16 || !interrupts_allowed()) {
        return job.run(job.body, begin, end);
    }
    for (const Size slice = ceil_divide(cycles_between_polls, job.cycles); begin < end;) {
        const Size count = std::min(slice, end - begin);
        job.run(job.body, begin, begin + count);
        poll_interrupt(count * job.cycles);
        begin += count;
    }
}

// The C library allocates a thread's own variables when they are first used, and ends the process
// if it cannot. So a new thread uses them all at once, having seen that there is room.
bool claim_thread_storage() {
    void* volatile room = std::malloc(64 << 10);
    if (!room) return false;
    std::free(room);
    const std::exception_ptr of_the_cpp_library = std::current_exception();
    const Workspace<char> of_the_engine(0);
    return true;
}

// One range of a job, and what became of it.
struct Part {
    Job job{};
    Size begin = 0, end = 0;
    bool interruptible = false;
    std::atomic<bool>* abandoned = nullptr;

    std::exception_ptr run() const {
        try {
            run_range(job, begin, end);
        } catch (const Abandoned&) {
        } catch (...) {
            abandoned->store(true);
            return std::current_exception();
        }
        return nullptr;
    }
};

// A thread with a mailbox for one part. The caller may take back a part that the worker has not
// started, so a worker that is asleep or has no core never holds up a job.
class alignas(2 * cache_line) Worker {
  public:
    Worker() : thread_([this] { serve(); }) {
        while (!wait_awake([&] { return state_.load() != State::starting; })) doze();
        if (state_.load() == State::idle) return;
        thread_.join();
        throw std::bad_alloc();
    }
    ~Worker() {
        post(State::stopping);
        thread_.join();
    }

    void offer(const Part& part) {
        part_ = part;
        post(State::offered);
    }

    void run_if_unclaimed() {
        if (claim()) finish(part_.run());
    }

    std::exception_ptr join() {
        std::exception_ptr interrupt;
        while (!wait_awake([&] { return state_.load() == State::idle; })) {
            doze();
            try {
                if (!part_.abandoned->load()) poll_interrupt(cycles_of_waiting);
            } catch (...) {
                part_.abandoned->store(true);
                interrupt = std::current_exception();
            }
        }
        const std::exception_ptr error = std::exchange(error_, nullptr);
        return interrupt ? interrupt : error;
    }

  private:
    enum class State { starting, idle, offered, claimed, stopping };

    static void doze() { std::this_thread::sleep_for(std::chrono::microseconds(50)); }

    void post(State state) {
        state_.store(state);
        if (!asleep_.load()) return;
        const std::lock_guard lock(mutex_);
        alarm_.notify_one();
    }

    bool claim() {
        State expected = State::offered;
        return state_.load() == expected &&
               state_.compare_exchange_strong(expected, State::claimed);
    }

    void finish(std::exception_ptr error) {
        error_ = std::move(error);
        state_.store(State::idle, std::memory_order_release);
    }

    void serve() {
        block_signals();
        state_.store(claim_thread_storage() ? State::idle : State::stopping);
        const FloatMode mode;
        const auto has_mail = [&] {
            const State state = state_.load();
            return state == State::offered || state == State::stopping;
        };
        while (state_.load() != State::stopping) {
            if (claim()) {
                const Watch watch(part_.interruptible ? stop_if_abandoned : nullptr, &part_);
                finish(part_.run());
            } else if (!wait_awake(has_mail)) {
                std::unique_lock lock(mutex_);
                asleep_.store(true);
                // Any wake-up ends the sleep: even if the part was taken back, more will follow.
                if (!has_mail()) alarm_.wait(lock);
                asleep_.store(false);
            }
        }
    }

    static void stop_if_abandoned(void* part) {
        if (static_cast<Part*>(part)->abandoned->load()) throw Abandoned{};
    }

    std::atomic<State> state_{State::starting};
    std::atomic<bool> asleep_{false};
    Part part_;
    std::exception_ptr error_;
    std::mutex mutex_;
    std::condition_variable alarm_;
    std::thread thread_;
};

struct Pool {
    std::atomic<bool> busy{false};
    std::vector<std::unique_ptr<Worker>> workers;

    // Workers start when they are first needed. If the system refuses one, fewer do the work.
    Size hire(Size wanted, Size allowed) {
        if (Size(workers.size()) > allowed) workers.resize(allowed);
        try {
            while (Size(workers.size()) < wanted) workers.push_back(std::make_unique<Worker>());
        } catch (const std::exception&) {
        }
        return std::min(wanted, Size(workers.size()));
    }
};

std::atomic<int> threads{1};

// A small job gains from threads only if its data is spread over their caches already. So it is
// shared only soon after a large job, and a step that has none stays on one core.
bool is_worth_sharing(Size cycles) {
    constexpr Size large_job = 80'000;
    constexpr int small_jobs_after_large = 64;
    thread_local int credit = 0;
    if (cycles >= large_job) credit = small_jobs_after_large;
    return credit > 0 && credit--;
}

// The pool is never destroyed, so exit need not wait for it. A forked child has none of its
// parent's threads and starts a pool of its own.
Pool* pool = [] {
    call_in_forked_children([] { pool = new Pool; });
    return new Pool;
}();

}  // namespace

void set_thread_count(int count) { threads.store(count); }

int thread_count() { return threads.load(std::memory_order_relaxed); }

void run_in_parts(const Job& job) {
    const Size allowed = thread_count(), cycles = job.count * job.cycles;
    Pool& team = *pool;
    if (allowed == 1 || team.busy.load(std::memory_order_relaxed) || !is_worth_sharing(cycles) ||
        team.busy.exchange(true, std::memory_order_acquire)) {
        return run_range(job, 0, job.count);
    }
    const Size helpers = team.hire(
        std::min({job.count, cycles / least_cycles_per_thread, allowed}) - 1, allowed - 1);
    std::atomic<bool> abandoned{false};
    const auto part = [&, parts = helpers + 1, interruptible = interrupts_allowed()](Size index) {
        return Part{job, job.count * index / parts, job.count * (index + 1) / parts, interruptible,
                    &abandoned};
    };
    for (Size i = 0; i < helpers; ++i) team.workers[i]->offer(part(i + 1));
    std::exception_ptr error = part(0).run();
    for (Size i = 0; i < helpers; ++i) team.workers[i]->run_if_unclaimed();
    for (Size i = 0; i < helpers; ++i) {
        if (std::exception_ptr theirs = team.workers[i]->join(); !error) error = theirs;
    }
    team.busy.store(false, std::memory_order_release);
    if (error) std::rethrow_exception(error);
}

}  // namespace grenade
