#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "agent/analysis/crash_groups.h"
#include "agent/analysis/input.h"
#include "agent/analysis/merged_profile.h"

namespace profpack {

inline constexpr const char* kOddHostKind = "odd_host";

// By profile and host: what the host's sum must be divided by to be compared. That is the length of
// its windows in nanoseconds, or else the number of its bundles.
using HostWeights = std::map<std::string, std::map<std::string, double>>;

// Adds a finding for each host of a merge that stands out from the rest. docs/fleet.md has the
// rule.
void add_odd_hosts(Contents& contents, const HostWeights& weights);

// Merges bundles one at a time, without keeping them in memory.
class Merger {
 public:
  // The input must be undamaged.
  void add(Input input, bool is_deduplicated = false);
  // Adds a bundle that Deduplicator::negate has prepared.
  void add_baseline(Contents contents);
  void skip(const std::string& name, const std::string& reason);

  [[nodiscard]] int added() const { return added_; }
  // Whether no input was skipped, and no profile was left out for not matching the others.
  [[nodiscard]] bool is_complete() const;

  // Something must have been added.
  Contents finish() &&;

 private:
  void add_header(const manifest::Manifest& manifest);
  void add_processes(const manifest::Manifest& manifest);
  void add_findings(const manifest::Manifest& manifest);
  void weigh_hosts(const manifest::Manifest& manifest, const std::string& name, double weight);
  void add_note(const std::string& note);
  void add_cautions(manifest::Manifest& manifest) const;
  MergedProfile& profile_named(const std::string& name);

  manifest::Manifest manifest_;
  std::vector<std::string> order_;
  std::map<std::string, MergedProfile> profiles_;
  std::set<ProcessIdentity> processes_;
  std::set<std::tuple<std::string, int, std::string, std::string>> findings_;
  std::vector<manifest::Finding> host_findings_;
  CrashGroups crashes_;
  HostWeights weights_;
  std::vector<std::string> notes_;  // of the inputs
  // What cannot be summed, such as the thread dump. It is dropped when a second input comes.
  std::optional<Contents> only_input_;
  std::set<std::string> programs_;
  bool has_files_ = false;
  int anonymized_ = 0;
  int added_ = 0;
  int skipped_ = 0;
};

}  // namespace profpack
