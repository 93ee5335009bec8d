#pragma once

#include <algorithm>
#include <span>

#include "collectors/base/clock.h"
#include "collectors/model/raw_profile.h"

namespace profpack {

// What became of one profile of a capture.
struct Outcome {
  std::string_view name;
  std::optional<RawProfile> profile;
  Obstacle why_not;  // if there is no profile
  bool has_failed = false;
  Duration elapsed{};
  std::chrono::system_clock::time_point end;

  [[nodiscard]] std::string_view status() const {
    if (profile) return profile->gaps.empty() ? "ok" : "partial";
    return has_failed ? "failed" : "unavailable";
  }
};

// Null unless it was collected.
inline const RawProfile* profile_named(std::span<const Outcome> outcomes, std::string_view name) {
  const auto found = std::ranges::find(outcomes, name, &Outcome::name);
  if (found == outcomes.end()) return nullptr;
  const std::optional<RawProfile>& collected = found->profile;
  return collected ? &*collected : nullptr;
}

// Why a window was shorter than was asked for.
Obstacle early_end(Duration length, bool has_target_ended);

// Of a capture of one profile. Throws Unavailable if it gave nothing.
RawProfile only_profile(std::vector<Outcome>& outcomes);

}  // namespace profpack
