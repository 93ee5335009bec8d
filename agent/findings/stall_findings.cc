// Threads that do not move: on locks, in the kernel, or stopped.
#include <fmt/format.h>

#include <algorithm>

#include "agent/findings/live_findings.h"
#include "collectors/base/units.h"

namespace profpack {
namespace {

constexpr std::size_t kMostInCycleShown = 16;
constexpr std::size_t kMostWaitersShown = 3;

std::string wait_text(const DumpedThread& thread) {
  const std::string waits =
      fmt::format("thread {} waits for {}", name_of(thread.label), thread.wait.object);
  if (thread.wait.joined != 0) return waits + " to end";
  return thread.holder.tid == 0 ? waits
                                : fmt::format("{}, held by thread {}", waits, thread.holder.tid);
}

void show_waiters(const RuleContext& context, const Stall& stall, std::size_t most,
                  manifest::Finding& finding) {
  const std::size_t shown = std::min(stall.threads.size(), most);
  for (const DumpedThread& thread : std::span{stall.threads}.first(shown)) {
    add_evidence(finding, wait_text(thread), context.lines(thread.stack));
  }
  if (shown < stall.threads.size()) {
    add_evidence(finding, fmt::format("{} more are in threads.txt", stall.threads.size() - shown));
  }
  add_evidence(finding,
               "it was still so at a second look, " + about_duration(stall.length) + " later");
}

std::string those_behind(const Stall& stall) {
  return stall.threads_behind == 0 ? ""
                                   : fmt::format(", with {} blocked behind",
                                                 counted(stall.threads_behind, "more thread"));
}

std::string waiters_of(const Stall& stall) {
  return stall.threads.size() == 1 ? fmt::format("thread {} waits", name_of(stall.threads[0].label))
                                   : counted(stall.threads.size(), "thread") + " wait";
}

void report_cycle(const RuleContext& context, const Stall& stall) {
  constexpr std::size_t kMostNamed = 4;
  std::vector<pid_t> tids;
  tids.reserve(stall.threads.size());
  for (const DumpedThread& thread : stall.threads) tids.push_back(thread.label.tid);
  const std::string cycle =
      tids.size() == 1 ? fmt::format("thread {} waits for a lock that it holds itself", tids[0])
      : tids.size() > kMostNamed
          ? counted(tids.size(), "thread") + " wait for each other in a cycle"
          : fmt::format("{} threads wait for each other ({} -> {})", tids.size(),
                        fmt::join(tids, " -> "), tids[0]);
  const bool is_timed = stall.can_time_out();
  show_waiters(
      context, stall, kMostInCycleShown,
      context.report("deadlock", is_timed ? Severity::kWarning : Severity::kCritical,
                     stall.threads[0].label.process,
                     fmt::format("deadlock: {}{}{}", cycle,
                                 is_timed ? " until a wait times out" : "", those_behind(stall))));
}

void report_abandoned(const RuleContext& context, const Stall& stall) {
  const DumpedThread& first = stall.threads.front();
  const bool is_fork = std::ranges::any_of(context.seen.memory, [&](const MemoryMap& map) {
    return map.is_fork && map.label.pid == first.label.process.pid;
  });
  show_waiters(
      context, stall, kMostWaitersShown,
      context.report(
          "abandoned_lock", Severity::kCritical, first.label.process,
          fmt::format("abandoned lock: {} for {}, whose owner, thread {}, has exited{}{}",
                      waiters_of(stall), first.wait.object, first.holder.tid,
                      is_fork && !first.wait.is_shared ? " or was left behind by a fork" : "",
                      those_behind(stall))));
}

// No alarm: a pool whose leader sleeps in accept() with the lock held looks just like this.
void report_held(const RuleContext& context, const Stall& stall) {
  const DumpedThread& first = stall.threads.front();
  manifest::Finding& finding = context.report(
      "held_lock", Severity::kInfo, first.label.process,
      fmt::format("lock held for long: {} for {}, {}", waiters_of(stall), first.wait.object,
                  stall.holder ? "held by thread " + name_of(stall.holder->label)
                               : "whose holder is not known"));
  if (const auto& holder = stall.holder) {
    const std::string& call = holder->wait.syscall;
    add_evidence(
        finding,
        fmt::format("the holder is {}{}", holder->state, call.empty() ? "" : " in " + call),
        context.lines(holder->stack));
  }
  show_waiters(context, stall, kMostWaitersShown, finding);
}

void show_stuck(const RuleContext& context, const Immobile& thread, manifest::Finding& finding) {
  std::string text = fmt::format("thread {}, for at least {}", name_of(thread.label),
                                 about_duration(thread.length));
  if (!thread.kernel_function.empty()) text += ", in " + thread.kernel_function;
  StackLines stack;
  for (const DumpedThread& dumped : context.seen.dump()) {
    if (dumped.label.tid != thread.label.tid || dumped.state != "uninterruptible") continue;
    if (!dumped.wait.syscall.empty()) text += ", during " + dumped.wait.syscall;
    if (!dumped.wait.object.empty()) text += " on " + dumped.wait.object;
    stack = context.lines(dumped.stack);
  }
  add_evidence(finding, text, stack);
}

}  // namespace

void find_stalled_locks(const RuleContext& context) {
  std::vector<const Stall*> stalls;
  stalls.reserve(context.seen.stalls.size());
  for (const Stall& stall : context.seen.stalls) stalls.push_back(&stall);
  std::ranges::stable_sort(stalls, std::greater{}, [](const Stall* stall) {
    return stall->threads.size() + stall->threads_behind;
  });
  for (const Stall* stall : stalls) {
    switch (stall->kind) {
      case Stall::Kind::kCycle: report_cycle(context, *stall); break;
      case Stall::Kind::kAbandoned: report_abandoned(context, *stall); break;
      case Stall::Kind::kHeld: report_held(context, *stall); break;
    }
  }
}

void find_immobile_threads(const RuleContext& context) {
  std::map<ProcessLabel, std::vector<const Immobile*>> stuck;
  std::map<ProcessLabel, std::size_t> stopped;
  for (const Immobile& thread : context.seen.immobile) {
    if (thread.since.state == 'D') stuck[thread.label.process].push_back(&thread);
    if (thread.since.state == 'T') ++stopped[thread.label.process];
  }
  for (const auto& [process, threads] : stuck) {
    manifest::Finding& finding = context.report(
        "stuck_in_kernel", Severity::kWarning, process,
        fmt::format("stuck in the kernel: {} in uninterruptible sleep for at least {}",
                    counted(threads.size(), "thread"), about_duration(threads.back()->length)));
    for (const Immobile* thread :
         std::span{threads}.first(std::min(threads.size(), kMostWaitersShown))) {
      show_stuck(context, *thread, finding);
    }
  }
  for (const auto& [process, count] : stopped) {
    add_evidence(
        context.report("stopped", Severity::kWarning, process,
                       "stopped: a signal has stopped the process, and SIGCONT would resume it"),
        counted(count, "thread") + " in state T at both looks");
  }
}

}  // namespace profpack
