// Agents that take bundles by themselves, and the folders that they fill.
#pragma once

#include <set>

#include "agent.h"
#include "proto/manifest.pb.h"

namespace profpack::test {

inline constexpr double kLeakedBytes = 64'000'000;  // by grower's "rss"

struct WrittenBundle : OpenedBundle {
  explicit WrittenBundle(const std::string& file);

  std::string path;
  manifest::Manifest manifest;
};

// Waits for the next line of an agent's log that tells of one.
WrittenBundle await_bundle(Child& agent);

// `profpack serve` into the folder "kept", once it has hold of its target.
struct Watcher : Agent {
  explicit Watcher(const Arguments& options);
};

std::set<std::string> names_in(const std::string& folder);
WrittenBundle only_bundle_in(const std::string& folder);
void write_file(const std::string& path, const std::string& bytes);

// A bundle of format 1 in "kept", with this mark. Returns its name.
std::string write_old_bundle(const std::string& time, const std::string& mark);

// grower under a name that no other process has.
std::string uniquely_named_grower();

}  // namespace profpack::test
