// What the profiles that come from the probe have in common.
#pragma once

#include <functional>
#include <string_view>

#include "collector.h"
#include "probe_snapshot.h"

namespace profpack {

// Adds one process's samples. Throws Unavailable if that process cannot give them.
using ProbeReader = std::function<void(Member&, const ProbeSnapshot&, RawProfile&)>;

// Reads each process of the tree. One that has no probe makes the profile partial; if none has,
// this throws Unavailable.
RawProfile collect_from_probes(const Collection& collection, ProfileShape shape,
                               const ProbeReader& read);

// A profile whose sampling was off for a time has a gap, and one that was never on is no profile.
void check_sampling_was_on(const ProbeSnapshot& snapshot, region::SiteKind kind,
                           std::uint64_t region::Rates::* rate, std::string_view name,
                           RawProfile& profile);

void add_gap(RawProfile& profile, Obstacle gap);

}  // namespace profpack
