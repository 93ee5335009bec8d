// Turns the records of a region into checked values and stacks.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <unordered_set>
#include <vector>

#include "collectors/code/address_space.h"
#include "collectors/link/probe_region.h"
#include "collectors/model/stack.h"
#include "collectors/region/engine_layout.h"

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
  bool is_damaged = false;                // some records made no sense and were left out
  int thread_count = 0;                   // by the kernel, just before
  std::vector<ProbeSite> sites;           // past the limits, the lightest are summed as lost
  std::map<pid_t, std::size_t> creators;  // places in `sites`, by a live thread's own id
  std::optional<region::Engine> engine;
  std::optional<region::Injection> injection;
  std::uint64_t start_unix_ns = 0;
};

// The modules that a region's frames refer to by number.
class ProbeModules {
 public:
  ProbeModules(std::shared_ptr<const ProbeRegion> region, AddressSpace space)
      : region_(std::move(region)), space_(std::move(space)) {}

  // Reads those recorded since the last call.
  void update(const region::Header& header);

  // Whether some record made no sense. Stacks end where they reach its module.
  [[nodiscard]] bool is_damaged() const { return is_damaged_; }

  // Once very many distinct frames have been met, a stack with yet another is given as lost.
  [[nodiscard]] Stack stack_of(std::span<const region::Frame> frames, region::StackEnd end);

  // The same for frames that name no module. An address that has belonged to two gets neither.
  [[nodiscard]] Stack stack_by_address(std::span<const region::Frame> frames, region::StackEnd end);

 private:
  struct Recorded {
    const Module* module = nullptr;
    unwind::AddressRange code;
  };
  struct Tenants {
    std::size_t count = 0;
    const Module* only = nullptr;
  };

  const Module* resolve(const region::Module& record, region::Offset offset,
                        const region::Header& header);
  void index_by_address();
  [[nodiscard]] const Module* only_module_at(std::uint64_t address) const;
  template <typename Find>
  Stack assemble(std::span<const region::Frame> frames, region::StackEnd end, Find module_of);

  std::shared_ptr<const ProbeRegion> region_;
  AddressSpace space_;
  std::map<std::uint32_t, Recorded> by_number_;
  std::map<std::uint64_t, Tenants> by_address_;  // from that address to the next one
  std::unordered_set<std::uint64_t> frames_met_;
  bool is_damaged_ = false;
  region::Offset newest_read_ = 0;
  bool is_alive_ = space_.origin().view && !space_.origin().view->has_ended();
};

// `space` is the process's as last seen. Throws Unavailable.
ProbeSnapshot take_snapshot(const std::shared_ptr<const ProbeRegion>& region, AddressSpace space);

}  // namespace profpack
