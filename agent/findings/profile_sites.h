#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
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

  // A frame of one stack that is to blame. It is far cheaper than the stack's lines.
  struct Site {
    std::string name;                 // as site_of gives it
    std::optional<std::size_t> line;  // empty if the stack is not of this profile
  };
  [[nodiscard]] Site site(const Stack& stack) const;
  // One step down, at the helper that the site called. Empty if it called none, or only an
  // allocator.
  [[nodiscard]] std::optional<Site> helper(const Stack& stack) const;
  [[nodiscard]] StackLines lines(const Stack& stack, const Site& site) const;

 private:
  Stacks name_all(const RawProfile& profile, std::size_t column);
  // Empty if one of its frames is not in the profile.
  [[nodiscard]] std::vector<std::uint32_t> functions_in(const Stack& stack) const;
  [[nodiscard]] Site site_at(SiteFinder::Frames rest, std::size_t depth) const;

  Symbolizer& symbolizer_;
  std::unordered_map<Frame, std::vector<std::uint32_t>> functions_;  // innermost first
  Stacks stacks_;
  SiteFinder finder_;
};

}  // namespace profpack
