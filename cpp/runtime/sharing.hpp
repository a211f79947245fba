// When a small job is worth sharing. It gains from threads only if its data is spread over their
// caches already, so the answer is for a whole stretch of jobs. No result depends on it.
#pragma once

#include <array>
#include <chrono>

#include "runtime/common.hpp"

namespace grenade {

// As the running plan's trials have found; or else for a large job and those soon after it.
bool is_worth_sharing(Size cycles);

// What a short plan gains from threads depends on whether the cores share a cache and on what else
// they are doing, and both change. So now and then a plan that is run again and again is timed
// with each of a few limits on the size of a shared job, and keeps to the fastest.
class SharingTrials {
    using Clock = std::chrono::steady_clock;

  public:
    // Lives for one run of the plan.
    class Run {
      public:
        explicit Run(SharingTrials& trials);
        ~Run();
        Run(const Run&) = delete;

      private:
        SharingTrials& trials_;
        Size outer_limit_, offered_before_;
        Clock::time_point start_;
    };

  private:
    static constexpr std::array<Size, 5> limits = {1, 6'000, 40'000, 400'000, 3'000'000};  // cycles

    Size limit() const { return limits[turn_ < limits.size() ? turn_ : best_]; }
    void record(Clock::duration time);

    bool is_short_ = false;
    std::size_t turn_ = 0, best_ = 0;  // each limit has a turn, and then the best a long one
    Clock::duration best_time_{}, elapsed_{};
    std::array<Clock::duration, 5> latest_{};
    Size runs_ = 0;
};

}  // namespace grenade
