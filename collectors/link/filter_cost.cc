#include "collectors/link/filter_cost.h"

#include <fmt/format.h>

#include <array>
#include <string_view>
#include <vector>

#include "collectors/region/region_layout.h"

namespace profpack {
namespace {

struct Cost {
  region::Flag flag;
  std::string_view loss;
  std::string_view calls;
};

constexpr auto kCosts = std::to_array<Cost>({
    {region::kSandboxed, "the probe's timers", "the timer_* calls, sigaltstack"},
    {region::kNoFile, "the figures after a death, except for root", "memfd_create"},
    {region::kNoGrowth, "room for more than 8 MiB of stacks", "mremap"},
    {region::kCoarseClock, "the precise timing of waits", "clock_gettime"},
    {region::kUnwiped, "keeping the events of raw clones apart", "madvise"},
});

}  // namespace

std::optional<Obstacle> cost_of_filter(std::uint32_t flags) {
  std::vector<std::string_view> losses;
  std::vector<std::string_view> calls;
  for (const Cost& cost : kCosts) {
    if ((flags & cost.flag) == 0) continue;
    losses.push_back(cost.loss);
    calls.push_back(cost.calls);
  }
  if (losses.empty()) return std::nullopt;
  return Obstacle{fmt::format("a seccomp filter costs {}", fmt::join(losses, "; ")),
                  fmt::format("allow it {}", fmt::join(calls, ", "))};
}

}  // namespace profpack
