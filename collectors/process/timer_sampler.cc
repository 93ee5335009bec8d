#include "timer_sampler.h"

#include <fmt/format.h>
#include <sys/syscall.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <map>
#include <set>
#include <thread>

#include "clock_marks.h"
#include "deaf_threads.h"
#include "engine_link.h"
#include "probe_ring.h"
#include "ptrace_sampler.h"
#include "thread_ids.h"

namespace profpack {
namespace {

using region::Header;
using region::TimerRequest;

constexpr Duration kLease = 1s;
constexpr Duration kSignalPatience = 100ms;
constexpr Duration kBusyThreadPatience = 50ms;
constexpr Duration kProbePatience = 150ms;
constexpr Duration kFlushPatience = 40ms;
constexpr Duration kEngineStartPatience = 500ms;
constexpr std::size_t kRequestAt = offsetof(Header, control) + offsetof(region::Control, timer);

// The timers of one process image.
class Timers {
 public:
  Timers(const ProcessTree::LiveMember& live, std::shared_ptr<const ProbeRegion> region,
         Duration period, bool feeds_gperftools)
      : live_(live),
        region_(std::move(region)),
        modules_(region_, live.member->address_space()),
        period_(period),
        ring_(region_),
        ids_(live.process),
        deaf_threads_(live.process) {
    if (feeds_gperftools) engine_.emplace(region_);
  }

  [[nodiscard]] const std::optional<EngineLink>& engine() const { return engine_; }

  [[nodiscard]] bool is_starting() const { return is_starting_; }
  [[nodiscard]] std::vector<pid_t> unsampled_threads() const { return deaf_threads_.busy(); }

  void drain(const CpuSampler::Sink& sink) {
    const ProcessLabel process = live_.member->label();
    const std::vector<region::CpuSample> samples = ring_.drain();
    if (const auto header = samples.empty() ? std::nullopt : region_->read<Header>(0)) {
      modules_.update(*header);
    }
    for (const region::CpuSample& sample : samples) {
      const auto& name = sample.thread_name;
      if (sample.cpu_ns == 0) continue;
      const auto frames = std::span{sample.frames}.first(sample.depth);
      CpuSample taken{.thread = {process}, .cpu = Duration{sample.cpu_ns}};
      if (sample.tid == 0) {
        taken.stack = modules_.stack_by_address(frames, sample.end);
        taken.source = "gperftools";
      } else {
        taken.stack = modules_.stack_of(frames, sample.end);
        taken.source = "timer";
        // Threads on only a few of the samples would make a filter by thread mislead.
        if (!engine_) {
          taken.thread = {
              process, ids_.outer(sample.tid), {name.data(), strnlen(name.data(), name.size())}};
        }
      }
      sink(std::move(taken));
    }
    if (const std::uint64_t lost = ring_.take_lost()) {
      sink({{process}, {.root = StackRoot::kLost}, period_ * lost});
    }
  }

  // Throws Unavailable if the program has ruled timers out.
  void keep_running(ThreadStopper& stopper) {
    const Header header = region_->header();
    check_signal_is_usable(header, *live_.process);
    deaf_threads_.watch(engine_tid_);
    if (engine_) return keep_engine_running(*engine_, header.control.timer.armed != 0);
    renew_lease();
    is_starting_ = header.control.timer.armed == 0;
    // A thread that was born as the timers started is neither on their list nor came to them.
    if (!is_starting_ && !std::exchange(has_asked_again_, true) && has_unlisted_thread()) {
      is_starting_ = true;
      signalled_at_ = {};
      request_good_until_ = {};
    }
    if (is_starting_ && Clock::now() - signalled_at_ > kSignalPatience) start(stopper);
  }

 private:
  struct Look {
    Clock::time_point first;
    std::uint64_t sleeps = 0;
  };

  void renew_lease() const {
    std::uint64_t deadline = (Clock::now() + kLease).time_since_epoch().count();
    region_->write(kRequestAt + offsetof(TimerRequest, deadline_ns), bytes_of(deadline));
  }

  // The engine's thread starts the timers, so no thread is signalled or stopped for that.
  void keep_engine_running(const EngineLink& engine, bool is_armed) {
    const auto state = engine.state();
    if (!state) return;
    engine_tid_ = state->tid;
    // Asking once more after the start takes in the threads that were born meanwhile.
    const bool asks = !is_armed || !has_asked_again_;
    has_asked_again_ |= is_armed;
    if (asks) write_request();
    renew_lease();
    engine.renew_cpu_lease(Clock::now() + kLease);
    if (asks) engine.wake();
    is_starting_ = !is_armed;
    check_cpu_profiler(*state);
  }

