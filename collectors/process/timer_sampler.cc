#include "timer_sampler.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <map>

namespace profpack {
namespace {

using region::Header;
using region::TimerRequest;

constexpr Duration kLease = 1s;
constexpr Duration kSignalPatience = 100ms;
constexpr Duration kBusyThreadPatience = 50ms;
constexpr Duration kIdleCpuTime = 20ms;
constexpr std::size_t kRequestAt = offsetof(Header, control) + offsetof(region::Control, timer);

void check_signal_is_usable(const Header& header, const Process& process) {
  constexpr auto kRemedy = "allow perf events, which need no signal";
  if ((header.flags & region::kSandboxed) != 0) {
    throw Unavailable{"the program added a seccomp filter, so the probe starts no timers", kRemedy};
  }
  const auto status = process.status();
  if ((header.flags & region::kSignalTaken) != 0 ||
      (status && !has_signal(status->caught_signals, region::kSignal))) {
    throw Unavailable{"the program uses SIGURG itself, which the probe's timers need", kRemedy};
  }
}

// The timers of one process image.
class Timers {
 public:
  Timers(const ProcessTree::LiveMember& live, std::shared_ptr<const ProbeRegion> region,
         Duration period)
      : live_(live),
        region_(std::move(region)),
        modules_(region_, live.member->address_space()),
        period_(period),
        next_sample_(region_->header().cpu_samples) {}

  [[nodiscard]] bool is_starting() const { return is_starting_; }
  // Those that block the signal, and have used CPU time since the timers started.
  [[nodiscard]] std::vector<pid_t> unsampled_threads() const {
    std::vector<pid_t> busy;
    for (const auto& [tid, before] : deaf_threads_) {
      if (cpu_time_of(tid) - before > kIdleCpuTime) busy.push_back(tid);
    }
    return busy;
  }

  void drain(const CpuSampler::Sink& sink) {
    const auto current = region_->read<Header>(0);
    if (!current) return;  // it was read through the memory of a process that has ended
    const Header& header = *current;
    const ProcessLabel process = live_.member->label();
    std::uint64_t lost = 0;
    if (header.cpu_samples - next_sample_ > region::kCpuRingSlots) {
      lost = header.cpu_samples - region::kCpuRingSlots - next_sample_;
      next_sample_ += lost;
    }
    std::vector<region::CpuSample> samples;
    for (; next_sample_ != header.cpu_samples; ++next_sample_) {
      const auto sample = region_->read<region::CpuSample>(
          header.cpu_ring + next_sample_ % region::kCpuRingSlots * sizeof(region::CpuSample));
      if (sample && sample->depth <= region::kMaxDepth &&
          sample->hash == hash_of(*sample, next_sample_)) {
        samples.push_back(*sample);
      } else if (std::exchange(awaited_sample_, next_sample_) != next_sample_) {
        break;  // it is still being written: give it until the next round
      } else {
        ++lost;
      }
    }
    if (!samples.empty()) modules_.update(region_->read<Header>(0).value_or(header));
    for (const region::CpuSample& sample : samples) {
      const auto& name = sample.thread_name;
      sink({{process, outer_id(sample.tid), {name.data(), strnlen(name.data(), name.size())}},
            modules_.stack_of(std::span{sample.frames}.first(sample.depth), sample.end),
            Duration{sample.cpu_ns}});
    }
    if (lost > 0) sink({{process}, {.root = StackRoot::kLost}, period_ * lost});
  }

  // Throws Unavailable if the program has ruled timers out.
  void keep_running(ThreadStopper& stopper) {
    const Header header = region_->header();
    check_signal_is_usable(header, *live_.process);
    std::uint64_t deadline = (Clock::now() + kLease).time_since_epoch().count();
    region_->write(kRequestAt + offsetof(TimerRequest, deadline_ns), bytes_of(deadline));
    is_starting_ = header.control.timer.armed == 0;
    if (is_starting_ && Clock::now() - signalled_at_ > kSignalPatience) start(stopper);
  }

 private:
  struct Look {
    Clock::time_point first;
    std::uint64_t sleeps = 0;
  };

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
    const auto send = [&] { is_sent = tgkill(live_.process->pid(), tid, region::kSignal) == 0; };
    const auto outcome = stopper.while_stopped(tid, [&](const StoppedThread& thread) {
      if (thread.interrupted_syscall < 0) send();
    });
    if (outcome == StopOutcome::kStopped || outcome == StopOutcome::kTimedOut) return is_sent;

    const auto [entry, is_first] = looks_.try_emplace(tid, Look{Clock::now()});
    Look& look = entry->second;
    const bool has_slept =
        std::exchange(look.sleeps, status.voluntary_switches) != status.voluntary_switches;
    if (is_first || (has_slept && Clock::now() - look.first < kBusyThreadPatience)) return false;
    if (live_.process->thread_stat(tid).value_or(TaskStat{}).state == 'R') send();
    return is_sent;
  }

