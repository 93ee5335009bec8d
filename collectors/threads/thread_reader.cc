#include "collectors/threads/thread_reader.h"

#include <list>
#include <map>
#include <thread>

#include "collectors/linux/perf_event.h"
#include "collectors/threads/probe_timers.h"

namespace profpack {
namespace {

using Method = DumpedThread::Method;

constexpr std::uint64_t kMaxStoppedStackBytes = 1 << 18;
constexpr std::size_t kSampledAtOnce = 32;
constexpr Duration kSampleTimeout = 250ms;

// The probes that have been asked for stacks, by their process.
using Probes = std::map<const ThreadReader*, ProbeStacks>;

struct PendingThread {
  explicit PendingThread(RunningThread running)
      : reader(*running.reader), thread(*running.thread) {}

  // Takes the next step without waiting. True once the thread has a stack, or cannot get one.
  bool advance(Probes& probes, ThreadStopper& stopper) {
    if (!sampler) {
      sampler.emplace(thread.label.tid);
      sampled_until = Clock::now() + kSampleTimeout;
    }
    if (const perf::Sample* sample = sampler->poll(); sample != nullptr && sample->registers) {
      reader.unwind_into(thread, Method::kPerf, *sample->registers, sample->stack);
      const bool had_tried = std::exchange(is_second_try, true);
      // Sample a truncated stack once more, and keep trying while the thread is on the probe's
      // stack.
      const StackRoot root = thread.stack.root;
      if (root == StackRoot::kFirstFrame || (had_tried && root != StackRoot::kProbe)) return true;
      perf::bridge_untouched_stack(thread.label.tid, sample->stack.start);
      sampler.reset();
      return false;
    }
    if (reader.read_if_asleep(thread)) return true;
    if (sampler->is_possible() && Clock::now() < sampled_until) return false;
    if (is_second_try) return true;
    std::optional<Obstacle> why_not_probe;
    try {
      ProbeStacks& probe = probes.try_emplace(&reader, reader.live()).first->second;
      probe.ask_running_threads();
      if (auto stack = probe.take(thread.label.tid)) {
        thread.stack = std::move(*stack);
        thread.method = Method::kTimer;
        return true;
      }
      // The probe answers only as the thread uses CPU time, which is slow on a busy machine.
      if (!stopper.is_allowed() || Clock::now() < sampled_until) return false;
    } catch (const Unavailable& error) {
      why_not_probe = for_timers(error.obstacle());
    }
    const StopOutcome outcome = reader.read_by_stopping(thread, stopper);
    if (outcome == StopOutcome::kStopped || reader.read_if_asleep(thread)) return true;
    const Obstacle no_perf{"perf events cannot sample a running thread", "allow perf events"};
    thread.why_no_stack = outcome == StopOutcome::kForbidden && why_not_probe
                              ? either(either(no_perf, *why_not_probe), explain(outcome))
                              : explain(outcome);
    return true;
  }

  ThreadReader& reader;
  DumpedThread& thread;
  std::optional<perf::OneSample> sampler;
  Clock::time_point sampled_until;
  bool is_second_try = false;
};

}  // namespace

Obstacle explain(StopOutcome outcome) {
  if (outcome == StopOutcome::kForbidden) return {"threads may not be stopped", kStopRemedy};
  if (unwind::kIsAarch64 && outcome != StopOutcome::kTimedOut) {
    return {"perf events cannot sample a running thread, and on aarch64 none is ever stopped",
            "allow perf events"};
  }
  if (outcome == StopOutcome::kTimedOut || outcome == StopOutcome::kNotNow) {
    return {"a running thread gave no stack in time", "capture again"};
  }
  return {"perf events cannot sample a running thread, and ptrace is refused or a debugger has it",
          "allow perf events, or detach any debugger and allow ptrace"};
}

ThreadReader::ThreadReader(ProcessTree::LiveMember live, StackWalker& walker)
    : ViewReader(live.process, live.member->address_space(), walker,
                 [member = live.member] { return member->is_still_admitted(); }),
      live_(std::move(live)) {}

StopOutcome ThreadReader::read_by_stopping(DumpedThread& thread, ThreadStopper& stopper) {
  reopen_after_rest();
  std::optional<unwind::Registers> registers;
  unwind::MemoryView stack;
  const auto outcome = stopper.while_stopped(thread.label.tid, [&](const StoppedThread& stopped) {
    registers = stopped.registers;
    stack = copy_stack(stopped.registers.sp(), kMaxStoppedStackBytes);
  });
  if (!registers) return outcome;
  unwind_into(thread, Method::kPtrace, *registers, stack);
  thread.registers_hash = registers->hash();
  return outcome;
}

Stack ThreadReader::stack_of(const StoppedThread& stopped) {
  DumpedThread thread;
  unwind_into(thread, Method::kPtrace, stopped.registers,
              copy_stack(stopped.registers.sp(), kMaxStoppedStackBytes));
  return std::move(thread.stack);
}

void read_running_threads(std::span<const RunningThread> threads, ThreadStopper& stopper,
                          Duration budget) {
  std::list<PendingThread> pending{threads.begin(), threads.end()};
  Probes probes;
  const auto deadline = Clock::now() + budget;
  while (!pending.empty() && Clock::now() < deadline) {
    for (auto& [reader, probe] : probes) probe.poll();
    auto next = pending.begin();
    for (std::size_t waiting = 0;
         next != pending.end() && waiting < kSampledAtOnce && Clock::now() < deadline;) {
      if (next->advance(probes, stopper)) {
        next->reader.rest();
        next = pending.erase(next);
      } else {
        ++next;
        ++waiting;
      }
    }
    if (!pending.empty()) std::this_thread::sleep_for(100us);
  }
  for (const PendingThread& late : pending) {
    if (!late.is_second_try) late.thread.why_no_stack = explain(StopOutcome::kTimedOut);
  }
}

}  // namespace profpack
