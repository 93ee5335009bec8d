#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "agent/analysis/input.h"
#include "agent/analysis/merged_profile.h"
#include "agent/analysis/odd_hosts.h"

namespace profpack {

// Many bundles into one. It takes them one at a time, and keeps none of them.
class Merger {
 public:
  // Only for an input that is whole. `is_sifted`: it has been through Sightings.
  void add(Input input, bool is_sifted = false);
  // What Sightings has negated.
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
  HostWeights weights_;
  std::vector<std::string> notes_;  // of the inputs
  // What cannot be added up, such as the thread dump. It is kept if no other input comes.
  std::optional<Contents> first_rest_;
  std::set<std::string> programs_;
  bool has_rest_ = false;
  int anonymized_ = 0;
  int added_ = 0;
  int skipped_ = 0;
};

}  // namespace profpack
