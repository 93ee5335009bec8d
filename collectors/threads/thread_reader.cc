#include "collectors/threads/thread_reader.h"

#include <fcntl.h>

#include <algorithm>
#include <list>
#include <map>
#include <thread>

#include "collectors/base/descriptor_shares.h"
#include "collectors/linux/perf_event.h"
#include "collectors/threads/probe_timers.h"

namespace profpack {
namespace {

using Method = DumpedThread::Method;

constexpr std::uint64_t kMaxStackBytes = 1 << 20;
constexpr std::uint64_t kMaxStoppedStackBytes = 1 << 18;
constexpr std::size_t kSampledAtOnce = 32;
constexpr Duration kSamplePatience = 250ms;

std::string state_name(char state) {
  switch (state) {
    case 'R': return "running";
    case 'S': return "sleeping";
    case 'D': return "uninterruptible";
    case 'T': return "stopped";
    case 't': return "traced";
    default: return {state};
  }
}

Obstacle no_perf_sample() {
  return {"perf events cannot sample a running thread", "allow perf events"};
}

// The probes that have been asked for stacks, by their process.
class Probes {
 public:
  // Throws Unavailable.
  std::optional<Stack> stack_of(const ThreadReader& reader, pid_t tid) {
    ProbeStacks& probe = probes_.try_emplace(&reader, reader.live()).first->second;
    probe.ask_running_threads();
    return probe.take(tid);
  }

  void poll() {
    for (auto& [reader, probe] : probes_) probe.poll();
  }

 private:
  std::map<const ThreadReader*, ProbeStacks> probes_;
};

struct Attempt {
  explicit Attempt(RunningThread running) : reader(*running.reader), thread(*running.thread) {}

