#include "collectors/feed/sleep_sampler.h"

#include <algorithm>
#include <random>

namespace profpack {
namespace {

using Method = DumpedThread::Method;

constexpr Duration kShortestRest = 5ms;
constexpr Duration kMappingsMaxAge = 100ms;
constexpr Duration kTreeMaxAge = 500ms;
constexpr Duration kHolderPatience = 10ms;
constexpr int kHolderTries = 4;
constexpr std::size_t kMaxSites = 100'000;

// One look at one process. Each sleeping thread stands for the time since the last look.
class Look {
 public:
  Look(ThreadReader& reader, ThreadCensus::Threads& threads, ThreadStopper& stopper,
       WaitEstimate& estimate)
      : reader_(reader), threads_(threads), stopper_(stopper), estimate_(estimate) {}

  void take(Duration weight) {
    for (auto& [tid, thread] : threads_) read(thread);
    for (auto& [tid, thread] : threads_) {
      const DumpedThread& seen = thread.seen;
      if (seen.method != Method::kProc) continue;
      add(estimate_.by_waiter, {seen.stack, seen.wait.kind}, thread.has_run, weight);
      if (seen.wait.lock != 0) {
        add(estimate_.by_holder, {holders_stack(seen.wait)}, thread.has_run, weight);
      }
    }
  }

 private:
  // A thread that has not run since it was found asleep is still where it was.
  void read(ThreadCensus::Thread& thread) {
    if (!thread.has_run && thread.seen.method == Method::kProc) return;
    thread.seen = {thread.seen.label};
    thread.has_run = true;
    if (reader_.refresh(kMappingsMaxAge)) reader_.read_if_asleep(thread.seen);
    if (thread.seen.why_no_stack) estimate_.obstacle = thread.seen.why_no_stack;
  }

  const Stack& holders_stack(const Wait& wait) {
    const auto [entry, is_new] =
        holders_.try_emplace(wait.lock, Stack{.root = StackRoot::kUnknownHolder});
    if (!is_new) return entry->second;
    // A holder may let go before its stack is taken, and be somewhere else by then.
    for (int tries = 0; tries < kHolderTries; ++tries) {
      const LockHolder holder = reader_.holder_of(wait);
      if (holder.kind == LockHolder::Kind::kNobody && tries == 0) {
        entry->second.root = StackRoot::kHandoff;
      }
      if (holder.kind != LockHolder::Kind::kThread) break;
      DumpedThread owner{{.tid = holder.tid}};
      if (!reader_.read_if_asleep(owner)) {
        read_running_threads(std::array{RunningThread{&reader_, &owner}}, stopper_,
                             kHolderPatience);
      }
      if (owner.method == Method::kNone) break;
      if (reader_.holder_of(wait).tid == holder.tid) return entry->second = std::move(owner.stack);
    }
    return entry->second;
  }

  static void add(std::map<WaitEstimate::Site, WaitEstimate::Total>& totals,
                  WaitEstimate::Site site, bool is_new_wait, Duration weight) {
    if (totals.size() >= kMaxSites && !totals.contains(site)) {
      site.stack = {.root = StackRoot::kLost};
    }
    WaitEstimate::Total& total = totals[std::move(site)];
    if (is_new_wait || total.waits == 0) ++total.waits;
    total.delay += weight;
  }

  ThreadReader& reader_;
  ThreadCensus::Threads& threads_;
  ThreadStopper& stopper_;
  WaitEstimate& estimate_;
  std::map<std::uint64_t, Stack> holders_;  // by lock
};

}  // namespace

WaitEstimates estimate_waits(ProcessTree& tree, ThreadStopper& stopper, Duration window,
                             const std::stop_token& stop) {
  WaitEstimates estimates;
  ThreadCensus census{tree};
  std::minstd_rand random{std::random_device{}()};
  const auto start = Clock::now();
  auto last_look = start;
  Clock::time_point tree_seen_at;
  for (bool is_open = true;;) {
    const auto now = Clock::now();
    if (now - tree_seen_at > kTreeMaxAge) {
      tree.refresh();
      tree_seen_at = now;
    }
    census.take([](Member& member) { return !member.has_region(); },
                [&](ThreadReader& reader, ThreadCensus::Threads& threads) {
                  WaitEstimate& estimate = estimates.processes[reader.process().pid()];
                  estimate.process = reader.member().label();
                  Look{reader, threads, stopper, estimate}.take(now - last_look);
                });
    last_look = now;
    estimates.length = now - start;
    if (!is_open || estimates.length >= window || estimates.processes.empty() ||
        tree.root().has_ended()) {
      break;
    }
    // Uneven rests keep the looks from falling in step with a periodic program.
    const Duration rest = std::max(kShortestRest, census.rest()) *
                          std::uniform_int_distribution{50, 150}(random) / 100;
    is_open = sleep_for(stop, std::min(rest, window - (Clock::now() - start)));
    if (const auto root = tree.root().process(); root && root->has_ended()) tree.root().refresh();
  }
  estimates.was_cut_short = estimates.length < window;
  return estimates;
}

}  // namespace profpack