  // A signal makes a sleeping thread's call fail, so it goes only to one that is running.
  void start(ThreadStopper& stopper) {
    const Process& process = *live_.process;
    // Listing thousands of threads takes longer than one of them stays running, so it comes first.
    if (const auto now = Clock::now(); now > request_good_until_) {
      write_request();
      request_good_until_ = Clock::now() + 20 * (Clock::now() - now);
    }
    for (const pid_t tid : process.threads()) {
      if (process.thread_stat(tid).value_or(TaskStat{}).state != 'R') continue;
      const auto status = process.thread_status(tid);
      if (!status || has_signal(status->blocked_signals, region::kSignal)) continue;
      if (signal_running_thread(tid, *status, stopper)) {
        signalled_at_ = Clock::now();
        return;
      }
    }
  }

  // It may be about to sleep. A stop tells for sure; without one, prefer a thread that has not
  // slept since the last look.
  bool signal_running_thread(pid_t tid, const TaskStatus& status, ThreadStopper& stopper) {
    bool is_sent = false;
    const auto send = [&] {
      // The program may have taken the signal since this round began.
      const auto flags = region_->read<std::uint32_t>(offsetof(Header, flags));
      // One that blocks the signal seems not to while it is in sigwait.
      const auto now = live_.process->thread_status(tid);
      is_sent = flags && (*flags & (region::kSignalTaken | region::kSandboxed)) == 0 && now &&
                !has_signal(now->blocked_signals, region::kSignal) &&
                signal_probe(live_.process->pid(), tid, region::kTimersWanted);
    };
    const auto outcome = stopper.while_stopped(tid, [&](const StoppedThread& thread) {
      if (thread.interrupted_syscall < 0) send();
    });
    if (outcome != StopOutcome::kForbidden && outcome != StopOutcome::kRefused) return is_sent;

    const auto [entry, is_first] = looks_.try_emplace(tid, Look{Clock::now()});
    Look& look = entry->second;
    const bool has_slept =
        std::exchange(look.sleeps, status.voluntary_switches) != status.voluntary_switches;
    if (is_first || (has_slept && Clock::now() - look.first < kBusyThreadPatience)) return false;
    if (live_.process->thread_stat(tid).value_or(TaskStat{}).state == 'R') send();
    return is_sent;
  }

  [[nodiscard]] bool has_unlisted_thread() const {
    return std::ranges::any_of(live_.process->threads(), [&](pid_t tid) {
      const auto status = listed_.contains(tid) ? std::nullopt : live_.process->thread_status(tid);
      return status && !has_signal(status->blocked_signals, region::kSignal);
    });
  }

  void write_request() {
    TimerRequest request{.period_ns = static_cast<std::uint64_t>(period_.count())};
    for (const pid_t tid : live_.process->threads()) {
      const auto status = live_.process->thread_status(tid);
      if (!status || status->inner_id == engine_tid_) continue;

      if (has_signal(status->blocked_signals, region::kSignal)) {
        deaf_threads_.leave_without_timer(tid);
      } else if (request.thread_count < request.threads.size()) {
        request.threads[request.thread_count++] = status->inner_id;
        listed_.insert(tid);
        deaf_threads_.give_timer(tid);
      }
    }
    constexpr std::size_t kFrom = offsetof(TimerRequest, period_ns);
    region_->write(kRequestAt + kFrom, bytes_of(request).subspan(kFrom));
  }

  ProcessTree::LiveMember live_;
  std::shared_ptr<const ProbeRegion> region_;
  ProbeModules modules_;
  Duration period_;
  ProbeRing<region::CpuSample> ring_;
  ThreadIds ids_;
  DeafThreads deaf_threads_;
  bool is_starting_ = true;
  Clock::time_point signalled_at_;
  Clock::time_point request_good_until_;
  std::map<pid_t, Look> looks_;
  std::set<pid_t> listed_;
  std::optional<EngineLink> engine_;
  pid_t engine_tid_ = -1;
  bool has_asked_again_ = false;
};

class TimerSampler final : public CpuSampler {
 public:
  TimerSampler(ProcessTree& tree, ThreadStopper& stopper, const TimerSettings& settings)
      : tree_(tree),
        stopper_(stopper),
        period_(settings.period),
        may_fall_back_(settings.may_fall_back && stopper.is_allowed()),
        feeds_gperftools_(settings.feeds_gperftools) {
    if (settings.expects_probe) return;
    tree_.refresh();
    keep_running();
    if (feeds_gperftools_) {
      await_engines(kEngineStartPatience);
      keep_running();
    }
    if (timers_.empty() && !obstacles_.empty()) throw Unavailable{obstacles_.begin()->second};
  }

  [[nodiscard]] std::string_view source() const override {
    return feeds_gperftools_ ? "gperftools" : "timer";
  }

  // Until a process's timers run, it is watched closely for a running thread to signal.
  [[nodiscard]] Duration patience() const override {
    const bool is_starting = timers_.empty() || std::ranges::any_of(timers_, [](const auto& entry) {
                               return entry.second.is_starting();
                             });
    const Duration own =
        is_starting ? std::clamp<Duration>(10 * last_round_, 2ms, kLease / 2) : 25ms;
    return fallback_ ? std::min(own, fallback_->patience()) : own;
  }

