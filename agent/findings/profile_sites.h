#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "agent/findings/finding.h"
#include "collectors/model/raw_profile.h"
#include "collectors/symbols/symbolizer.h"

namespace profpack {

// The sites of a profile that is not yet encoded, as the summary will find them.
class ProfileSites {
 public:
  ProfileSites(const RawProfile& profile, std::size_t column, Blame blame, Symbolizer& symbolizer);
  ProfileSites(const ProfileSites&) = delete;
  ProfileSites& operator=(const ProfileSites&) = delete;
  ~ProfileSites() = default;

  // As RuleContext::lines, but with a site that takes the profile's other stacks into account.
  [[nodiscard]] StackLines lines(const Stack& stack) const;

  // The same with the site one step down, at the helper that it called. Empty if it called none,
  // or only an allocator.
  [[nodiscard]] StackLines lines_from_helper(const Stack& stack) const;

 private:
  Stacks name_all(const RawProfile& profile, std::size_t column);
  // Empty if one of its frames is not in the profile.
  [[nodiscard]] std::vector<std::uint32_t> functions_in(const Stack& stack) const;

  Symbolizer& symbolizer_;
  std::map<Frame, std::vector<std::uint32_t>> functions_;  // innermost first
  Stacks stacks_;
  SiteFinder finder_;
};

}  // namespace profpack
