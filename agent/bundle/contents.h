// agent/bundle: what a bundle holds, and how it is saved and read, as are other tools' profiles.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agent/bundle/bundle.h"
#include "agent/formats/packed_profile.h"
#include "collectors/profiles/kinds.h"

namespace profpack {

struct StoredProfile {
  PackedProfile message;
  std::string opaque;  // instead: the entry's bytes, for a trace, which is no pprof profile
  std::chrono::system_clock::time_point time;
};

// A bundle, decoded: what a capture yields, a reader finds, and a report shows.
struct Contents {
  manifest::Manifest manifest;                    // lists the profiles in order
  std::map<std::string, StoredProfile> profiles;  // by name; only those that were collected
  std::vector<ArchiveEntry> files;                // threads.txt and system/
};

// Null unless the bundle has a pprof profile of that name. It is const if `contents` is.
auto* message_of(auto& contents, const std::string& name) {
  const auto found = contents.profiles.find(name);
  return found != contents.profiles.end() && found->second.message ? &*found->second.message
                                                                   : nullptr;
}

// Removes both the entries and their profiles.
void remove_profiles_if(Contents& contents, const auto& is_unwanted) {
  auto& entries = *contents.manifest.mutable_profiles();
  for (auto entry = entries.begin(); entry != entries.end();) {
    const bool goes = is_unwanted(*entry);
    if (goes) contents.profiles.erase(entry->name());
    entry = goes ? entries.erase(entry) : std::next(entry);
  }
}

// The row of a bundle's profile. One that the table lacks gets a row of defaults, without a name.
inline ProfileKind kind_named(std::string_view name) {
  const ProfileKind* kind = find_profile_kind(name);
  return kind != nullptr && kind->name == name ? *kind : ProfileKind{};
}

inline bool is_timeline(std::string_view name) {
  return kind_named(name).format == ProfileKind::Format::kPerfetto;
}

}  // namespace profpack
