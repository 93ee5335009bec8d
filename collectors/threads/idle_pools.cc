#include "collectors/threads/idle_pools.h"

#include <algorithm>
#include <array>
#include <set>

#include "collectors/threads/lock_code.h"

namespace profpack {
namespace {

// A running thread may be between two such waits.
bool may_wait_for_work(const DumpedThread& thread) {
  constexpr std::array<std::string_view, 7> kCalls{
      "accept", "read", "recv", "msgrcv", "mq_timedreceive", "sem", "rt_sigtimedwait"};
  const Wait& wait = thread.wait;
  if (thread.state != "sleeping") return thread.state == "running";
  return wait.kind == "poll" || wait.kind == "condition" || wait.kind == "futex" ||
         std::ranges::any_of(kCalls, [&](auto call) { return wait.syscall.starts_with(call); });
}

// The function that a waiter takes its lock in.
class Taker {
 public:
  // Unoptimized code has wrappers around the lock. They are short, so a short function's caller
  // counts too.
  explicit Taker(const DumpedThread& waiter) {
    constexpr std::uint64_t kLongestWrapper = 192;
    constexpr std::size_t kMostCalls = 5;
    if (waiter.waits_in_script()) {
      script_function_ = waiter.script.front();
      return;
    }
    const std::vector<Frame>& frames = waiter.stack.frames;
    for (std::size_t at = waiter.lock_frames; at < frames.size() && calls_.size() < kMostCalls;
         ++at) {
      calls_.push_back({frames[at].address, function_around(frames[at])});
      if (calls_.back().function.size() > kLongestWrapper) break;
    }
  }

  [[nodiscard]] bool has_elsewhere(const DumpedThread& thread) const {
    if (thread.wait.is_for_lock()) return false;
    if (!script_function_.empty()) return std::ranges::count(thread.script, script_function_) > 0;
    return std::ranges::any_of(thread.stack.frames, [&](const Frame& frame) {
      return std::ranges::any_of(calls_, [&](const Call& call) {
        return frame.address != call.address && call.function.contains(frame.address);
      });
    });
  }

 private:
  struct Call {
    std::uint64_t address;
    unwind::AddressRange function;
  };

  std::vector<Call> calls_;
  std::string script_function_;
};

// Forked workers that take turns to accept. They have their code at the same addresses.
bool is_accepting_fork(const DumpedThread& holder, const DumpedThread& waiter) {
  return (holder.wait.kind == "poll" || holder.wait.syscall.starts_with("accept")) &&
         !holder.stack.frames.empty() && !waiter.stack.frames.empty() &&
         holder.stack.frames.back() == waiter.stack.frames.back() &&
         holder.stack.frames[0].module->start == waiter.stack.frames[0].module->start;
}

// One thread explains only one lock, so that an idle worker does not excuse a whole deadlock.
void guess_holder(Stall& stall, std::span<const DumpedThread> dump, std::set<pid_t>& taken) {
  const DumpedThread& waiter = stall.threads.front();
  const Taker taker{waiter};
  const DumpedThread* holder = nullptr;
  for (const DumpedThread& other : dump) {
    if (other.label.process.pid != waiter.label.process.pid || taken.contains(other.label.tid) ||
        !taker.has_elsewhere(other)) {
      continue;
    }
    holder = &other;
    if (may_wait_for_work(other)) break;
  }
  if (holder == nullptr) return;
  taken.insert(holder->label.tid);
  stall.holder = *holder;
  stall.may_be_idle = may_wait_for_work(*holder);
}

}  // namespace

void find_idle_pools(std::span<Stall> stalls, std::span<const DumpedThread> dump) {
  std::set<pid_t> taken;
  for (Stall& stall : stalls) {
    const DumpedThread& waiter = stall.threads.front();
    if (stall.kind == Stall::Kind::kUnowned) {
      guess_holder(stall, dump, taken);
    } else if (const auto& holder = stall.holder) {
      stall.may_be_idle = stall.kind == Stall::Kind::kFileLock
                              ? is_accepting_fork(*holder, waiter)
                              : may_wait_for_work(*holder) && Taker{waiter}.has_elsewhere(*holder);
    }
  }
}

}  // namespace profpack
