#include "collectors/feed/timer_sampler.h"

#include <fmt/format.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <thread>

#include "collectors/feed/ptrace_sampler.h"
#include "collectors/feed/thread_time_sampler.h"
#include "collectors/link/engine_link.h"
#include "collectors/threads/probe_timers.h"

namespace profpack {
namespace {

using region::Header;
using region::TimerRequest;

constexpr Duration kLease = 1s;
constexpr Duration kProbePatience = 150ms;
constexpr Duration kFlushPatience = 40ms;
constexpr Duration kEngineStartPatience = 500ms;

// A timer that counts time in the kernel too can expire inside a system call. An older kernel then
// cuts that call short; a newer one lets it end, unless the thread is woken for nothing.
bool kernel_defers_ticks() {
  utsname system{};
  uname(&system);
  std::string_view release = system.release;
  const auto next_number = [&] { return parse_number<int>(take_word(release, ".-")).value_or(0); };
  const std::array version{next_number(), next_number()};
  return version >= std::array{5, unwind::kIsAarch64 ? 16 : 10};
}

// The timers of one process image.
class Timers {
 public:
  Timers(const ProcessTree::LiveMember& live, std::shared_ptr<const ProbeRegion> region,
         Duration period, bool feeds_gperftools, bool counts_kernel_time)
      : live_(live),
        region_(std::move(region)),
        modules_(region_, live.member->address_space()),
        period_(period),
        counts_kernel_time_(counts_kernel_time),
        ring_(region_),
        ids_(live.process) {
    if (feeds_gperftools) engine_.emplace(region_);
  }

  [[nodiscard]] const std::optional<EngineLink>& engine() const { return engine_; }

  void drain(const CpuSampler::Sink& sink) {
    const ProcessLabel process = live_.member->label();
    const std::vector<region::CpuSample> samples = ring_.drain();
    if (!samples.empty() && !live_.member->is_still_admitted()) return;
    if (const auto header = samples.empty() ? std::nullopt : region_->read<Header>(0)) {
      modules_.update(*header);
    }
    for (const region::CpuSample& sample : samples) {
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
        if (!engine_) taken.thread = label_of(process, sample);
      }
      sink(std::move(taken));
    }
    if (const std::uint64_t lost = ring_.take_lost()) {
      sink({{process}, {.root = StackRoot::kLost}, period_ * lost});
    }
  }

  // Throws Unavailable if the program has ruled timers out.
  void keep_running() {
    check_timers_work(*region_, *live_.process);
    if (!std::exchange(has_asked_, true)) ask_for_period();
    renew_request(*region_, offsetof(TimerRequest, deadline_ns), kLease);
    if (const auto state = engine_ ? engine_->state() : std::nullopt) {
      engine_->renew_cpu_lease(Clock::now() + kLease);
      if (state->profiler != region::ProfilerState::kRunning) engine_->wake();
      check_cpu_profiler(*state);
    }
  }

 private:
  void ask_for_period() const {
    TimerRequest request{.period_ns = static_cast<std::uint64_t>(period_.count()),
                         .counts_user_time_only = counts_kernel_time_ ? 0U : 1U};
    constexpr std::size_t kFrom = offsetof(TimerRequest, period_ns);
    constexpr std::size_t kTo = offsetof(TimerRequest, stacks_deadline_ns);
    region_->write(kTimerRequestAt + kFrom, bytes_of(request).subspan(kFrom, kTo - kFrom));
  }

  ThreadLabel label_of(const ProcessLabel& process, const region::CpuSample& sample) {
    const auto& name = sample.thread_name;
    ThreadLabel label{
        process, ids_.outer(sample.tid), {name.data(), strnlen(name.data(), name.size())}};
    // A seccomp filter may keep the probe from asking.
    if (label.name.empty())
      label.name = live_.process->thread_stat(label.tid).value_or(TaskStat{}).name;
    return label;
  }

