// Every wait ends in the same few system calls, and every allocation in the same wrappers. A
// stack's call site is its innermost frame that is not such plumbing, or else its leaf.
// docs/findings.md gives the rule.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "agent/report/stacks.h"

namespace profpack {

// A function's name as it fits beside others. A long one has "<>" for its template arguments, or
// loses the folders of its Go package.
std::string short_name(std::string_view name);

// The runtime's code, the kernel's, or an allocator's wrapper. One stack is enough to tell these.
bool is_plumbing(const Stacks::Function& function);

// What a site is blamed for. That decides which of the program's own helpers are passed over.
enum class Blame : std::uint8_t {
  kWork,     // none: a hot function is the answer, whoever calls it
  kMemory,   // pool allocators, and functions that have many callers
  kWaiting,  // functions that have many callers, and the one that makes the wait for them
  kHolding,  // the wrappers of a lock
};

// Refers to the stacks, which must outlive it.
class SiteFinder {
 public:
  using Frames = std::span<const std::uint32_t>;

  // With kWork a stack's site depends on no other stack, so two profiles can be compared.
  explicit SiteFinder(const Stacks& stacks, Blame blame = Blame::kWork, std::size_t column = 0);

  // The frames from the site to the root.
  [[nodiscard]] Frames from_site(Frames frames) const;

  // The same from the innermost frame that is not plumbing, which may be a helper of the site.
  [[nodiscard]] Frames from_own_code(Frames frames) const;

  // The frames from the nearest caller of the first one that has a name and is not plumbing.
  // Empty if there is none.
  [[nodiscard]] Frames from_named_caller(Frames frames) const;

  [[nodiscard]] bool is_plumbing(std::uint32_t function) const {
    return functions_[function].is_plumbing;
  }
  [[nodiscard]] bool is_named(std::uint32_t function) const {
    return functions_[function].is_named;
  }

 private:
  struct Function {
    bool is_plumbing = false;
    bool is_named = false;
    bool may_allocate = false;           // by its name
    std::vector<std::uint32_t> callers;  // as many as it takes to be a helper
  };
  struct Climb {
    Frames frames;
    bool passed_pool = false;
    bool passed_helper = false;
  };

  void count_callers();
  void find_shared_callers(std::size_t column);
  [[nodiscard]] bool is_helper(std::uint32_t function) const;
  [[nodiscard]] bool is_inside_pool(Frames frames) const;
  [[nodiscard]] Frames from_caller(Frames frames) const;
  [[nodiscard]] Frames from_name(Frames frames) const;
  [[nodiscard]] Climb climb(Frames frames) const;

  const Stacks& stacks_;
  Blame blame_;
  std::vector<Function> functions_;
  std::unordered_map<std::uint32_t, std::uint32_t> charged_to_;  // a site, and its caller
};

// A frame of a finding's evidence: "name (file.cc:12)", or only the name.
struct FrameLine {
  explicit FrameLine(std::string_view line);

  // Only a guess, since a line tells neither its module nor the folder of its file.
  [[nodiscard]] bool is_plumbing() const;

  std::string_view name;
  std::string_view place;  // " (file.cc:12)", or empty
};

// One line a frame, leaf first. It remembers its site, which the lines alone do not tell.
class StackLines : public std::vector<std::string> {
 public:
  using vector::vector;

  explicit StackLines(const manifest::Finding::Evidence& evidence);

  // Call it once all the lines are there.
  void set_site(std::size_t index) { site_from_root_ = size() - index; }
  // Guessed if it was never set, as in older bundles.
  [[nodiscard]] std::size_t site() const;

  // The index of the function that the site called; 0 if the site is the leaf.
  [[nodiscard]] std::size_t first_shown() const { return std::max<std::size_t>(site(), 1) - 1; }
  [[nodiscard]] bool is_plumbing(std::size_t index) const;

 private:
  std::size_t site_from_root_ = 0;
};

// The site's short name.
std::string site_of(const StackLines& lines);

}  // namespace profpack
