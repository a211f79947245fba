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
#include "runtime/sharing.hpp"
#include "runtime/system.hpp"

namespace grenade {
namespace {

// Waking a sleeping thread takes longer than a small step, so a waiting thread spins first, then
// yields in case it shares a core with the thread it waits for, and only then sleeps.
constexpr int spins_before_yielding = 2000, spins_before_taking_back = 100;
constexpr std::chrono::microseconds yielding_time{2000};
constexpr Size cycles_of_waiting = 2000 * yielding_time.count();

template <class Condition>
bool spin(int spins, const Condition& ready) {
    for (; spins > 0; --spins) {
        if (ready()) return true;
#if defined(__x86_64__)
        _mm_pause();
#elif defined(__aarch64__)
        asm volatile("yield");
#endif
    }
    return false;
}

template <class Condition>
bool wait_awake(const Condition& ready) {
    if (spin(spins_before_yielding, ready)) return true;
    const auto deadline = std::chrono::steady_clock::now() + yielding_time;
    while (std::chrono::steady_clock::now() < deadline) {
        if (ready()) return true;
        std::this_thread::yield();
    }
    return false;
}

// A team's data is in its leader's cache, so only a large job repays moving it.
constexpr Size least_job_for_team = 20'000;

struct Abandoned {};

void run_range(const Job& job, Size begin, Size end) {
    constexpr Size cycles_between_polls = 1 << 20;
    const Size cycles = (end - begin) * job.cycles;
    if (job.kind != Job::plain || cycles < cycles_between_polls / 16 || !interrupts_allowed()) {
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

// Workers, by number, that the present thread may hand work to while the pool is busy.
thread_local Range team{};

// One range of a job.
struct Part {
    Job job{};
    Size begin = 0, end = 0;
    Range helpers{};
    bool interruptible = false;

    // Gives what it threw, and then has the other parts `abandoned`.
    std::exception_ptr run(std::atomic<bool>& abandoned) const {
        const Range outer = std::exchange(team, helpers);
        std::exception_ptr error;
        try {
            run_range(job, begin, end);
        } catch (const Abandoned&) {
        } catch (...) {
            abandoned.store(true);
            error = std::current_exception();
        }
        team = outer;
        return error;
    }

    // The body, and what it refers to, lie just above it on the caller's stack. Left to itself, a
    // worker would wait for those lines one after another.
    void fetch() const {
        const auto first = reinterpret_cast<std::uintptr_t>(job.body);
        for (Size line = 0; line < 8; ++line) {
            __builtin_prefetch(reinterpret_cast<const void*>(first + line * cache_line));
        }
    }
};

// Processors fetch cache lines in pairs.
constexpr Size apart = 2 * cache_line;

// A thread with a mailbox for one part. The caller may take back a part that the worker has not
// started, so a worker that is asleep or has no core never holds up a job.
//
// Moving a cache line between cores can take a quarter of a microsecond. So parts are numbered,
// which leaves nothing to be reset, and as a rule each line here has only one writer.
class Worker {
  public:
    explicit Worker(std::atomic<bool>& abandoned)
        : abandoned_(abandoned), thread_([this] { serve(); }) {
        while (!wait_awake([&] { return is_done(); })) doze();
        if (!stopping_.load()) return;
        thread_.join();
        throw std::bad_alloc();
    }
    ~Worker() {
        stopping_.store(true);
        wake();
        thread_.join();
    }

    // A worker that is just falling asleep may miss this, and then the part is taken back.
    void offer(const Part& part) {
        part_ = part;
        offered_.store(++number_, std::memory_order_release);
        if (asleep_.load()) wake();
    }

    void run_if_unclaimed() {
        if (!asleep_.load() && spin(spins_before_taking_back, [&] { return is_done(); })) return;
        if (claim(number_)) finish(number_);
    }

    std::exception_ptr join() {
        std::exception_ptr interrupt;
        while (!wait_awake([&] { return is_done(); })) {
            doze();
            try {
                if (!abandoned_.load()) poll_interrupt(cycles_of_waiting);
            } catch (const Abandoned&) {
            } catch (...) {
                abandoned_.store(true);
                interrupt = std::current_exception();
            }
        }
        const std::exception_ptr error = error_ ? std::exchange(error_, nullptr) : nullptr;
        return interrupt ? interrupt : error;
    }

  private:
    static void doze() { std::this_thread::sleep_for(std::chrono::microseconds(50)); }

    bool is_done() const { return done_.load() == number_; }

    void wake() {
        const std::lock_guard lock(mutex_);
        alarm_.notify_one();
    }

    bool claim(Size number) {
        Size previous = number - 1;
        return claimed_.compare_exchange_strong(previous, number);
    }

    void finish(Size number) {
        if (std::exception_ptr error = part_.run(abandoned_)) error_ = std::move(error);
        done_.store(number, std::memory_order_release);
    }

    void serve() {
        block_signals();
        if (!claim_thread_storage()) stopping_.store(true);
        done_.store(0);
        const FloatMode mode;
        Size seen = 0;
        const auto has_mail = [&] { return offered_.load() != seen || stopping_.load(); };
        while (!stopping_.load()) {
            if (const Size number = offered_.load(); number != seen) {
                if (!claim(seen = number)) continue;
                part_.fetch();
                const Watch watch(part_.interruptible ? stop_if_abandoned : nullptr, &abandoned_);
                finish(number);
            } else if (!wait_awake(has_mail)) {
                std::unique_lock lock(mutex_);
                asleep_.store(true);
                // Any wake-up ends the sleep: even if the part was taken back, more will follow.
                if (!has_mail()) alarm_.wait(lock);
                asleep_.store(false);
            }
        }
    }

    static void stop_if_abandoned(void* abandoned) {
        if (static_cast<std::atomic<bool>*>(abandoned)->load()) throw Abandoned{};
    }

    alignas(apart) Size number_ = 0;  // the caller's own copy of `offered_`
    alignas(apart) std::atomic<Size> offered_{0};
    Part part_;
    alignas(apart) std::atomic<Size> claimed_{0};
    alignas(apart) std::atomic<Size> done_{-1};
    std::exception_ptr error_;
    alignas(apart) std::atomic<bool> asleep_{false};
    std::atomic<bool> stopping_{false};
    std::atomic<bool>& abandoned_;
    std::mutex mutex_;
    std::condition_variable alarm_;
    std::thread thread_;
};

struct Pool {
    std::atomic<bool> busy{false}, abandoned{false};
    std::vector<std::unique_ptr<Worker>> workers;
    alignas(apart) std::atomic<Size> barriers{0};

    // Workers start when they are first needed. If the system refuses one, fewer do the work.
    Size hire(Size wanted, Size allowed) {
        if (Size(workers.size()) > allowed) workers.resize(allowed);
        try {
            while (Size(workers.size()) < wanted)
                workers.push_back(std::make_unique<Worker>(abandoned));
        } catch (const std::exception&) {
        }
        return std::min(wanted, Size(workers.size()));
    }

    // Among the calling thread and those workers. Gives what a part threw.
    std::exception_ptr share(const Job& job, Size count, Range helpers) {
        const Size threads = helpers.size() + 1, parts = std::min(count, threads);
        // Each part takes the next few workers: one to run it, unless it is the first, and a team.
        const auto leader = [&](Size part) { return helpers.begin + threads * part / parts - 1; };
        const auto part = [&, interruptible = interrupts_allowed()](Size i) {
            const Range others{leader(i) + 1, leader(i + 1)};
            return Part{job, count * i / parts, count * (i + 1) / parts, others, interruptible};
        };
        for (Size i = 1; i < parts; ++i) workers[leader(i)]->offer(part(i));
        std::exception_ptr error = part(0).run(abandoned);
        for (Size i = 1; i < parts; ++i) workers[leader(i)]->run_if_unclaimed();
        for (Size i = 1; i < parts; ++i) {
            if (std::exception_ptr theirs = workers[leader(i)]->join(); !error) error = theirs;
        }
        return error;
    }
};

Size helpers_wanted(const Job& job, Size count, Size threads) {
    const Size most = std::min(count * job.cycles / least_share, threads);
    return (job.kind == Job::nests ? most : std::min(most, count)) - 1;
}

std::atomic<int> threads{1};

// The pool is never destroyed, so exit need not wait for it. A forked child has none of its
// parent's threads and starts a pool of its own.
Pool* pool = [] {
    call_in_forked_children([] { pool = new Pool; });
    return new Pool;
}();

}  // namespace

void set_thread_count(int count) { threads.store(count); }

int thread_count() { return threads.load(std::memory_order_relaxed); }

Size barrier_count() { return pool->barriers.load(std::memory_order_relaxed); }

void run_in_parts(const Job& job, Size count) {
    const Size allowed = thread_count(), cycles = count * job.cycles;
    Pool& shared = *pool;
    if (const Range own = team; own.size() > 0 && cycles >= least_job_for_team) {
        const Size end = own.begin + helpers_wanted(job, count, own.size() + 1);
        if (auto error = shared.share(job, count, {own.begin, end})) std::rethrow_exception(error);
        if (shared.abandoned.load()) throw Abandoned{};  // so some of the job may not be done
        return;
    }
    if (allowed == 1 || shared.busy.load(std::memory_order_relaxed) || !is_worth_sharing(cycles) ||
        shared.busy.exchange(true, std::memory_order_acquire)) {
        return run_range(job, 0, count);
    }
    const Size helpers = shared.hire(helpers_wanted(job, count, allowed), allowed - 1);
    shared.abandoned.store(false, std::memory_order_relaxed);
    const std::exception_ptr error = shared.share(job, count, {0, helpers});
    shared.barriers.store(barrier_count() + 1, std::memory_order_relaxed);
    shared.busy.store(false, std::memory_order_release);
    if (error) std::rethrow_exception(error);
}

}  // namespace grenade
