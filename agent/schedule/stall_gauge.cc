#include "agent/schedule/stall_gauge.h"

#include <sys/syscall.h>

#include <algorithm>
#include <map>
#include <set>

#include "collectors/base/task.h"
#include "collectors/threads/file_lock_holders.h"
#include "collectors/threads/stalls.h"
#include "collectors/threads/thread_dump.h"

namespace profpack {
namespace {

constexpr int kRestPerWork = 2000;  // 0.05% of a core, for the looks and again for the verdicts
constexpr int kLooksPerStall = 8;
constexpr Duration kShortestRest = 250ms;
constexpr Duration kLongestRest = 1min;

using Suspects = std::map<pid_t, std::vector<pid_t>>;  // threads, by process

bool may_wait_for_lock(const ThreadState& thread) {
  const long call = thread.blocked ? thread.blocked->syscall : -1;
  return thread.state == 'S' && (call == SYS_futex || call == SYS_restart_syscall ||
                                 call == SYS_flock || call == SYS_fcntl);
}

bool any_waits_for_lock(const ProcessTree& tree, const Suspects& suspects) {
  StackWalker walker;
  return std::ranges::any_of(tree.live_members(), [&](const ProcessTree::LiveMember& live) {
    const auto tids = suspects.find(live.member->pid());
    if (tids == suspects.end()) return false;
    ThreadReader reader{live, walker};
    return reader.refresh() &&
           std::ranges::any_of(reader.read_threads(live.member->label(), tids->second),
                               [](const DumpedThread& one) { return one.wait.is_for_lock(); });
  });
}

// Most suspects are idle, which their own stacks show. Only a wait for a lock needs a whole dump.
std::set<pid_t> stalled_threads(ProcessTree& tree, const Suspects& suspects) {
  const auto pin = tree.catalog().pin();
  if (!any_waits_for_lock(tree, suspects)) return {};
  ThreadStopper never{false};
  std::vector<DumpedThread> dump = dump_threads(tree, never, false);
  find_file_lock_holders(tree, dump, {});
  std::set<pid_t> stalled;
  for (const Stall& stall : stalls_in(dump)) {
    if (stall.may_be_idle) continue;
    for (const DumpedThread& thread : stall.threads) stalled.insert(thread.label.tid);
  }
  return stalled;
}

// A look reads one small file for each thread that has not run. Once a thread has slept for long
// enough, that sleep gets one verdict. A verdict reads the target's memory, which can hang, so it
// has a thread of its own, and the looks go on.
class SleepWatch {
 public:
  SleepWatch(std::shared_ptr<Session> session, Duration least)
      : session_(std::move(session)), least_(least) {}

  Duration longest_stall() {
    pace_.measure([&] { look(); });
    if (!verdict_.valid() && Clock::now() >= next_verdict_) ask_for_verdict();
    if (verdict_.valid() && verdict_.wait_for(kShortestRest) == std::future_status::ready) {
      apply(verdict_.get());
    }
    Duration longest{};
    for (const auto& [tid, sleep] : sleeps_) {
      if (sleep.is_stalled || sleep.state.state == 'D') longest = std::max(longest, sleep.length);
    }
    return longest;
  }

  [[nodiscard]] Duration rest() const {
    return std::clamp(std::max(least_ / kLooksPerStall, pace_.rest()), kShortestRest, kLongestRest);
  }

 private:
  struct Sleep {
    pid_t pid;
    ThreadState state;
    Clock::time_point since = Clock::now();
    Duration length{};
    bool is_judged = false;
    bool is_stalled = false;
  };
  struct Verdict {
    std::set<pid_t> stalled;
    Duration cost;
  };

  void look() {
    std::map<pid_t, Sleep> current;
    for (const auto& [member, process] : session_->tree().live_members()) {
      for (const pid_t tid : process->threads()) {
        auto known = sleeps_.extract(tid);
        if (known && !process->has_run_since(tid, known.mapped().state)) {
          known.mapped().length = Clock::now() - known.mapped().since;
          current.insert(std::move(known));
        } else if (auto state = process->thread(tid); state && state->state != 'R') {
          current.emplace(tid, Sleep{process->pid(), std::move(*state)});
        }
      }
    }
    sleeps_ = std::move(current);
  }

  void ask_for_verdict() {
    Suspects suspects;
    for (auto& [tid, sleep] : sleeps_) {
      if (sleep.is_judged || sleep.length < least_ || !may_wait_for_lock(sleep.state)) continue;
      sleep.is_judged = true;
      suspects[sleep.pid].push_back(tid);
    }
    if (suspects.empty()) return;
    verdict_ = start_task<Verdict>("judge-stalls", [session = session_, suspects] {
      return Verdict{stalled_threads(session->tree(), suspects),
                     read_clock(CLOCK_THREAD_CPUTIME_ID)};
    });
  }

  // The first verdict loads unwind tables, so its cost says nothing of the later ones.
  void apply(const Verdict& verdict) {
    for (auto& [tid, sleep] : sleeps_) {
      if (sleep.is_judged && verdict.stalled.contains(tid)) sleep.is_stalled = true;
    }
    if (std::exchange(is_first_verdict_, false)) return;
    next_verdict_ = Clock::now() + std::min(verdict.cost * kRestPerWork, kLongestRest);
  }

  std::shared_ptr<Session> session_;
  Duration least_;
  std::map<pid_t, Sleep> sleeps_;
  Pace pace_{kRestPerWork};
  std::future<Verdict> verdict_;
  Clock::time_point next_verdict_;
  bool is_first_verdict_ = true;
};

}  // namespace

StallGauge::StallGauge(std::shared_ptr<Session> session, std::span<const Trigger> triggers) {
  std::set<Duration> lengths;
  for (const Trigger& trigger : triggers) {
    if (const auto length = trigger.stall_length()) lengths.insert(*length);
  }
  if (lengths.empty()) return;
  start_thread("watch-stalls", [session = std::move(session), least = *lengths.begin(),
                                longest = longest_, stop = stop_.get_token()] {
    SleepWatch watch{session, least};
    do {
      try {
        *longest = watch.longest_stall();
      } catch (const std::exception&) {  // out of descriptors or threads: the next look starts anew
        watch = SleepWatch{session, least};
        *longest = 0ns;
      }
    } while (sleep_for(stop, watch.rest()));
  });
}

Gauges StallGauge::added_to(Gauges gauges) const {
  gauges.stalled_seconds = std::chrono::duration<double>{longest_->load()}.count();
  return gauges;
}

}  // namespace profpack
