// What a trace needs besides CPU samples: the states of threads, and the probes' lock waits.
#include <algorithm>
#include <map>

#include "collectors/feed/session.h"
#include "collectors/feed/sources.h"
#include "collectors/link/probe_ring.h"
#include "collectors/linux/thread_ids.h"
#include "collectors/linux/time_namespace.h"
#include "collectors/threads/thread_census.h"

namespace profpack {
namespace {

constexpr Duration kPollInterval = 10ms;
constexpr Duration kLease = 1s;
constexpr Duration kRenewalInterval = 100ms;

class ThreadStateSource final : public Source {
 public:
  explicit ThreadStateSource(ProcessTree& tree) : census_(tree) {}

  void poll(const Sink& sink) override {
    const auto now = Clock::now();
    std::map<pid_t, ThreadLabel> present;
    census_.take({}, [&](ThreadReader& reader, ThreadCensus::Threads& threads) {
      for (auto& [tid, thread] : threads) {
        DumpedThread& seen = thread.seen;
        if (thread.has_run || seen.state == "R") {
          const TaskStat stat = reader.process().thread_stat(tid).value_or(TaskStat{});
          seen.state = std::string(1, stat.state);
          seen.label.name = stat.name;
        }
        present[tid] = seen.label;
        const RunState state = seen.state == "R" ? RunState::kRunning : RunState::kWaiting;
        sink({StateChange{seen.label, state, true}, now});
      }
    });
    for (const auto& [tid, label] : polled_) {
      if (!present.contains(tid)) sink({StateChange{label, RunState::kEnded, true}, now});
    }
    polled_ = std::move(present);
  }

  [[nodiscard]] Duration rest() const override { return std::max(kPollInterval, census_.rest()); }

 private:
  ThreadCensus census_;
  std::map<pid_t, ThreadLabel> polled_;
};

class LockWaitSource final : public Source {
 public:
  explicit LockWaitSource(const ProcessTree& tree) : tree_(tree) { renew_leases(); }

  void poll(const Sink& sink) override {
    if (Clock::now() - renewed_at_ >= kRenewalInterval) renew_leases();
    for (auto& [identity, probe] : probes_) {
      const auto time = std::bind_front(&ForeignClock::time_of, probe.clock);
      std::uint64_t lost = 0;
      for (const region::LockWait& wait : probe.waits.drain()) {
        if (wait.tid <= 0 || wait.end_ns < wait.start_ns) {
          ++lost;
          continue;
        }
        const pid_t releaser = wait.releaser > 0 ? probe.ids.outer(wait.releaser) : 0;
        sink({LockWait{probe.pid, probe.ids.outer(wait.tid), time(wait.start_ns), time(wait.end_ns),
                       wait.lock, releaser, time(wait.released_ns)}});
      }
      lost += probe.waits.take_lost();
      if (lost > 0) sink({LostEvents{lost}});
    }
  }

  [[nodiscard]] Duration rest() const override { return kPollInterval; }

 private:
  struct Probe {
    pid_t pid;
    ThreadIds ids;
    ProbeRing<region::LockWait> waits;
    ForeignClock clock;
  };

  // A probe puts its waits in the ring only until a deadline.
  void renew_leases() {
    renewed_at_ = Clock::now();
    for (const auto& [member, process] : tree_.live_members()) {
      try {
        if (!member->has_region()) continue;
        const auto region = member->region();
        if (!probes_.contains(region->identity())) {
          probes_.emplace(region->identity(), Probe{member->pid(), ThreadIds{process},
                                                    ProbeRing<region::LockWait>{region},
                                                    ForeignClock::of(process.get())});
        }
        std::uint64_t deadline =
            probes_.at(region->identity()).clock.reading_at(renewed_at_ + kLease);
        region->write(
            offsetof(region::Header, control) + offsetof(region::Control, trace_deadline_ns),
            bytes_of(deadline));
      } catch (const Unavailable&) {
        continue;  // it has just called exec
      }
    }
  }

  const ProcessTree& tree_;
  std::map<ino_t, Probe> probes_;
  Clock::time_point renewed_at_;
};

}  // namespace

Wants thread_states(std::shared_ptr<Session> session) {
  return {"read-states", "", true, [session = std::move(session)] {
            return std::make_unique<ThreadStateSource>(session->tree());
          }};
}

Wants lock_waits(std::shared_ptr<Session> session) {
  return {"read-lock-waits", "", false, [session = std::move(session)] {
            return std::make_unique<LockWaitSource>(session->tree());
          }};
}

}  // namespace profpack
