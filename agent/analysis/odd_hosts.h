// Which hosts of a merge stand out from the rest, and in which functions.
#pragma once

#include <map>
#include <string>

#include "agent/bundle/contents.h"

namespace profpack {

inline constexpr const char* kOddHostKind = "odd_host";

// By profile and host: what the host's sum must be divided by to be compared. That is the length of
// its windows in nanoseconds, or else the number of its bundles.
using HostWeights = std::map<std::string, std::map<std::string, double>>;

// Adds a finding for each. docs/fleet.md has the rule.
void add_odd_hosts(Contents& contents, const HostWeights& weights);

}  // namespace profpack
