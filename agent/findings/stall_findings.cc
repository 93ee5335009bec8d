// Threads that do not move: on locks, in the kernel, or stopped.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <utility>

#include "agent/bundle/bundle.h"
#include "agent/findings/live_findings.h"
#include "collectors/base/units.h"
#include "collectors/threads/lock_code.h"

namespace profpack {
namespace {

constexpr std::size_t kMostInCycleShown = 16;
constexpr std::size_t kMostWaitersShown = 3;
constexpr std::size_t kMostLocksShown = 6;

using Stalls = std::vector<const Stall*>;

std::string wait_text(const DumpedThread& thread) {
  const std::string waits =
      fmt::format("thread {} waits for {}", name_of(thread.label), thread.wait.object);
  if (thread.wait.joined != 0) return waits + " to end";
  if (thread.holder.is_process()) return waits + ", held by " + thread.holder.process_text();
  return thread.holder.tid == 0 ? waits
                                : fmt::format("{}, held by thread {}", waits, thread.holder.tid);
}

StackLines stack_of(const RuleContext& context, const DumpedThread& thread, bool of_script) {
  if (!of_script || thread.script.empty()) return context.lines(thread.stack);
  return {thread.script.begin(), thread.script.end()};
}

// The function that asked for the lock. The lock's own code, where it is linked into the program
// or has no names, would pass for the site.
std::string function_at_lock(const RuleContext& context, const DumpedThread& thread) {
  if (thread.waits_in_script()) return thread.script.front();
  const std::vector<Frame>& frames = thread.stack.frames;
  const auto is_of_lock = [&](const Frame& frame) {
    if (&frame == frames.data() || is_in_lock_library(frame)) return true;
    const std::vector<SourceFrame>& names = context.symbolizer.name(frame);
    if (names.empty()) return std::cmp_less(&frame - frames.data(), thread.lock_frames);
    return names.back().name.starts_with("absl::") || names.back().name.starts_with("AbslInternal");
  };
  const Stack callers{{std::ranges::find_if_not(frames, is_of_lock), frames.end()}};
  return site_of(context.lines(callers.frames.empty() ? thread.stack : callers));
}

void show_holder(const RuleContext& context, const DumpedThread& holder, std::string_view who,
                 manifest::Finding& finding) {
  const std::string& call = holder.wait.syscall;
  add_evidence(finding,
               fmt::format("{} is {}{}", who, holder.state, call.empty() ? "" : " in " + call),
               stack_of(context, holder, true));
}

void show_waiters(const RuleContext& context, const Stall& stall, std::size_t most,
                  manifest::Finding& finding) {
  const std::size_t shown = std::min(stall.threads.size(), most);
  for (const DumpedThread& thread : std::span{stall.threads}.first(shown)) {
    add_evidence(finding, wait_text(thread), stack_of(context, thread, thread.waits_in_script()));
  }
  if (shown < stall.threads.size()) {
    add_evidence(finding, fmt::format("{} more are in threads.txt", stall.threads.size() - shown));
  }
  if (stall.length == 0ns) return;  // in a core, all threads are of one moment
  add_evidence(finding, stall.stood > stall.length
                            ? "no waiter has run for " + about_duration(stall.stood)
                            : "it was still so at a second look, " + about_duration(stall.length) +
                                  " later");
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
  const std::string_view caveat = stall.can_time_out() ? " until a wait times out"
                                  : stall.is_doubtful
                                      ? " unless another thread releases the file lock"
                                      : "";
  show_waiters(context, stall, kMostInCycleShown,
               context.report("deadlock", caveat.empty() ? Severity::kCritical : Severity::kWarning,
                              stall.threads[0].label.process,
                              fmt::format("deadlock: {}{}{}", cycle, caveat, those_behind(stall))));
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
  const bool is_guess = stall.kind == Stall::Kind::kUnowned;
  manifest::Finding& finding = context.report(
      "held_lock", Severity::kInfo, first.label.process,
      fmt::format("lock held for long: {} for {}, {}", waiters_of(stall), first.wait.object,
                  stall.holder ? fmt::format("{}held by thread {}", is_guess ? "probably " : "",
                                             name_of(stall.holder->label))
                               : "whose holder is not known"));
  if (const auto& holder = stall.holder) {
    show_holder(context, *holder, is_guess ? "that thread" : "the holder", finding);
  }
  show_waiters(context, stall, kMostWaitersShown, finding);
}

// One piece of evidence for each stack that the lock's waiters have.
void show_lock(const RuleContext& context, const Stall& stall, manifest::Finding& finding) {
  std::map<StackLines, std::vector<const DumpedThread*>> by_stack;
  for (const DumpedThread& thread : stall.threads) {
    by_stack[stack_of(context, thread, thread.waits_in_script())].push_back(&thread);
  }
  std::multimap<std::size_t, const StackLines*, std::greater<>> ranked;
  for (const auto& [lines, threads] : by_stack) ranked.emplace(threads.size(), &lines);
  for (const auto& [count, lines] : ranked | std::views::take(kMostWaitersShown)) {
    const DumpedThread& first = *by_stack[*lines].front();
    const std::string who =
        count == 1 ? fmt::format("thread {} has", name_of(first.label))
                   : fmt::format("thread {} and {} more have", name_of(first.label), count - 1);
    const std::string text = fmt::format("{} waited {} for {}, in {}", who,
                                         about_duration(stall.stood), first.wait.object, kFunction);
    set_function(add_evidence(finding, text, *lines), function_at_lock(context, first));
  }
  if (const auto& holder = stall.holder) {
    show_holder(context, *holder,
                stall.kind == Stall::Kind::kFileLock
                    ? "the holder"
                    : fmt::format("thread {} may hold it, for it is in the same function. It",
                                  name_of(holder->label)),
                finding);
  }
}

std::string locks_text(const Stalls& stalls) {
  const DumpedThread& first = stalls.front()->threads.front();
  if (stalls.size() == 2) {
    return first.wait.object + " and " + stalls.back()->threads.front().wait.object;
  }
  if (stalls.size() > 2) return counted(stalls.size(), "lock");
  if (!first.wait.is_file_lock) return first.wait.object;
  return first.holder.is_process() ? "a file lock held by " + first.holder.process_text()
                                   : "a file lock whose holder is not known";
}

// A process's locks make one finding, since two or more are likely to be one deadlock.
void report_no_progress(const RuleContext& context, const Stalls& stalls) {
  Stall all{.stood = Duration::max()};
  for (const Stall* stall : stalls) {
    std::ranges::copy(stall->threads, std::back_inserter(all.threads));
    all.threads_behind += stall->threads_behind;
    all.stood = std::min(all.stood, stall->stood);
  }
  const DumpedThread& first = all.threads.front();
  manifest::Finding shown;
  for (const Stall* stall : stalls | std::views::take(kMostLocksShown)) {
    show_lock(context, *stall, shown);
  }
  std::set<std::string> functions;
  for (const auto& evidence : shown.evidence()) {
    if (evidence.has_sentence()) functions.insert(evidence.sentence().function());
  }
  const std::string who = all.threads.size() == 1
                              ? fmt::format("thread {} has", name_of(first.label))
                              : counted(all.threads.size(), "thread") + " have";
  manifest::Finding& finding =
      context.report("no_progress", Severity::kWarning, first.label.process,
                     fmt::format("no progress: {} stood for {} in {}{}, waiting for {}{}", who,
                                 about_duration(all.stood), kFunction,
                                 functions.size() > 1 ? " and elsewhere" : "", locks_text(stalls),
                                 those_behind(all)));
  set_function(finding, shown.evidence(0).sentence().function());
  *finding.mutable_evidence() = shown.evidence();
  if (stalls.size() > kMostLocksShown) {
    add_evidence(finding, fmt::format("the waiters for {} more are in threads.txt",
                                      stalls.size() - kMostLocksShown));
  }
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
  Stalls stalls;
  stalls.reserve(context.seen.stalls.size());
  for (const Stall& stall : context.seen.stalls) stalls.push_back(&stall);
  std::ranges::stable_sort(stalls, std::greater{}, [](const Stall* stall) {
    return stall->threads.size() + stall->threads_behind;
  });
  std::map<pid_t, Stalls> unowned;
  for (const Stall* stall : stalls) {
    if (stall->kind == Stall::Kind::kCycle) {
      report_cycle(context, *stall);
    } else if (stall->kind == Stall::Kind::kAbandoned) {
      report_abandoned(context, *stall);
    } else if (stall->kind == Stall::Kind::kHeld || stall->may_be_idle ||
               stall->stood < kNoProgressAfter) {
      report_held(context, *stall);
    } else if (stall->kind == Stall::Kind::kFileLock) {
      report_no_progress(context, {stall});
    } else {
      unowned[stall->threads.front().label.process.pid].push_back(stall);
    }
  }
  for (const auto& [pid, locks] : unowned) report_no_progress(context, locks);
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
