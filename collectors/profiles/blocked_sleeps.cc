// A condition, a poll or a sleep looks the same whether a thread waits for work or in the middle of
// it. What tells them apart is where else the thread goes: a wait is in the middle of work if it
// lies inside a call that does much of that work, and the thread keeps leaving the call to wait
// outside.
#include <algorithm>
#include <numeric>
#include <ranges>

#include "collectors/profiles/wall_ledger.h"

namespace profpack {
namespace {

using enum Sleep::Verdict;

constexpr std::size_t kMostExamined = 128;
constexpr std::int64_t kLeastWakeups = 2;
constexpr std::int64_t kLeastWork = 3;  // samples

// One sleep, over all threads.
struct Place {
  Duration time{};
  std::int64_t wakeups = 0;
  std::vector<const WallAccount*> threads;
};

// How many frames two stacks share, from the root.
std::size_t shared_depth(const Stack& one, const Stack& other) {
  if (one.root != StackRoot::kFirstFrame || other.root != StackRoot::kFirstFrame) return 0;
  const auto from_root = one.frames | std::views::reverse;
  return std::ranges::mismatch(from_root, other.frames | std::views::reverse, {}, &Frame::address,
                               &Frame::address)
             .in1 -
         from_root.begin();
}

// For each depth, the samples of work that part from the sleep's stack there. Those of the waiting
// call itself are left out.
std::vector<std::int64_t> work_by_depth(const Sleep& sleep, const Place& place) {
  std::vector<std::int64_t> work(sleep.stack.frames.size());
  const auto add = [&](const Stack& stack, std::int64_t samples) {
    const std::size_t depth = shared_depth(stack, sleep.stack);
    if (depth + 1 < work.size()) work[depth] += samples;
  };
  for (const WallAccount* thread : place.threads) {
    for (const auto& [stack, done] : thread->work) add(*stack, done.samples);
    for (const auto& [other, site] : thread->sites) {
      if (other->verdict == kBlocked) add(other->stack, site.sightings);
    }
  }
  return work;
}

bool may_be_for_work(const Sleep& sleep) {
  return sleep.verdict == kUnknown && sleep.stack.root == StackRoot::kFirstFrame &&
         (sleep.kind == "condition" || sleep.kind == "futex" || sleep.kind == "poll");
}

bool is_inside_work(const Sleep& sleep, const Place& place) {
  const std::vector<std::int64_t> work = work_by_depth(sleep, place);
  const std::int64_t all = std::reduce(work.begin(), work.end());
  for (const WallAccount* thread : place.threads) {
    const WallAccount::Site& inner = thread->sites.at(&sleep);
    for (const auto& [other, outer] : thread->sites) {
      const bool is_idle = other->verdict == kIdle && other->stack.root == StackRoot::kFirstFrame;
      const bool alternates =
          outer.first_seen < inner.last_seen && inner.first_seen < outer.last_seen;
      if (!alternates || !(is_idle || may_be_for_work(*other))) continue;
      const std::size_t depth = std::min(shared_depth(other->stack, sleep.stack) + 1, work.size());
      const std::int64_t inside = std::reduce(work.begin() + depth, work.end());
      // Unless the other wait is known to be idle, it could be the one in the middle of the work.
      if (inside >= kLeastWork && inside > all / (is_idle ? 10 : 2)) return true;
    }
  }
  return false;
}

}  // namespace

std::set<const Sleep*> blocked_sleeps(const WallAccounts& accounts) {
  std::map<const Sleep*, Place> places;
  for (const auto& [ids, account] : accounts) {
    for (const auto& [sleep, site] : account.sites) {
      Place& place = places[sleep];
      place.time += site.certain + site.sampled;
      place.wakeups += site.wakeups;
      place.threads.push_back(&account);
    }
  }
  std::set<const Sleep*> blocked;
  std::multimap<Duration, const Sleep*, std::greater<>> unknown;
  for (const auto& [sleep, place] : places) {
    const bool is_repeated = place.wakeups >= kLeastWakeups;
    if (sleep->verdict == kBlocked || (sleep->verdict == kBlockedIfRepeated && is_repeated)) {
      blocked.insert(sleep);
    } else if (sleep->verdict != kIdle && place.wakeups > 0) {
      unknown.emplace(place.time, sleep);
    }
  }
  for (const auto& [time, sleep] : unknown | std::views::take(kMostExamined)) {
    if (is_inside_work(*sleep, places.at(sleep))) blocked.insert(sleep);
  }
  return blocked;
}

}  // namespace profpack