  void drain(const Sink& sink) override {
    await_engines(kFlushPatience);
    for (auto& [region, timers] : timers_) timers.drain(sink);
    const auto start = Clock::now();
    keep_running();
    last_round_ = Clock::now() - start;
    if (!fallback_ && std::ranges::any_of(
                          obstacles_, [&](const auto& entry) { return falls_back(entry.first); })) {
      fallback_ = start_ptrace_sampler(tree_, stopper_, period_,
                                       [this](Member& member) { return falls_back(member.pid()); });
    }
    if (fallback_) fallback_->drain(sink);
  }

  [[nodiscard]] std::vector<Obstacle> blind_spots() const override {
    std::vector<Obstacle> spots = fallback_ ? fallback_->blind_spots() : std::vector<Obstacle>{};
    for (const auto& [pid, obstacle] : obstacles_) {
      if (may_fall_back_) break;
      spots.push_back({fmt::format("pid {}: {}", pid, obstacle.reason), obstacle.remedy});
    }
    for (const auto& [region, timers] : timers_) {
      const std::vector<pid_t> tids = timers.unsampled_threads();
      if (tids.empty()) continue;
      spots.push_back(
          {fmt::format("threads that block SIGURG are not sampled (tid {})", fmt::join(tids, ", ")),
           "allow perf events, which need no signal"});
    }
    return spots;
  }

 private:
  // Has each engine start its profiler, or hand over what that has counted so far.
  void await_engines(Duration patience) const {
    std::vector<EngineLink> awaited;
    for (const auto& [region, timers] : timers_) {
      if (const auto& engine = timers.engine(); engine && engine->state())
        awaited.push_back(*engine);
    }
    for (const auto deadline = Clock::now() + patience; Clock::now() < deadline;) {
      bool is_waiting = false;
      for (EngineLink& engine : awaited) is_waiting |= !engine.poll(&region::Engine::flush);
      if (!is_waiting) return;
      std::this_thread::sleep_for(500us);
    }
  }

  // A process that has only just started may be about to have a probe.
  [[nodiscard]] bool falls_back(pid_t pid) const {
    const auto since = hindered_since_.find(pid);
    return may_fall_back_ && since != hindered_since_.end() &&
           Clock::now() - since->second > kProbePatience;
  }

  // Drops the timers of images that have ended, which were drained just before.
  void keep_running() {
    std::map<ino_t, Timers> current;
    for (const auto& live : tree_.live_members()) {
      const pid_t pid = live.member->pid();
      try {
        const auto region = live.member->region();
        auto known = timers_.extract(region->identity());
        Timers timers =
            known ? std::move(known.mapped()) : Timers{live, region, period_, feeds_gperftools_};
        timers.keep_running(stopper_);

        current.emplace(region->identity(), std::move(timers));
        obstacles_.erase(pid);
        hindered_since_.erase(pid);
      } catch (const Unavailable& obstacle) {
        if (live.process->has_ended()) continue;
        obstacles_[pid] = obstacle.obstacle();
        hindered_since_.try_emplace(pid, Clock::now());
      }
    }
    timers_ = std::move(current);
  }

  ProcessTree& tree_;
  ThreadStopper& stopper_;
  Duration period_;
  bool may_fall_back_;
  bool feeds_gperftools_;
  std::unique_ptr<CpuSampler> fallback_;
  std::map<pid_t, Clock::time_point> hindered_since_;
  Duration last_round_{};
  std::map<ino_t, Timers> timers_;
  std::map<pid_t, Obstacle> obstacles_;
};

}  // namespace

bool signal_probe(pid_t pid, pid_t tid, int wish) {
  siginfo_t info{};
  info.si_signo = region::kSignal;
  info.si_code = SI_QUEUE;
  info.si_value.sival_int = wish;
  return syscall(SYS_rt_tgsigqueueinfo, pid, tid, region::kSignal, &info) == 0;
}

void check_signal_is_usable(const Header& header, const Process& process) {
  constexpr auto kRemedy = "allow perf events, which need no signal";
  if ((header.flags & region::kSandboxed) != 0) {
    throw Unavailable{"the program added a seccomp filter, so the probe starts no timers", kRemedy};
  }
  if (header.injection != 0) throw Unavailable{"an injected probe handles no signal", kRemedy};
  const auto status = process.status();
  if ((header.flags & region::kSignalTaken) != 0 ||
      (status && !has_signal(status->caught_signals, region::kSignal))) {
    throw Unavailable{"the program uses SIGURG itself, which the probe's timers need", kRemedy};
  }
}

std::unique_ptr<CpuSampler> start_timer_sampler(ProcessTree& tree, ThreadStopper& stopper,
                                                const TimerSettings& settings) {
  return std::make_unique<TimerSampler>(tree, stopper, settings);
}

}  // namespace profpack
