#include "collectors/in_target/probe/wait_sampler.h"

#include <algorithm>

#include "collectors/in_target/probe/side_stack.h"
#include "collectors/in_target/probe/sites.h"

namespace profpack::probe {
namespace {

using region::kOneWait;
using region::SiteKind;

void count(region::Offset site, std::uint64_t waits, std::uint64_t delay_ns) {
  if (site == 0) return;
  if (waits != 0) add(counters_of(site)[region::kWaits], waits);
  add(counters_of(site)[region::kDelayNs], delay_ns);
}

[[gnu::noinline]] void count_for_caller(SiteKind kind, std::uint32_t detail, std::uint64_t waits,
                                        std::uint64_t delay_ns) {
  record_on_side_stack([=] {
    const RegionGuard guard;
    if (guard) count(site_of_caller(guard, {.kind = kind, .detail = detail}), waits, delay_ns);
  });
}

std::uint64_t rate_of(std::uint64_t region::Rates::* rate) {
  const RegionGuard guard;
  return guard ? load(guard.rates().*rate) : 0;
}

}  // namespace

bool block_profile_is_on() { return rate_of(&region::Rates::block_ns) != 0; }
bool mutex_profile_is_on() { return rate_of(&region::Rates::mutex_fraction) != 0; }

void record_wait(region::WaitKind kind, std::uint64_t delay_ns) {
  const std::uint64_t rate = rate_of(&region::Rates::block_ns);
  if (rate == 0 || delay_ns == 0) return;
  if (delay_ns < rate && random_word() % rate >= delay_ns) return;
  // A wait sampled with probability delay/rate stands for rate/delay such waits.
  const std::uint64_t weight_ns = std::max(delay_ns, rate);
  count_for_caller(SiteKind::kBlock, static_cast<std::uint32_t>(kind),
                   kOneWait * weight_ns / delay_ns, weight_ns);
}

void charge_holder(std::uint64_t delay_ns) {
  const std::uint64_t fraction = rate_of(&region::Rates::mutex_fraction);
  if (fraction == 0 || (fraction > 1 && random_word() % fraction != 0)) return;
  count_for_caller(SiteKind::kMutex, 0, kOneWait * fraction, delay_ns * fraction);
}

void charge_nobody(region::StackEnd why, std::uint64_t delay_ns) {
  if (delay_ns == 0 || !mutex_profile_is_on()) return;
  // A handoff, from the unlock until the waiter wakes, is part of a wait that is counted already.
  const std::uint64_t waits = why == region::StackEnd::kHandoff ? 0 : kOneWait;
  // The caller holds the lock by now, so the site is cached to keep this short.
  region::Offset& site = process.frameless_waits[static_cast<std::size_t>(why)];
  if (load(site) == 0) {
    record_on_side_stack([&] {
      const RegionGuard guard;
      if (guard) store(site, frameless_site(guard, {.kind = SiteKind::kMutex, .end = why}));
    });
  }
  if (const RegionGuard guard; guard) count(load(site), waits, delay_ns);
}

}  // namespace profpack::probe