  // True once the thread is dealt with.
  bool advance(Probes& probes, ThreadStopper& stopper) {
    if (!sampler) {
      sampler.emplace(thread.label.tid);
      sampled_until = Clock::now() + kSamplePatience;
    }
    if (const perf::Sample* sample = sampler->poll(); sample != nullptr && sample->registers) {
      reader.unwind_into(thread, Method::kPerf, *sample->registers, sample->stack);
      const bool had_tried = std::exchange(is_second_try, true);
      // A thread that is in the probe will soon be back on its own stack.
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
      if (auto stack = probes.stack_of(reader, thread.label.tid)) {
        thread.stack = std::move(*stack);
        thread.method = Method::kTimer;
        return true;
      }
      // On a busy machine, a thread may be slow to use the CPU time that an answer takes.
      if (!stopper.is_allowed() || Clock::now() < sampled_until) return false;
    } catch (const Unavailable& error) {
      why_not_probe = for_timers(error.obstacle());
    }
    const StopOutcome outcome = reader.read_by_stopping(thread, stopper);
    if (outcome == StopOutcome::kStopped || reader.read_if_asleep(thread)) return true;
    thread.why_no_stack = outcome == StopOutcome::kForbidden && why_not_probe
                              ? either(either(no_perf_sample(), *why_not_probe), explain(outcome))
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

Obstacle no_right_to_read_stacks() {
  return {"no permission to read the stacks of sleeping threads",
          "run as root with CAP_SYS_PTRACE, or set kernel.yama.ptrace_scope=0; with the probe, "
          "--signal-threads also dumps them"};
}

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
          "detach any debugger, and allow perf events or run as root with CAP_SYS_PTRACE"};
}

ThreadReader::ThreadReader(ProcessTree::LiveMember live, StackWalker& walker)
    : live_(std::move(live)),
      walker_(walker),
      inspector_(live_.process),
      space_(live_.member->address_space()) {}

bool ThreadReader::refresh(Duration max_age) {
  if (memory_ && Clock::now() - refreshed_at_ < max_age) return true;
  // The descriptor stays with the image that it was opened on, which is then checked.
  memory_ = process().open_file("mem", O_RDONLY);
  mappings_ = process().mappings();
  space_ = AddressSpace{space_.catalog(), space_.origin(), mappings_};
  refreshed_at_ = Clock::now();
  if (member().is_still_admitted()) return true;
  memory_ = {};
  return false;
}

void ThreadReader::rest() {
  if (share::may_keep(memory_, share::kThreadFiles)) return;
  memory_ = {};
  is_resting_ = true;
}

void ThreadReader::end_rest() {
  if (std::exchange(is_resting_, false)) refresh(Duration::max());
}

LockHolder ThreadReader::holder_of(const Wait& wait) {
  end_rest();
  return inspector_.holder_of(wait, memory_);
}

bool ThreadReader::read_if_asleep(DumpedThread& thread) {
  const pid_t tid = thread.label.tid;
  const auto stat = process().thread_stat(tid);
  if (!stat || stat->is_zombie()) {
    thread.state.clear();
    return true;
  }
  thread.label.name = stat->name;
  thread.state = state_name(stat->state);
  if (stat->state == 'R') return false;

  end_rest();
  const auto runs_before = process().read_thread(tid, "schedstat");
  const auto where = process().read_thread(tid, "syscall");
  if (!where && errno != EPERM && errno != EACCES) return false;
  if (!where || !memory_) {
    thread.why_no_stack = no_right_to_read_stacks();
    return true;
  }
  const auto blocked = parse_syscall(*where);
  if (!blocked) return false;
  const auto stack = copy_stack(blocked->sp, kMaxStackBytes);
  // If it ran during the copy, the copy may be of two different stacks.
  if (process().read_thread(tid, "schedstat") != runs_before ||
      (!runs_before && process().read_thread(tid, "syscall") != where)) {
    return false;
  }
  thread.wait = inspector_.describe(*blocked, memory_);
  thread.holder = holder_of(thread.wait);
  unwind_into(thread, Method::kProc, {blocked->pc, blocked->sp}, stack);
  return true;
}

StopOutcome ThreadReader::read_by_stopping(DumpedThread& thread, ThreadStopper& stopper) {
  end_rest();
  std::optional<unwind::Registers> registers;
  unwind::MemoryView stack;
  const auto outcome = stopper.while_stopped(thread.label.tid, [&](const StoppedThread& stopped) {
    registers = stopped.registers;
    stack = copy_stack(stopped.registers.sp(), kMaxStoppedStackBytes);
  });
  if (registers) unwind_into(thread, Method::kPtrace, *registers, stack);
  return outcome;
}

Stack ThreadReader::stack_of(const StoppedThread& stopped) {
  return walker_.walk(space_, stopped.registers,
                      copy_stack(stopped.registers.sp(), kMaxStoppedStackBytes));
}

void ThreadReader::unwind_into(DumpedThread& thread, Method method,
                               const unwind::Registers& registers,
                               const unwind::MemoryView& stack) {
  thread.stack = walker_.walk(space_, registers, stack);
  thread.method = method;
  if (method != Method::kProc) thread.state = state_name('R');
}

unwind::MemoryView ThreadReader::copy_stack(std::uint64_t sp, std::uint64_t limit) {
  const auto after = std::ranges::upper_bound(mappings_, sp, {}, &Mapping::start);
  if (after != mappings_.begin() && sp < after[-1].end) limit = std::min(limit, after[-1].end - sp);
  if (copy_.size() < limit) copy_.resize(limit);
  return {sp, sp + read_at(memory_.get(), sp, std::span{copy_}.first(limit)), copy_.data()};
}

void read_running_threads(std::span<const RunningThread> threads, ThreadStopper& stopper,
                          Duration budget) {
  std::list<Attempt> attempts{threads.begin(), threads.end()};
  Probes probes;
  const auto deadline = Clock::now() + budget;
  while (!attempts.empty() && Clock::now() < deadline) {
    probes.poll();
    auto next = attempts.begin();
    for (std::size_t waiting = 0;
         next != attempts.end() && waiting < kSampledAtOnce && Clock::now() < deadline;) {
      if (next->advance(probes, stopper)) {
        next->reader.rest();
        next = attempts.erase(next);
      } else {
        ++next;
        ++waiting;
      }
    }
    if (!attempts.empty()) std::this_thread::sleep_for(100us);
  }
  for (const Attempt& late : attempts) {
    if (!late.is_second_try) late.thread.why_no_stack = explain(StopOutcome::kTimedOut);
  }
}

}  // namespace profpack
