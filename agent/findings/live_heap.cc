#include "agent/findings/live_heap.h"

#include <algorithm>

namespace profpack {

LiveHeap LiveHeap::of(std::span<const Outcome> outcomes) {
  const RawProfile* heap = profile_named(outcomes, "heap");
  if (heap == nullptr) heap = profile_named(outcomes, "tcmalloc");
  const RawProfile none;
  if (heap == nullptr) heap = &none;
  const auto is_of_one_process = [](const Obstacle& gap) { return gap.reason.starts_with("pid "); };
  LiveHeap live{.is_complete = heap->covers == "since_start" &&
                               std::ranges::all_of(heap->gaps, is_of_one_process)};
  live.rate = static_cast<double>(heap->shape.period);
  for (const RawSample& sample : heap->samples) {
    live.bytes[sample.pid()] += static_cast<double>(sample.values.back());
    live.total += static_cast<double>(sample.values.back());
  }
  for (const auto& [pid, check] : heap->heap_checks) {
    live.bytes.try_emplace(pid);
    if (check.misses != HeapCheck::Misses::kNothing) live.bytes.erase(pid);
  }
  for (const Outcome& outcome : outcomes) {
    const auto said = outcome.profile ? outcome.profile->allocator_slack : std::nullopt;
    if (said) live.exact_slack = static_cast<double>(*said);
  }
  return live;
}

}  // namespace profpack
