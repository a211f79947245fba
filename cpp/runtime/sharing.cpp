#include "runtime/sharing.hpp"

#include <algorithm>

namespace grenade {
namespace {

// In cycles. A plan is short if the jobs that it could share add up to this much.
constexpr Range short_plan{25'000, 3'000'000};
constexpr Size small_job = 4'000, large_job = 80'000;
constexpr int small_jobs_after_large = 64;

// A trial is long enough for the workers to wake and for the data to move to them.
constexpr Size runs_in_trial = 8;
constexpr std::chrono::microseconds time_in_trial{500};
constexpr Size length_of_best_turn = 100;  // in trials

struct Caller {
    Size limit = 0;  // none outside a short plan
    int credit = 0;
    Size offered = 0;
};
thread_local Caller caller;

}  // namespace

bool is_worth_sharing(Size cycles) {
    Caller& own = caller;
    own.offered += std::min(cycles, short_plan.end);
    if (own.limit) return cycles >= own.limit;
    if (cycles >= large_job) own.credit = small_jobs_after_large;
    return cycles >= small_job && own.credit > 0 && own.credit--;
}

SharingTrials::Run::Run(SharingTrials& trials)
    : trials_(trials), outer_limit_(caller.limit), offered_before_(caller.offered) {
    if (!trials.is_short_) return;
    caller.limit = trials.limit();
    start_ = Clock::now();
}

SharingTrials::Run::~Run() {
    if (trials_.is_short_) trials_.record(Clock::now() - start_);
    const Size offered = caller.offered - offered_before_;
    trials_.is_short_ = offered >= short_plan.begin && offered < short_plan.end;
    caller.limit = outer_limit_;
}

void SharingTrials::record(Clock::duration time) {
    latest_[runs_++ % latest_.size()] = time;
    elapsed_ += time;
    const bool is_trial = turn_ < limits.size();
    const Size length = is_trial ? 1 : length_of_best_turn;
    if (runs_ < length * runs_in_trial || elapsed_ < length * time_in_trial) return;
    std::sort(latest_.begin(), latest_.end());
    const Clock::duration median = latest_[latest_.size() / 2];
    if (is_trial && (turn_ == 0 || median < best_time_)) best_ = turn_, best_time_ = median;
    turn_ = is_trial ? turn_ + 1 : 0;
    runs_ = 0, elapsed_ = {};
}

}  // namespace grenade
