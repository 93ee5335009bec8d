#include "collectors/threads/probe_timers.h"

#include <sys/syscall.h>

#include "collectors/region/clock_marks.h"
#include "collectors/region/sections.h"

namespace profpack {
namespace {

constexpr Duration kStacksLease = 50ms;

}  // namespace

void check_timers_work(const ProbeRegion& probe, const Process& process) {
  const region::Header header = probe.header();
  constexpr auto kRemedy = "use perf events, which need no timers";
  if ((header.flags & region::kSandboxed) != 0) {
    throw Unavailable{"a seccomp filter forbids the probe's timers",
                      "allow the program timer_create, timer_settime, "
                      "timer_delete and sigaltstack, as systemd's @timer and @signal do"};
  }
  if (header.injection != 0) throw Unavailable{"an injected probe has no timers", kRestartRemedy};
  if ((header.flags & region::kHasTimers) == 0) {
    throw Unavailable{
        "its probe has no timers: it is of an older release, or was started with timers=0 or a "
        "lowered ulimit -i",
        "restart it with the present probe, and without those"};
  }
  if ((header.flags & region::kSignalTaken) != 0) {
    throw Unavailable{"the program has taken signal 33, which the probe's timers need", kRemedy};
  }
  // The probe only sees filters added through libc. Any other might kill the program for its calls.
  const auto seccomp = region::read_section<region::SeccompSection>(probe, header);
  if (process.status().value_or(TaskStatus{}).seccomp_filters >
      seccomp.value_or(region::SeccompSection{}).known_filters) {
    throw Unavailable{"the program added a seccomp filter that the probe could not read", kRemedy};
  }
}

Obstacle for_timers(Obstacle obstacle) {
  if (obstacle == no_probe()) obstacle.remedy = kRestartRemedy;
  return obstacle;
}

void renew_request(const ProbeRegion& region, const ForeignClock& clock, std::size_t field,
                   Duration lease) {
  std::uint64_t deadline = clock.reading_at(Clock::now() + lease);
  region.write(kTimerRequestAt + field, bytes_of(deadline));
}

ProbeStacks::ProbeStacks(const ProcessTree::LiveMember& live)
    : process_(live.process),
      region_(live.member->region()),
      modules_(region_, live.member->address_space()),
      ring_(region_),
      ids_(live.process) {
  check_timers_work(*region_, *process_);
}

void ProbeStacks::ask_running_threads() {
  if (Clock::now() - asked_at_ < kStacksLease / 2) return;
  asked_at_ = Clock::now();
  renew_request(*region_, clock_, offsetof(region::TimerRequest, stacks_deadline_ns), kStacksLease);
}

bool ProbeStacks::signal(pid_t tid) const {
  // Check for the handler: after an exec there is none, and the signal would kill the process.
  const auto status = process_->thread_status(tid);
  if (!status || !has_signal(status->caught_signals, region::kSignal) ||
      has_signal(status->blocked_signals, region::kSignal)) {
    return false;
  }
  siginfo_t info = region::signal_for_probe(region::Tick::kStackWanted);
  return syscall(SYS_rt_tgsigqueueinfo, process_->pid(), tid, region::kSignal, &info) == 0;
}

void ProbeStacks::poll() {
  const std::vector<region::CpuSample> samples = ring_.drain();
  if (const auto header = samples.empty() ? std::nullopt : region_->read<region::Header>(0)) {
    modules_.update(*header);
  }
  for (const region::CpuSample& sample : samples) {
    if (sample.cpu_ns != 0) continue;
    answers_[ids_.outer(sample.tid)] =
        modules_.stack_of(std::span{sample.frames}.first(sample.depth), sample.end);
  }
}

std::optional<Stack> ProbeStacks::take(pid_t tid) {
  auto answer = answers_.extract(tid);
  return answer ? std::optional{std::move(answer.mapped())} : std::nullopt;
}

}  // namespace profpack
