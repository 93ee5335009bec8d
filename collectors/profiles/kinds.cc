#include "collectors/profiles/kinds.h"

#include <algorithm>
#include <array>

#include "collectors/region/region_layout.h"

namespace profpack {

BeginCollector begin_cpu, begin_goroutine, begin_block, begin_mutex, begin_heap, begin_allocs,
    begin_threadcreate, begin_trace, begin_tcmalloc, begin_growth, begin_wall, begin_recent,
    begin_resident;

namespace {

using enum ProfileKind::Span;
using enum ProfileKind::Format;
using enum ProfileKind::Needs;

constexpr auto kKinds = std::to_array<ProfileKind>({
    {.name = "cpu",
     .route = "profile",
     .description = "Where CPU time goes. seconds sets the window, 30 by default.",
     .span = kCpuWindow,
     .needs = kCpuSource,
     .begin = begin_cpu},
    {.name = "goroutine",
     .alias = "thread",
     .description = "Every thread's stack. debug=2 gives a dump to read.",
     .begin = begin_goroutine},
    {.name = "block",
     .description = "Stacks that waited on locks, conditions and the like.",
     .span = kTotals,
     .format = kContention,
     .needs = kProbe,
     .has_estimate = true,
     .sites = region::SiteKind::kBlock,
     .begin = begin_block},
    {.name = "mutex",
     .description = "Stacks that held a lock while others waited for it.",
     .span = kTotals,
     .format = kMutex,
     .needs = kProbe,
     .has_estimate = true,
     .sites = region::SiteKind::kMutex,
     .begin = begin_mutex},
    {.name = "heap",
     .description = "Where the memory that is still in use was allocated.",
     .span = kTotals,
     .format = kHeap,
     .needs = kMalloc,
     .shows_live_memory = true,
     .sites = region::SiteKind::kHeap,
     .begin = begin_heap},
    {.name = "allocs",
     .description = "Where memory has been allocated, sampled by bytes.",
     .span = kTotals,
     .format = kHeap,
     .needs = kMalloc,
     .sites = region::SiteKind::kHeap,
     .begin = begin_allocs},
    {.name = "threadcreate",
     .description = "Stacks that started threads.",
     .span = kTotals,
     .needs = kProbe,
     .merges_by_difference = false,
     .sites = region::SiteKind::kThread,
     .begin = begin_threadcreate},
    {.name = "trace",
     .description = "A timeline for Perfetto. seconds sets its length, 1 by default.",
     .span = kTraceWindow,
     .format = kPerfetto,
     .needs = kCpuSource,
     .begin = begin_trace},
    {.name = "tcmalloc",
     .description = "The live heap, as tcmalloc samples it.",
     .span = kTotals,
     .format = kHeap,
     .needs = kTcmalloc,
     .shows_live_memory = true,
     .sites = region::SiteKind::kTcmalloc,
     .begin = begin_tcmalloc},
    {.name = "growth",
     .description = "Stacks that made tcmalloc take memory from the kernel.",
     .span = kTotals,
     .format = kHeap,
     .needs = kTcmalloc,
     .sites = region::SiteKind::kGrowth,
     .begin = begin_growth},
    {.name = "wall",
     .description = "Where each thread's time goes, running or waiting. seconds is as for profile.",
     .span = kCpuWindow,
     .needs = kSleepers,
     .counts_for_strict = false,
     .begin = begin_wall},
    {.name = "recent",
     .description = "The same for each second of the history, with CPU time. It answers at once.",
     .span = kPast,
     .needs = kHistory,
     .counts_for_strict = false,
     .begin = begin_recent},
    {.name = "resident",
     .description =
         "Stacks that touched memory which is still resident. seconds is as for profile.",
     .span = kCpuWindow,
     .needs = kPageFaults,
     .shows_live_memory = true,
     .counts_for_strict = false,
     .begin = begin_resident},
});

}  // namespace

std::span<const ProfileKind> profile_kinds() { return kKinds; }

const ProfileKind* find_profile_kind(std::string_view name) {
  const auto* found = std::ranges::find_if(kKinds, [&](const ProfileKind& kind) {
    return kind.name == name || (!name.empty() && kind.alias == name);
  });
  return found != kKinds.end() ? found : nullptr;
}

}  // namespace profpack
