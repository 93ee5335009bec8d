// Estimates waits without the probe, by polling which threads are asleep, and in what.
#include <algorithm>
#include <random>

#include "collectors/feed/session.h"
#include "collectors/feed/sources.h"
#include "collectors/threads/thread_census.h"

namespace profpack {
namespace {

using Method = DumpedThread::Method;

constexpr Duration kShortestRest = 5ms;
constexpr Duration kMappingsMaxAge = 100ms;
constexpr Duration kHolderPatience = 10ms;
constexpr int kHolderTries = 4;

Stack stack_of_holder(ThreadReader& reader, ThreadStopper& stopper, const Wait& wait) {
  Stack unknown{.root = StackRoot::kUnknownHolder};
  // A holder may let go before its stack is taken, and be somewhere else by then.
  for (int tries = 0; tries < kHolderTries; ++tries) {
    const LockHolder holder = reader.holder_of(wait);
    if (holder.kind == LockHolder::Kind::kNobody && tries == 0) unknown.root = StackRoot::kHandoff;
    if (holder.kind != LockHolder::Kind::kThread) break;
    DumpedThread owner{{.tid = holder.tid}};
    if (!reader.read_if_asleep(owner)) {
      read_running_threads(std::array{RunningThread{&reader, &owner}}, stopper, kHolderPatience);
    }
    if (owner.method == Method::kNone) break;
    if (reader.holder_of(wait).tid == holder.tid) return std::move(owner.stack);
  }
  return unknown;
}

class SleepSampler final : public Source {
 public:
  SleepSampler(ProcessTree& tree, ThreadStopper& stopper) : census_(tree), stopper_(stopper) {}

  void poll(const Sink& sink) override {
    const auto now = Clock::now();
    const Duration length = now - std::exchange(polled_at_, now);
    census_.take([](Member& member) { return !member.has_region(); },
                 [&](ThreadReader& reader, ThreadCensus::Threads& threads) {
                   sink({read(reader, threads, length), now});
                 });
    // Uneven rests keep the polls from falling in step with a periodic program.
    rest_ = std::max(kShortestRest, census_.rest()) *
            std::uniform_int_distribution{50, 150}(random_) / 100;
  }

  [[nodiscard]] Duration rest() const override { return rest_; }

 private:
  Sleepers read(ThreadReader& reader, ThreadCensus::Threads& threads, Duration length) {
    Sleepers found{reader.member().label(), length};
    for (auto& [tid, thread] : threads) {
      // A thread that has not run since it was found asleep is still where it was.
      if (!thread.has_run && thread.seen.method == Method::kProc) continue;
      thread.seen = {thread.seen.label};
      thread.has_run = true;
      if (reader.refresh(kMappingsMaxAge)) reader.read_if_asleep(thread.seen);
      if (thread.seen.why_no_stack) found.is_readable = false;
    }
    std::map<std::uint64_t, std::optional<Stack>> holders;  // by lock
    for (const auto& [tid, thread] : threads) {
      const DumpedThread& seen = thread.seen;
      if (seen.method != Method::kProc) continue;
      std::optional<Stack>& holder = holders[seen.wait.lock];
      if (seen.wait.lock != 0 && !holder) holder = stack_of_holder(reader, stopper_, seen.wait);
      found.sleeps.push_back({seen.stack, seen.wait.kind, holder, thread.has_run});
    }
    return found;
  }

  ThreadCensus census_;
  ThreadStopper& stopper_;
  std::minstd_rand random_{std::random_device{}()};
  Clock::time_point polled_at_ = Clock::now();
  Duration rest_{};
};

}  // namespace

Wants sleepers(std::shared_ptr<Session> session, std::shared_ptr<ThreadStopper> stopper) {
  // Each capture counts its own stops, so one that may stop threads shares with no other.
  const auto owner = stopper->is_allowed() ? reinterpret_cast<std::uintptr_t>(stopper.get()) : 0;
  return {"sample-sleeps", std::to_string(owner), false,
          [session = std::move(session), stopper = std::move(stopper)] {
            return std::make_unique<SleepSampler>(session->tree(), *stopper);
          }};
}

}  // namespace profpack
