// Accounts for each thread's time. The kernel counts exactly how long a thread ran and waited for a
// CPU, and the rest is sleep. So samples decide only how each of the three is shared among stacks.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "collectors/model/raw_profile.h"

namespace profpack {

// One thread.
struct WallAccount {
  // One place where it sleeps.
  struct Site {
    Duration certain{};  // between polls with no run between them
    Duration sampled{};  // before the polls that found it here anew
    Duration woken{};    // waiting for a CPU afterwards
    std::int64_t sightings = 0;
    std::int64_t wakeups = 0;  // that were seen
    Clock::time_point first_seen;
    Clock::time_point last_seen;
  };
  struct Work {
    Duration cpu{};
    std::int64_t samples = 0;
  };

  ThreadLabel label;
  Duration life{};  // in the window; 0 if it came and went between two polls
  Duration running{};
  Duration preempted{};
  std::map<const Sleep*, Site> sites;
  std::map<const Stack*, Work> work;

  std::shared_ptr<const Sleep> sleep;  // as the last poll gave it
  Site* site = nullptr;                // where it last slept
  Duration unmoved{};                  // since the last poll that found that it had run
};
using WallAccounts = std::map<std::pair<pid_t, pid_t>, WallAccount>;  // by pid and tid

// The sleeps in which threads wait in the middle of their work.
std::set<const Sleep*> blocked_sleeps(const WallAccounts& accounts);

// Only CPU samples have the kernel's frames, and only stacks from outside have the probe's.
Stack program_part_of(Stack stack);

class WallLedger {
 public:
  // Takes WallTimes and CpuSample.
  void fold(const Event& event);

  // From the first poll's start to the last poll.
  [[nodiscard]] Duration length() const { return end_ - start_.value_or(end_); }
  // How many sightings were dropped, or lost their stacks, for want of room.
  [[nodiscard]] std::uint64_t lost() const { return lost_; }

  // With the columns and labels of model/wall.h, "state" first. Each thread's add up to its life.
  [[nodiscard]] std::vector<RawSample> samples(bool samples_cover_kernel,
                                               bool marks_still = false) const;

 private:
  void add(const CpuSample& sample);
  void add(const WallTimes::Thread& times, WallAccount& account);
  WallAccount* account_of(pid_t pid, pid_t tid);
  WallAccount::Site& site_of(const Sleep& sleep, WallAccount& account);
  Stack kept_part(const Stack& stack);

  WallAccounts accounts_;
  std::set<Sleep> sleeps_;
  std::set<Stack> stacks_;
  std::size_t entries_ = 0;  // in all accounts
  std::uint64_t lost_ = 0;
  std::optional<Clock::time_point> start_;
  Clock::time_point end_;
};

}  // namespace profpack
