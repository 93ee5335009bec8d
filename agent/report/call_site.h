// Every wait ends in the same few system calls, and every allocation in the same wrappers. A
// stack's call site is its innermost frame that is not such plumbing, or else its leaf.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "agent/report/stacks.h"

namespace profpack {

// Whose code a function is, going by its module, file and name. This chooses colours and call
// sites, and never changes a total. web/types.d.ts has the same order.
enum class CodeKind : std::uint8_t { kProgram, kLibrary, kRuntime, kKernel, kMadeUp };

CodeKind kind_of(const Stacks::Function& function);

// A function's name as it fits beside others. A long one has "<>" for its template arguments, or
// loses the folders of its Go package.
std::string short_name(std::string_view name);

class SiteFinder {
 public:
  explicit SiteFinder(const Stacks& stacks);

  // The frames from the site to the root.
  [[nodiscard]] std::span<const std::uint32_t> from_site(
      std::span<const std::uint32_t> frames) const;

  [[nodiscard]] bool is_plumbing(std::uint32_t function) const { return is_plumbing_[function]; }

 private:
  std::vector<bool> is_plumbing_;
};

// A frame of a finding's evidence: "name (file.cc:12)", or only the name.
struct FrameLine {
  explicit FrameLine(std::string_view line);

  [[nodiscard]] bool is_plumbing() const;

  std::string_view name;
  std::string_view place;  // " (file.cc:12)", or empty
};

// The index of the function that the call site called; 0 if the site is the leaf.
std::size_t first_shown_frame(std::span<const std::string> lines);

// The site's short name.
std::string site_of(std::span<const std::string> lines);

}  // namespace profpack
