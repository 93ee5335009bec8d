#include "collectors/in_target/probe/wait_sampler.h"

#include <algorithm>

#include "collectors/in_target/probe/side_stack.h"
#include "collectors/in_target/probe/sites.h"

namespace profpack::probe {
namespace {

using region::kOneWait;
using region::SiteKind;

// Once a thread has been charged this often, it is charged for a short delay only by chance.
constexpr std::uint32_t kExactCharges = 1000;
constexpr std::uint64_t kShortDelayNs = 50'000;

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

// A delay under `rate_ns` is kept with probability delay/rate, and then stands for rate/delay such.
void sample_for_caller(SiteKind kind, std::uint32_t detail, std::uint64_t delay_ns,
                       std::uint64_t rate_ns, std::uint64_t scale = 1) {
  if (delay_ns < rate_ns && random_word() % rate_ns >= delay_ns) return;
  const std::uint64_t weight_ns = std::max(delay_ns, rate_ns);
  count_for_caller(kind, detail, kOneWait * weight_ns / delay_ns * scale, weight_ns * scale);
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
  sample_for_caller(SiteKind::kBlock, static_cast<std::uint32_t>(kind), delay_ns, rate);
}

void charge_holder(std::uint64_t delay_ns) {
  const std::uint64_t fraction = rate_of(&region::Rates::mutex_fraction);
  if (fraction == 0 || (fraction > 1 && random_word() % fraction != 0)) return;
  const bool is_exact = this_thread.charges < kExactCharges;
  if (is_exact) ++this_thread.charges;
  sample_for_caller(SiteKind::kMutex, 0, delay_ns, is_exact ? 0 : kShortDelayNs, fraction);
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
