#include "collectors/profiles/kinds.h"

#include <algorithm>
#include <array>

namespace profpack {
namespace {

using enum ProfileKind::Span;
using enum ProfileKind::Format;
using enum ProfileKind::Needs;

constexpr auto kKinds = std::to_array<ProfileKind>({
    {.name = "cpu",
     .route = "profile",
     .description = "Where CPU time goes. seconds sets the window, 30 by default.",
     .span = kCpuWindow,
     .needs = kCpuSource},
    {.name = "goroutine",
     .alias = "thread",
     .description = "Every thread's stack. debug=2 gives a dump to read."},
    {.name = "block",
     .description = "Stacks that waited on locks, conditions and the like.",
     .span = kTotals,
     .format = kContention,
     .needs = kProbe,
     .has_estimate = true},
    {.name = "mutex",
     .description = "Stacks that held a lock while others waited for it.",
     .span = kTotals,
     .format = kMutex,
     .needs = kProbe,
     .has_estimate = true},
    {.name = "heap",
     .description = "Where the memory that is still in use was allocated.",
     .span = kTotals,
     .format = kHeap,
     .needs = kMalloc,
     .shows_live_memory = true},
    {.name = "allocs",
     .description = "Where memory has been allocated, sampled by bytes.",
     .span = kTotals,
     .format = kHeap,
     .needs = kMalloc},
    {.name = "threadcreate",
     .description = "Stacks that started threads.",
     .span = kTotals,
     .needs = kProbe,
     .merges_by_difference = false},
    {.name = "trace",
     .description = "A timeline for Perfetto. seconds sets its length, 1 by default.",
     .span = kTraceWindow,
     .format = kPerfetto,
     .needs = kCpuSource},
    {.name = "tcmalloc",
     .description = "The live heap, as tcmalloc samples it.",
     .span = kTotals,
     .format = kHeap,
     .needs = kTcmalloc,
     .shows_live_memory = true},
    {.name = "growth",
     .description = "Stacks that made tcmalloc take memory from the kernel.",
     .span = kTotals,
     .format = kHeap,
     .needs = kTcmalloc},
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
