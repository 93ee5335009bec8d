#include "collectors/feed/timer_sampler.h"

#include <algorithm>
#include <cstring>
#include <thread>

#include "collectors/threads/probe_timers.h"

namespace profpack {
namespace {

using region::Header;
using region::TimerRequest;

constexpr Duration kLease = 1s;

// A timer that counts time in the kernel too can expire inside a system call. An older kernel then
// cuts that call short; a newer one lets it end, unless the thread is woken for nothing.
bool kernel_defers_ticks() { return kernel_is_at_least(unwind::kIsAarch64 ? "5.16" : "5.10"); }

}  // namespace

// The timers of one process image.
class TimerSampler::Timers {
 public:
  Timers(const ProcessTree::LiveMember& live, std::shared_ptr<const ProbeRegion> region,
         Duration period, bool counts_kernel_time)
      : live_(live),
        region_(std::move(region)),
        modules_(region_, live.member->address_space()),
        period_(period),
        counts_kernel_time_(counts_kernel_time),
        ring_(region_),
        ids_(live.process) {}

  [[nodiscard]] Probe probe() const { return {region_, clock_}; }

  void drain(const Sink& sink) {
    const ProcessLabel process = live_.member->label();
    const std::vector<region::CpuSample> samples = ring_.drain();
    if (!samples.empty() && !live_.member->is_still_admitted()) return;
    if (const auto header = samples.empty() ? std::nullopt : region_->read<Header>(0)) {
      modules_.update(*header);
    }
    for (const region::CpuSample& sample : samples) {
      if (sample.cpu_ns == 0) continue;
      const auto frames = std::span{sample.frames}.first(sample.depth);
      const Duration cpu{sample.cpu_ns};
      sink({sample.tid == 0
                ? CpuSample{{process},
                            modules_.stack_by_address(frames, sample.end),
                            cpu,
                            "gperftools"}
                : CpuSample{label_of(process, sample), modules_.stack_of(frames, sample.end), cpu,
                            "timer", sample.registers_hash}});
    }
    if (const std::uint64_t lost = ring_.take_lost()) {
      sink({CpuSample{{process}, {.root = StackRoot::kLost}, period_ * lost}});
    }
  }

  // Throws Unavailable if the program has ruled timers out.
  void keep_running() {
    check_timers_work(*region_, *live_.process);
    if (!std::exchange(has_asked_, true)) ask_for_period();
    renew_request(*region_, clock_, offsetof(TimerRequest, deadline_ns), kLease);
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
    // A seccomp filter may keep the probe from reading the thread's name.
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
  ForeignClock clock_{ForeignClock::of(live_.process.get())};
  bool has_asked_ = false;
};

TimerSampler::TimerSampler(const Sampling& sampling, bool wants_kernel_time, Preparation prepare)
    : tree_(sampling.tree),
      period_(sampling.settings.period()),
      counts_kernel_time_(wants_kernel_time && kernel_defers_ticks()),
      prepare_(std::move(prepare)) {
  if (sampling.settings.starts_at_exec) return;
  tree_.refresh();
  renew();
  check_any_runs();
}

TimerSampler::~TimerSampler() = default;

void TimerSampler::poll(const Sink& sink) {
  // The probe's samples have no times of their own.
  const auto since = std::exchange(drained_at_, Clock::now());
  const Sink dated = [&](Event event) {
    event.time = since + (drained_at_ - since) / 2;
    sink(std::move(event));
  };
  for (auto& [identity, timers] : timers_) timers->drain(dated);
  renew();
}

// Poll quickly until the first probe appears, so that a command's start is not missed.
Duration TimerSampler::rest() const { return timers_.empty() ? 2ms : 25ms; }

// The time in which all CPUs together fill half of one ring.
Duration TimerSampler::patient_rest() const {
  const auto cpus = std::max(1U, std::thread::hardware_concurrency());
  return std::clamp<Duration>(period_ * region::CpuSample::kSlots / 2 / cpus, rest(), 250ms);
}

Coverage TimerSampler::coverage() const {
  Coverage coverage{
      .source = "timer",
      .sees_kernel_time = counts_kernel_time_,
      .cure_for_unsampled =
          "use perf events: timers miss short lives, and threads that libc starts itself"};
  for (const auto& [pid, refusal] : refusals_) {
    coverage.blind_spots.push_back(in_process(pid, refusal.obstacle));
  }
  return coverage;
}

void TimerSampler::renew() {
  const auto start = Clock::now();
  std::map<ino_t, std::unique_ptr<Timers>> current;
  for (const auto& live : tree_.live_members()) {
    const pid_t pid = live.member->pid();
    try {
      const auto region = live.member->region();
      if (prepare_) prepare_(*live.process, region);
      auto timers = std::move(timers_[region->identity()]);
      if (!timers) timers = std::make_unique<Timers>(live, region, period_, counts_kernel_time_);
      timers->keep_running();
      current.emplace(region->identity(), std::move(timers));
      refusals_.erase(pid);
    } catch (const Unavailable& error) {
      if (live.process->has_ended()) continue;
      Refusal& refusal = refusals_[pid];
      refusal.obstacle = for_timers(error.obstacle());
      refusal.last_seen = Clock::now();
    }
  }
  timers_ = std::move(current);
  // Whether a poll meets a process that ends at once is chance, and must not decide the status.
  std::erase_if(refusals_, [&](const auto& each) {
    return each.second.last_seen < start && !each.second.has_lasted();
  });
}

bool TimerSampler::has_lasting_refusal() const {
  return std::ranges::any_of(refusals_, [](const auto& each) { return each.second.has_lasted(); });
}

void TimerSampler::check_any_runs() const {
  if (timers_.empty() && !refusals_.empty()) throw Unavailable{refusals_.begin()->second.obstacle};
}

std::vector<TimerSampler::Probe> TimerSampler::probes() const {
  std::vector<Probe> all;
  all.reserve(timers_.size());
  for (const auto& [identity, timers] : timers_) all.push_back(timers->probe());
  return all;
}

std::unique_ptr<Source> start_timer_sampler(const Sampling& sampling) {
  return std::make_unique<TimerSampler>(sampling, true);
}

}  // namespace profpack
