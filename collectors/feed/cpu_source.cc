#include "collectors/feed/cpu_source.h"

#include <optional>

#include "collectors/feed/perf_sampler.h"
#include "collectors/feed/ptrace_sampler.h"
#include "collectors/feed/thread_time_sampler.h"
#include "collectors/feed/timer_sampler.h"

namespace profpack {

std::unique_ptr<CpuSampler> start_cpu_sampler(ProcessTree& tree, ThreadStopper& stopper,
                                              const CpuSettings& settings) {
  // A trace needs each sample's thread and time, and gperftools keeps neither.
  const bool names_gperftools = settings.source == kGperftoolsSource;
  if (names_gperftools && !settings.with_switches) {
    return start_timer_sampler(tree, stopper,
                               {.period = settings.period(),
                                .expects_probe = settings.starts_at_exec,
                                .feeds_gperftools = true});
  }
  const bool picks_best = settings.source == kBestCpuSource || names_gperftools;
  std::optional<Obstacle> obstacle;
  for (const std::string_view source : kCpuSources) {
    if (picks_best ? source == kGperftoolsSource : source != settings.source) continue;
    const bool is_perf = source.starts_with("perf");
    const Duration period = settings.period();
    try {
      if (is_perf) {
        return start_perf_sampler(
            tree, {period, source == "perf", settings.starts_at_exec, settings.with_switches});
      }
      auto sampler =
          source == "ptrace"
              ? start_ptrace_sampler(tree, stopper, period)
              : start_timer_sampler(tree, stopper, {period, settings.starts_at_exec, !picks_best});
      sampler->why_not_perf = obstacle;
      return sampler;
    } catch (const Unavailable& refusal) {
      // What stops perf-user stops perf too, so only the later of the two is worth telling.
      obstacle = obstacle && !is_perf ? either(*obstacle, refusal.obstacle()) : refusal.obstacle();
    }
  }
  // A trace has no use for samples without stacks.
  if (picks_best && !settings.with_switches) {
    auto sampler = start_thread_time_sampler(tree);
    sampler->why_not_perf = obstacle;
    return sampler;
  }
  throw Unavailable{obstacle.value_or(Obstacle{"unknown CPU source", "leave out --cpu-source"})};
}

}  // namespace profpack
