// Turns the records of a region into checked values and stacks.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "collectors/code/address_space.h"
#include "collectors/link/probe_region.h"
#include "collectors/model/stack.h"
#include "collectors/region/engine_layout.h"
#include "collectors/stacks/tail_calls.h"

namespace profpack {

struct ProbeSite {
  region::SiteKey key;
  std::uint64_t first_size;
  std::array<std::uint64_t, 6> counters;
  Stack stack;
};

struct ProbeSnapshot {
  std::uint32_t flags = 0;
  region::Rates rates;
  region::Rates lowest_rates;
  std::uint64_t untracked_blocks = 0;
  bool is_damaged = false;                // invalid records were left out
  int thread_count = 0;                   // the kernel's count, just before the copy
  std::vector<ProbeSite> sites;           // beyond the limits, the smallest are summed as lost
  std::map<pid_t, std::size_t> creators;  // indexes into `sites`, by a thread's inner id
  std::optional<region::Engine> engine;
  std::optional<region::Injection> injection;
  std::uint64_t start_unix_ns = 0;
};

// The modules that a region's frames refer to by number.
class ProbeModules {
 public:
  ProbeModules(std::shared_ptr<const ProbeRegion> region, AddressSpace space);

  // Reads the modules that were recorded since the last call.
  void update(const region::Header& header);

  // Whether a module's record was invalid. Stacks are truncated where they reach that module.
  [[nodiscard]] bool is_damaged() const { return is_damaged_; }

  // To bound memory, a stack counts as lost if it would exceed the limit on distinct frames.
  [[nodiscard]] Stack stack_of(std::span<const region::Frame> frames, region::StackEnd end);

  // The same for frames without module numbers. An address that two modules have used is unnamed.
  [[nodiscard]] Stack stack_by_address(std::span<const region::Frame> frames, region::StackEnd end);

  // The stack of a site, which starts at its hook's caller. It is interned.
  [[nodiscard]] Stack stack_of(const region::SiteKey& site, std::span<const region::Frame> frames);

 private:
  struct Recorded {
    const Module* module = nullptr;
    unwind::AddressRange code;
  };
  struct ModulesInRange {
    std::size_t count = 0;
    const Module* only = nullptr;
  };

  // A step from a frame to its caller. Many stacks share each, so it is checked only once.
  using Step = std::pair<Frame, Frame>;
  struct StepHash {
    std::size_t operator()(const Step& step) const noexcept;
  };
  struct CheckedStep {
    bool is_false = false;
    std::vector<Frame> tail_callers;
  };

  const CheckedStep& checked(const Frame& callee, const Frame& caller);
  const Module* resolve(const region::Module& record, region::Offset offset,
                        const region::Header& header);
  void index_by_address();
  [[nodiscard]] std::set<const Module*> all_modules() const;
  [[nodiscard]] const Module* only_module_at(std::uint64_t address) const;
  template <typename Find>
  Stack assemble(std::span<const region::Frame> frames, region::StackEnd end, Find module_of);

  std::shared_ptr<const ProbeRegion> region_;
  AddressSpace space_;
  std::map<std::uint32_t, Recorded> by_number_;
  std::map<std::uint64_t, ModulesInRange> by_address_;  // by the start of each range
  std::unordered_set<std::uint64_t> distinct_frames_;
  std::unordered_map<Step, CheckedStep, StepHash> steps_;
  TailCalls tail_calls_{[] { return std::set<const Module*>{}; }};
  bool is_damaged_ = false;
  region::Offset newest_read_ = 0;
  bool is_alive_ = space_.origin().view && !space_.origin().view->has_ended();
};

// Copies and checks a region. `space` is the process's latest known one. Throws Unavailable.
ProbeSnapshot take_snapshot(const std::shared_ptr<const ProbeRegion>& region, AddressSpace space);

}  // namespace profpack
