// Chooses the source of CPU samples.
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "collectors/feed/cpu_samplers.h"
#include "collectors/feed/session.h"

namespace profpack {
namespace {

using Start = std::unique_ptr<Source> (*)(const Sampling&);

struct CpuSource {
  std::string_view name;
  Start by_name;
  Start as_best = by_name;    // null if it is used only by name
  bool uses_perf = false;     // its refusal implies the previous one, and replaces it
  bool knows_threads = true;  // as a trace needs
};

// Best first.
constexpr auto kSources = std::to_array<CpuSource>({
    {.name = "perf",
     .by_name = [](const Sampling& how) { return start_perf_sampler(how, true); },
     .uses_perf = true},
    {.name = "perf-user",
     .by_name = [](const Sampling& how) { return start_perf_sampler(how, false); },
     .as_best = start_user_sampler,
     .uses_perf = true},
    {"timer", start_timer_sampler, start_mixed_sampler},
    {"ptrace", [](const Sampling& how) { return start_ptrace_sampler(how); }},
    {"gperftools", start_gperftools_sampler, nullptr, false, false},
});

std::unique_ptr<Source> in_place_of_perf(std::unique_ptr<Source> source, const Obstacle& why) {
  source->why_not_perf = why;
  return source;
}

std::unique_ptr<Source> start_sampler(const Sampling& sampling) {
  const CpuSettings& settings = sampling.settings;
  const auto* named = std::ranges::find(kSources, settings.source, &CpuSource::name);
  if (named != kSources.end() && (named->knows_threads || !settings.with_switches)) {
    return named->by_name(sampling);
  }
  Obstacle refusal;
  for (const CpuSource& source : kSources) {
    if (source.as_best == nullptr) continue;
    try {
      if (source.uses_perf) return source.as_best(sampling);
      return in_place_of_perf(source.as_best(sampling), refusal);
    } catch (const Unavailable& error) {
      refusal = source.uses_perf ? error.obstacle() : either(refusal, error.obstacle());
    }
  }
  // A trace has no use for samples without stacks.
  if (settings.with_switches) throw Unavailable{refusal};
  return in_place_of_perf(start_thread_time_sampler(sampling.tree), refusal);
}

}  // namespace

std::vector<std::string_view> cpu_source_names() {
  std::vector<std::string_view> names(kSources.size());
  std::ranges::transform(kSources, names.begin(), &CpuSource::name);
  return names;
}

Wants cpu_samples(std::shared_ptr<Session> session, std::shared_ptr<ThreadStopper> stopper,
                  const CpuSettings& settings) {
  return {.name = "sample-cpu",
          .settings =
              fmt::format("{} {} {} {} {}", settings.source, settings.hz, settings.starts_at_exec,
                          settings.with_switches, stopper->is_allowed()),
          .start = [session = std::move(session), stopper = std::move(stopper),
                    settings] { return start_sampler({session->tree(), *stopper, settings}); },
          .most_settings = 8};
}

}  // namespace profpack
