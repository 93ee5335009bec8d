#include "collectors/inject/injection.h"

#include "collectors/inject/loading.h"

namespace profpack {
namespace {

// How long to wait for a safe point: in each process, and in all of them together.
constexpr Duration kPatience = 6s;
constexpr Duration kPatienceForAll = 10s;

}  // namespace

bool Injection::adopt(const ProcessTree::LiveMember& live) {
  if (const std::scoped_lock lock{mutex_}; leases_.contains(live.member)) return true;
  const auto region = ProbeRegion::find_if_any(*live.process);
  if (!region || !live.member->is_still_admitted()) return false;
  auto lease = region->injection() ? std::make_unique<Lease>(region, settings_) : nullptr;
  live.member->current_region();
  const std::scoped_lock lock{mutex_};
  leases_.try_emplace(live.member, std::move(lease));
  return true;
}

Refusals Injection::reach(std::span<const ProcessTree::LiveMember> processes,
                          ThreadStopper& stopper, const std::stop_token& stop) {
  Refusals refusals;
  const auto last_moment = Clock::now() + kPatienceForAll;
  for (const ProcessTree::LiveMember& live : processes) {
    const auto deadline = std::min(Clock::now() + kPatience, last_moment);
    try {
      if (adopt(live)) continue;
      if (stop.stop_requested()) throw Unavailable{"the capture was cancelled", "capture again"};
      load_probe(live, settings_, stopper,
                 [&] { return stop.stop_requested() || Clock::now() > deadline; });
      adopt(live);
    } catch (const Unavailable& error) {
      refusals[live.member->pid()] = {"not injected: " + error.obstacle().reason,
                                      error.obstacle().remedy};
    }
  }
  return refusals;
}

void Injection::keep_until(const std::stop_token& stop) {
  const auto adopt_children = [&] {
    tree_->refresh();
    for (const ProcessTree::LiveMember& live : tree_->live_members()) {
      try {
        adopt(live);
      } catch (const Unavailable&) {  // NOLINT(bugprone-empty-catch): its profiles will say why
      }
    }
  };
  while (sleep_for(stop, Lease::kRenewalInterval)) {
    adopt_children();
    const std::scoped_lock lock{mutex_};
    std::erase_if(leases_, [](const auto& entry) { return entry.first->has_ended(); });
    for (const auto& [member, lease] : leases_) {
      if (lease) lease->renew();
    }
  }
  const std::scoped_lock lock{mutex_};
  leases_.clear();
}

}  // namespace profpack
