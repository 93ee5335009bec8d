// Resident memory that the allocator holds and the program does not.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "agent/findings/live_findings.h"
#include "agent/findings/live_heap.h"
#include "collectors/base/units.h"

namespace profpack {
namespace {

constexpr double kLeastShare = 0.3;  // of a process's anonymous memory

struct Slack {
  std::string allocator;
  double bytes = 0;
  std::string proof;
  std::string cure;
};

// What is left of `held` beside the live heap, at its most. 0 unless all blocks are known.
double beyond_live_heap(double held, const MemoryMap& map, const LiveHeap& heap) {
  const auto live = heap.bytes.find(map.label.pid);
  if (live == heap.bytes.end() || !heap.is_complete || map.is_fork) return 0;
  return held - live->second * map.resident_share_of_live_heap -
         3 * std::sqrt(live->second * heap.rate);
}

std::string cure_for(const FreeChunks& free) {
  if (free.in_other_arenas > free.resident_bytes / 2 && free.arenas > 2) {
    return "set MALLOC_ARENA_MAX=2, or have it call malloc_trim(0)";
  }
  if (free.in_whole_pages > free.resident_bytes / 2) {
    return "have it call malloc_trim(0), or set MALLOC_MMAP_THRESHOLD_=65536";
  }
  return "the gaps are too small for malloc_trim, so try jemalloc, which sorts blocks by size";
}

Slack slack_of_glibc(const MemoryMap& map, const LiveHeap& heap) {
  if (!map.free_chunks || !map.survey) return {};
  const FreeChunks& free = *map.free_chunks;
  Slack slack{"glibc's malloc", static_cast<double>(free.resident_bytes),
              fmt::format("by its own lists of free chunks, in {}; {} of it is whole pages",
                          counted(free.arenas, "arena"),
                          about_size(static_cast<double>(free.in_whole_pages))),
              cure_for(free)};
  const double held =
      map.survey->resident(MappingKind::kArena) + map.survey->resident(MappingKind::kLargeBlock);
  const double by_profile =
      std::min(beyond_live_heap(held, map, heap), map.survey->resident(MappingKind::kArena));
  if (by_profile > 1.2 * slack.bytes) {
    slack.bytes = by_profile;
    slack.proof = fmt::format("it has {} resident, less the live heap", about_size(held));
  }
  return slack;
}

Slack slack_of_library(const MemoryMap& map, const LiveHeap& heap, bool is_only_process) {
  const auto held = static_cast<double>(map.bytes_around_live_heap);
  Slack slack{map.other_allocator, beyond_live_heap(held, map, heap),
              fmt::format("the memory around its blocks has {} resident, less the live heap",
                          about_size(held))};
  if (heap.exact_slack && is_only_process) {
    slack.bytes = std::min(*heap.exact_slack, static_cast<double>(map.counts.resident.anonymous));
    slack.proof = "by its own count";
  }
  if (slack.allocator == "jemalloc") {
    slack.cure =
        "MALLOC_CONF=background_thread:true returns its free pages, but gaps between live blocks "
        "close only when those move";
    if (map.label.name.starts_with("redis") || map.label.name.starts_with("valkey"))
      slack.cure = "set `activedefrag yes` where its build has that, or restart it";
  } else if (slack.allocator == "tcmalloc") {
    slack.cure = "set TCMALLOC_RELEASE_RATE=10";
  }
  return slack;
}

}  // namespace

void find_fragmentation(const RuleContext& context) {
  const LiveHeap heap = LiveHeap::of(context.outcomes);
  for (const MemoryMap& map : context.seen.memory) {
    const Slack slack = map.other_allocator.empty()
                            ? slack_of_glibc(map, heap)
                            : slack_of_library(map, heap, context.seen.memory.size() == 1);
    const auto anonymous = static_cast<double>(map.counts.resident.anonymous);
    if (slack.bytes < std::max<double>(MemoryMap::kLeastSlack, kLeastShare * anonymous)) continue;
    const std::string text =
        fmt::format("fragmentation: {} holds {} that is free, of {} of anonymous memory",
                    slack.allocator, about_size(slack.bytes), about_size(anonymous));
    add_evidence(context.report("fragmentation", Severity::kInfo, map.label,
                                joined({text, slack.cure}, "; ")),
                 slack.proof);
  }
}

}  // namespace profpack