  ProcessTree::LiveMember live_;
  std::shared_ptr<const ProbeRegion> region_;
  ProbeModules modules_;
  Duration period_;
  bool counts_kernel_time_;
  ProbeRing<region::CpuSample> ring_;
  ThreadIds ids_;
  std::optional<EngineLink> engine_;
  bool has_asked_ = false;
};

class TimerSampler final : public CpuSampler {
 public:
  TimerSampler(ProcessTree& tree, ThreadStopper& stopper, const TimerSettings& settings)
      : tree_(tree),
        stopper_(stopper),
        period_(settings.period),
        may_fall_back_(!settings.is_named),
        feeds_gperftools_(settings.feeds_gperftools),
        counts_kernel_time_((settings.is_named || stopper.is_allowed()) && kernel_defers_ticks()) {
    if (settings.expects_probe) return;
    tree_.refresh();
    keep_running();
    if (feeds_gperftools_) {
      await_engines(kEngineStartPatience);
      keep_running();
    }
    if (timers_.empty() && !hindered_.empty())
      throw Unavailable{hindered_.begin()->second.obstacle};
  }

  [[nodiscard]] std::string_view source() const override {
    return feeds_gperftools_ ? "gperftools" : "timer";
  }

  [[nodiscard]] bool sees_kernel_time() const override { return counts_kernel_time_; }

  // A command that is about to start is watched closely for its probe.
  [[nodiscard]] Duration patience() const override {
    const Duration own = timers_.empty() && !fallback_ ? 2ms : 25ms;
    return fallback_ ? std::min(own, fallback_->patience()) : own;
  }

  void drain(const Sink& sink) override {
    await_engines(kFlushPatience);
    for (auto& [region, timers] : timers_) timers.drain(sink);
    keep_running();
    if (!fallback_ && std::ranges::any_of(
                          hindered_, [&](const auto& entry) { return falls_back(entry.first); })) {
      const auto wanted = [this](Member& member) { return falls_back(member.pid()); };
      fallback_ = stopper_.is_allowed() ? start_ptrace_sampler(tree_, stopper_, period_, wanted)
                                        : start_thread_time_sampler(tree_, wanted);
    }
    if (fallback_) fallback_->drain(sink);
  }

  [[nodiscard]] std::vector<Obstacle> blind_spots() const override {
    std::vector<Obstacle> spots = fallback_ ? fallback_->blind_spots() : std::vector<Obstacle>{};
    for (const auto& [pid, hindrance] : hindered_) {
      if (may_fall_back_ && (stopper_.is_allowed() || !falls_back(pid))) continue;
      spots.push_back(
          {fmt::format("pid {}: {}", pid, hindrance.obstacle.reason), hindrance.obstacle.remedy});
    }
    return spots;
  }

 private:
  struct Hindrance {
    Obstacle obstacle;
    Clock::time_point since = Clock::now();
    Clock::time_point last_seen;
  };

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
    const auto hindered = hindered_.find(pid);
    return may_fall_back_ && hindered != hindered_.end() &&
           hindered->second.last_seen - hindered->second.since > kProbePatience;
  }

  // Drops the timers of images that have ended, which were drained just before.
  void keep_running() {
    std::map<ino_t, Timers> current;
    for (const auto& live : tree_.live_members()) {
      const pid_t pid = live.member->pid();
      try {
        const auto region = live.member->region();
        auto known = timers_.extract(region->identity());
        Timers timers = known
                            ? std::move(known.mapped())
                            : Timers{live, region, period_, feeds_gperftools_, counts_kernel_time_};
        timers.keep_running();

        current.emplace(region->identity(), std::move(timers));
        hindered_.erase(pid);
      } catch (const Unavailable& obstacle) {
        if (live.process->has_ended()) continue;
        Hindrance& hindrance = hindered_[pid];
        hindrance.obstacle = for_timers(obstacle.obstacle());
        hindrance.last_seen = Clock::now();
      }
    }
    timers_ = std::move(current);
  }

  ProcessTree& tree_;
  ThreadStopper& stopper_;
  Duration period_;
  bool may_fall_back_;
  bool feeds_gperftools_;
  bool counts_kernel_time_;
  std::unique_ptr<CpuSampler> fallback_;
  std::map<ino_t, Timers> timers_;
  std::map<pid_t, Hindrance> hindered_;
};

}  // namespace

std::unique_ptr<CpuSampler> start_timer_sampler(ProcessTree& tree, ThreadStopper& stopper,
                                                const TimerSettings& settings) {
  return std::make_unique<TimerSampler>(tree, stopper, settings);
}

}  // namespace profpack
