// collectors/profiles: a collector for each profile, and their table. Code that treats one profile
// unlike another asks its row, not its name.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

namespace profpack {

class Collector;
struct Context;

namespace region {
enum class SiteKind : std::uint8_t;
}

using BeginCollector = std::unique_ptr<Collector>(const Context&);

struct ProfileKind {
  enum class Span : std::uint8_t {
    kInstant,
    kTotals,       // since the probe started
    kPast,         // what the agent's history holds
    kCpuWindow,    // what happens during --cpu
    kTraceWindow,  // what happens during --trace, which follows it
  };
  // All but the last are pprof. They differ in the text that Go's `debug=1` gives.
  enum class Format : std::uint8_t { kCounts, kHeap, kContention, kMutex, kPerfetto };
  // What a process must offer to give it.
  enum class Needs : std::uint8_t {
    kCpuSource,
    kStacks,
    kSleepers,
    kProbe,
    kMalloc,
    kTcmalloc,
    kHistory,
    kPageFaults
  };

  std::string_view name;
  std::string_view alias;
  std::string_view route = name;  // under /debug/pprof/
  std::string_view description;
  Span span = Span::kInstant;
  Format format = Format::kCounts;
  Needs needs = Needs::kStacks;
  bool shows_live_memory = false;         // its figure is a level, which falls as well as rises
  bool has_estimate = false;              // without the probe, it is estimated over the CPU window
  bool merges_by_difference = true;       // if not, a merge keeps its last totals whole
  bool counts_for_strict = true;          // if not, --strict heeds it only where --only names it
  std::optional<region::SiteKind> sites;  // the records in the region that it is made of
  BeginCollector* begin = nullptr;

  [[nodiscard]] bool has_window() const { return span >= Span::kCpuWindow; }
  // Its figures grow with the length of its time.
  [[nodiscard]] bool has_length() const { return span >= Span::kPast; }
  // An agent with a history gives it without a window.
  [[nodiscard]] bool is_in_history() const {
    return needs == Needs::kHistory || needs == Needs::kPageFaults;
  }
  // It is in the probe's region, or in the agent.
  [[nodiscard]] bool outlives_target() const {
    return needs == Needs::kProbe || needs == Needs::kMalloc || is_in_history();
  }
  // A bundle has it only if the target or the agent offers it, or it is asked for by name.
  [[nodiscard]] bool is_optional() const {
    return needs == Needs::kTcmalloc || needs == Needs::kHistory;
  }
};

// In the order in which they are collected and packed.
std::span<const ProfileKind> profile_kinds();

// By name or alias. Null for any other, such as a foreign bundle may hold.
const ProfileKind* find_profile_kind(std::string_view name);

}  // namespace profpack
