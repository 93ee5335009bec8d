#pragma once

#include <set>
#include <string>

#include "agent/analysis/input.h"
#include "agent/analysis/profile_sum.h"

namespace profpack {

// One profile of a merge: the sum, and what its entry in the manifest must say about the parts.
class MergedProfile {
 public:
  // False if it does not match those before it, and is left out.
  bool add(const std::string& source, const manifest::Manifest& manifest,
           const manifest::Profile& entry, pprof::Profile message, bool is_deduplicated);
  // Adds negated running totals.
  void add_baseline(const std::string& host, pprof::Profile message);
  void add_absence(const Obstacle& why) { absent_.add(why); }

  [[nodiscard]] bool has_refused_any() const { return refused_.count > 0; }

  // Adds the profile, its entry and its notes.
  void write_to(Contents& contents, const std::string& name) &&;

 private:
  // Counts the inputs that have one kind of gap, and keeps the first one's reason.
  struct Gap {
    int count = 0;
    Obstacle first;

    void add(const Obstacle& why) {
      if (count++ == 0) first = why;
    }
  };

  void describe_part(const manifest::Profile& entry, double weight);
  void describe_gaps(manifest::Profile& entry) const;
  void add_notes(manifest::Manifest& manifest, const std::string& name) const;

  ProfileSum sum_;
  manifest::Profile entry_;
  int parts_ = 0;
  Gap absent_;
  Gap partial_;
  Gap refused_;
  Share rooted_;
  Share named_;
  std::set<std::string> sources_;
  std::set<std::string> spans_;          // each `covers`
  std::set<ProcessIdentity> processes_;  // whose figures are not those of a window
  bool repeats_process_ = false;
  bool has_duplicates_ = false;
  bool has_baseline_ = false;
};

}  // namespace profpack
