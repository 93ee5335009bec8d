// The block and mutex profiles: the same shape, charged to the waiter and to the holder.
#include "collectors/profiles/probe_profile.h"
#include "collectors/region/clock_marks.h"

namespace profpack {
namespace {

using region::SiteKind;
using region::WaitKind;

std::string kind_name(std::uint32_t detail) {
  switch (static_cast<WaitKind>(detail)) {
    case WaitKind::kLock: return "lock";
    case WaitKind::kCondition: return "condition";
    case WaitKind::kSemaphore: return "semaphore";
    case WaitKind::kBarrier: return "barrier";
    case WaitKind::kJoin: return "join";
    case WaitKind::kOnce: return "once";
    case WaitKind::kFutex: return "futex";
  }
  return {};
}

bool has_many_unknown_holders(const WaitEstimate& estimate) {
  Duration all{};
  Duration unknown{};
  for (const auto& [site, total] : estimate.by_holder) {
    all += total.delay;
    if (site.stack.root == StackRoot::kUnknownHolder) unknown += total.delay;
  }
  return unknown > all / 5;
}

bool add_estimate(const Collection& collection, SiteKind kind, Member& member,
                  RawProfile& profile) {
  if (!collection.shared->waits.valid()) return false;
  const WaitEstimates& estimates = collection.shared->waits.get();
  const auto found = estimates.processes.find(member.pid());
  // One that no look met was in the window for less than can be told.
  if (found == estimates.processes.end()) return !estimates.processes.empty();
  const WaitEstimate& estimate = found->second;
  if (estimate.obstacle) return false;
  profile.shape.duration = estimates.length;
  if (estimates.was_cut_short) {
    add_gap(profile, early_end(estimates.length, collection.tree().root().has_ended()));
  }
  for (const auto& [site, total] :
       kind == SiteKind::kBlock ? estimate.by_waiter : estimate.by_holder) {
    std::vector<Label> labels = labels_of(estimate.process);
    labels.push_back({"kind", std::string{site.kind}});
    profile.samples.push_back({site.stack, {total.waits, total.delay.count()}, std::move(labels)});
  }
  if (kind == SiteKind::kMutex && has_many_unknown_holders(estimate)) {
    add_gap(profile,
            {"for much of the delay, the lock's holder could not be seen",
             "the probe sees every holder; start it with: profpack run --exec -- COMMAND"});
  }
  return true;
}

RawProfile collect_contention(const Collection& collection, SiteKind kind,
                              std::uint64_t region::Rates::* rate, std::string_view name) {
  const ProfileShape shape{.sample_types = {{"contentions", "count"}, {"delay", "nanoseconds"}},
                           .period_type = {"contentions", "count"}};
  if (collection.shared->waits.valid()) collection.shared->waits.wait();
  return collect_from_probes(
      collection, shape,
      [&](Member& member, const ProbeSnapshot& snapshot, RawProfile& profile) {
        check_sampling_was_on(snapshot, kind, rate, name, profile);
        if ((snapshot.flags & region::kCoarseClock) != 0) {
          add_gap(profile, {"the program's seccomp filter or settings forbid the precise clock, so "
                            "delays are estimates, and short waits are mostly not counted",
                            "allow it clock_gettime"});
        }
        for (const ProbeSite& site : snapshot.sites) {
          if (site.key.kind != kind) continue;
          const auto waits =
              static_cast<std::int64_t>(site.counters[region::kWaits] / region::kOneWait);
          const auto delay_ns = static_cast<std::int64_t>(site.counters[region::kDelayNs]);
          std::vector<Label> labels = labels_of(member.label());
          if (kind == SiteKind::kBlock) labels.push_back({"kind", kind_name(site.key.detail)});
          if (site.stack.root == StackRoot::kLost) profile.lost += waits;
          profile.samples.push_back({site.stack, {waits, delay_ns}, std::move(labels)});
        }
      },
      {[&](Member& member, RawProfile& profile) {
         return add_estimate(collection, kind, member, profile);
       },
       "window"});
}

}  // namespace

RawProfile collect_block(const Collection& collection) {
  return collect_contention(collection, SiteKind::kBlock, &region::Rates::block_ns, "block");
}

RawProfile collect_mutex(const Collection& collection) {
  return collect_contention(collection, SiteKind::kMutex, &region::Rates::mutex_fraction, "mutex");
}

}  // namespace profpack
