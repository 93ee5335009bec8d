#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "agent/bundle/bundle.h"
#include "proto/profile.pb.h"

namespace profpack {

namespace pprof = perftools::profiles;

struct StoredProfile {
  std::optional<pprof::Profile> message;
  std::string opaque;  // instead: the entry's bytes, for a trace, which is no pprof profile
  std::chrono::system_clock::time_point time;
};

// A bundle, decoded: what a capture yields, a reader finds, and a report shows.
struct Contents {
  manifest::Manifest manifest;                    // lists the profiles in order
  std::map<std::string, StoredProfile> profiles;  // by name; only those that were collected
  std::vector<ArchiveEntry> files;                // threads.txt and system/
};

}  // namespace profpack