  void write_request() {
    TimerRequest request{.period_ns = static_cast<std::uint64_t>(period_.count())};
    deaf_threads_.clear();
    for (const pid_t tid : live_.process->threads()) {
      const auto status = live_.process->thread_status(tid);
      if (!status) continue;
      outer_ids_[status->inner_id] = tid;
      if (has_signal(status->blocked_signals, region::kSignal)) {
        deaf_threads_[tid] = cpu_time_of(tid);
      } else if (request.thread_count < request.threads.size()) {
        request.threads[request.thread_count++] = status->inner_id;
      }
    }
    constexpr std::size_t kFrom = offsetof(TimerRequest, period_ns);
    region_->write(kRequestAt + kFrom, bytes_of(request).subspan(kFrom));
  }

  [[nodiscard]] Duration cpu_time_of(pid_t tid) const {
    const TaskStat stat = live_.process->thread_stat(tid).value_or(TaskStat{});
    return stat.user_time + stat.system_time;
  }

  // The probe knows a thread by its id in the target's pid namespace.
  pid_t outer_id(pid_t inner) {
    if (!outer_ids_.contains(inner) && !live_.process->thread_stat(inner)) {
      for (const pid_t tid : live_.process->threads()) {
        if (const auto status = live_.process->thread_status(tid))
          outer_ids_[status->inner_id] = tid;
      }
    }
    return outer_ids_.try_emplace(inner, inner).first->second;
  }

  ProcessTree::LiveMember live_;
  std::shared_ptr<const ProbeRegion> region_;
  ProbeModules modules_;
  Duration period_;
  std::uint64_t next_sample_;
  std::uint64_t awaited_sample_ = ~std::uint64_t{0};
  bool is_starting_ = true;
  Clock::time_point signalled_at_;
  Clock::time_point request_good_until_;
  std::map<pid_t, Look> looks_;
  std::map<pid_t, pid_t> outer_ids_;
  std::map<pid_t, Duration> deaf_threads_;
};

class TimerSampler final : public CpuSampler {
 public:
  TimerSampler(ProcessTree& tree, ThreadStopper& stopper, Duration period, bool expects_probe)
      : tree_(tree), stopper_(stopper), period_(period) {
    if (expects_probe) return;
    tree_.refresh();
    keep_running();
    if (timers_.empty() && !obstacles_.empty()) throw Unavailable{obstacles_.begin()->second};
  }

  [[nodiscard]] std::string_view source() const override { return "timer"; }

  // Until a process's timers run, it is watched closely for a running thread to signal.
  [[nodiscard]] Duration patience() const override {
    const bool is_starting = timers_.empty() || std::ranges::any_of(timers_, [](const auto& entry) {
                               return entry.second.is_starting();
                             });
    return is_starting ? std::max<Duration>(2ms, 10 * last_round_) : 25ms;
  }

  void drain(const Sink& sink) override {
    for (auto& [region, timers] : timers_) timers.drain(sink);
    const auto start = Clock::now();
    keep_running();
    last_round_ = Clock::now() - start;
  }

  [[nodiscard]] std::vector<Obstacle> blind_spots() const override {
    std::vector<Obstacle> spots;
    spots.reserve(obstacles_.size());
    for (const auto& [pid, obstacle] : obstacles_) {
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
  // Drops the timers of images that have ended, which were drained just before.
  void keep_running() {
    std::map<ino_t, Timers> current;
    for (const auto& live : tree_.live_members()) {
      const pid_t pid = live.member->pid();
      try {
        const auto region = live.member->region();
        auto known = timers_.extract(region->identity());
        Timers timers = known ? std::move(known.mapped()) : Timers{live, region, period_};
        timers.keep_running(stopper_);

        current.emplace(region->identity(), std::move(timers));
        obstacles_.erase(pid);
      } catch (const Unavailable& obstacle) {
        if (!live.process->has_ended()) obstacles_[pid] = obstacle.obstacle();
      }
    }
    timers_ = std::move(current);
  }

  ProcessTree& tree_;
  ThreadStopper& stopper_;
  Duration period_;
  Duration last_round_{};
  std::map<ino_t, Timers> timers_;
  std::map<pid_t, Obstacle> obstacles_;
};

}  // namespace

std::unique_ptr<CpuSampler> start_timer_sampler(ProcessTree& tree, ThreadStopper& stopper,
                                                Duration period, bool expects_probe) {
  return std::make_unique<TimerSampler>(tree, stopper, period, expects_probe);
}

}  // namespace profpack
