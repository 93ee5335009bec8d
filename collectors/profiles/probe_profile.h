// What the profiles that come from the probe have in common.
#pragma once

#include <functional>
#include <string_view>

#include "collectors/link/probe_snapshot.h"
#include "collectors/profiles/collector.h"

namespace profpack {

// Adds one process's samples. Throws Unavailable if that process cannot give them.
using ProbeReader = std::function<void(Member&, const ProbeSnapshot&, RawProfile&)>;

// Adds what can be told from outside about a process that has no probe. False if nothing can.
using Estimator = std::function<bool(Member&, const Obstacle& why_no_probe, RawProfile&)>;

struct Fallback {
  Estimator estimate;
  std::string covers;
};

// Reads each process of the tree. One that gives nothing makes the profile partial; if all give
// nothing, this throws Unavailable.
RawProfile collect_from_probes(const Context& context, Snapshot& moment, ProfileShape shape,
                               const ProbeReader& read, const Fallback& fallback = {});

// A block of s bytes is sampled with probability 1 - exp(-s / rate), so each sample stands for
// the inverse of that many. A site's sizes are close enough for their mean to do.
double sampling_scale(double count, double bytes, std::uint64_t rate);

// A profile whose sampling was off for a time has a gap, and one that was never on is Unavailable.
void check_sampling_was_on(const ProbeSnapshot& snapshot, region::SiteKind kind,
                           std::uint64_t region::Rates::* rate, std::string_view name,
                           RawProfile& profile);

}  // namespace profpack
