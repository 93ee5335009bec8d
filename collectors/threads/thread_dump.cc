#include "collectors/threads/thread_dump.h"

#include <list>
#include <thread>

#include "collectors/threads/probe_timers.h"

namespace profpack {
namespace {

constexpr Duration kRunningThreadsBudget = 1500ms;
constexpr Duration kSignalTimeout = 250ms;
constexpr std::size_t kSignalledAtOnce = region::CpuSample::kSlots / 4;

// Throws Unavailable if this process has no probe that can answer.
void read_by_signal(const ProcessTree::LiveMember& live, std::vector<DumpedThread*> wanted) {
  live.member->current_region();
  ProbeStacks probe{live};
  std::vector<DumpedThread*> signalled;
  for (auto deadline = Clock::now() + kSignalTimeout;
       !wanted.empty() || (!signalled.empty() && Clock::now() < deadline);) {
    if (Clock::now() >= deadline) signalled.clear();
    for (; !wanted.empty() && signalled.size() < kSignalledAtOnce; wanted.pop_back()) {
      if (!probe.signal(wanted.back()->label.tid)) continue;
      signalled.push_back(wanted.back());
      deadline = Clock::now() + kSignalTimeout;
    }
    std::this_thread::sleep_for(1ms);
    probe.poll();
    std::erase_if(signalled, [&](DumpedThread* thread) {
      auto stack = probe.take(thread->label.tid);
      if (!stack) return false;
      thread->stack = std::move(*stack);
      thread->method = DumpedThread::Method::kSignal;
      thread->why_no_stack.reset();
      return true;
    });
  }
}

void signal_the_rest(ProcessTree& tree, std::list<DumpedThread>& threads) {
  for (const auto& live : tree.live_members()) {
    std::vector<DumpedThread*> wanted;
    for (DumpedThread& thread : threads) {
      if (thread.why_no_stack && thread.label.process.pid == live.member->pid()) {
        wanted.push_back(&thread);
      }
    }
    try {
      if (!wanted.empty()) read_by_signal(live, wanted);
    } catch (const Unavailable& error) {
      for (DumpedThread* thread : wanted) {
        if (thread->why_no_stack) thread->why_no_stack = error.obstacle();
      }
    }
  }
}

}  // namespace

std::vector<DumpedThread> dump_threads(ProcessTree& tree, ThreadStopper& stopper, bool may_signal) {
  StackWalker walker;
  std::list<ThreadReader> readers;
  std::list<DumpedThread> threads;
  std::vector<RunningThread> running;
  for (const auto& live : tree.live_members()) {
    ThreadReader& reader = readers.emplace_back(live, walker);
    if (!reader.refresh()) continue;
    const std::size_t running_before = running.size();
    for (DumpedThread& read : reader.read_threads(live.member->label())) {
      DumpedThread& thread = threads.emplace_back(std::move(read));
      const bool is_running = thread.method == DumpedThread::Method::kNone && !thread.why_no_stack;
      if (is_running) running.push_back({&reader, &thread});
    }
    reader.rest();
    if (running.size() == running_before) readers.pop_back();
  }
  read_running_threads(running, stopper, kRunningThreadsBudget);
  threads.remove_if([](const DumpedThread& thread) { return thread.state.empty(); });
  if (may_signal) signal_the_rest(tree, threads);
  return {std::make_move_iterator(threads.begin()), std::make_move_iterator(threads.end())};
}

}  // namespace profpack
