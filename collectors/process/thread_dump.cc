#include "thread_dump.h"

#include <fcntl.h>

#include <algorithm>
#include <list>
#include <thread>

#include "perf_event.h"
#include "stack_walker.h"
#include "syscall_names.h"

namespace profpack {
namespace {

using Method = DumpedThread::Method;

constexpr std::uint64_t kMaxStackBytes = 1 << 20;
constexpr std::uint64_t kMaxStoppedStackBytes = 1 << 18;
constexpr std::size_t kSampledAtOnce = 32;
constexpr Duration kSamplePatience = 250ms;
constexpr Duration kRunningThreadsBudget = 1500ms;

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

Obstacle explain(StopOutcome outcome) {
  if (outcome == StopOutcome::kForbidden) {
    return {"perf events gave no sample of a running thread, and --no-stop forbids stopping it",
            "allow perf events, or leave out --no-stop"};
  }
  if (outcome == StopOutcome::kTimedOut) {
    return {"a running thread could not be sampled or stopped in time", "capture again"};
  }
  return {"perf events gave no sample of a running thread, and ptrace is refused",
          "detach any debugger, and allow perf events or run as root with CAP_SYS_PTRACE"};
}

// One process, opened for reading its threads' stacks.
class Subject {
 public:
  Subject(const ProcessTree::LiveMember& live, StackWalker& walker)
      : process_(live.process), space_(live.member->address_space()), walker_(walker) {}

  [[nodiscard]] const Process& process() const { return *process_; }

  // True if there is nothing more to do for the thread: it was asleep, or it has ended.
  bool read_if_asleep(DumpedThread& thread) {
    const pid_t tid = thread.label.tid;
    const auto stat = process_->thread_stat(tid);
    if (!stat || stat->is_zombie()) {
      thread.state.clear();
      return true;
    }
    thread.label.name = stat->name;
    thread.state = state_name(stat->state);
    if (stat->state == 'R') return false;

    const auto runs_before = process_->read_thread(tid, "schedstat");
    const auto where = process_->read_thread(tid, "syscall");
    if (!where && errno != EPERM && errno != EACCES) return false;
    if (!where || !memory_) {
      thread.why_no_stack = {"no permission to read the stacks of sleeping threads",
                             "run as root with CAP_SYS_PTRACE, or set kernel.yama.ptrace_scope=0"};
      return true;
    }
    const auto blocked = parse_syscall(*where);
    if (!blocked) return false;
    const auto stack = copy_stack(blocked->sp, kMaxStackBytes);
    // If it ran during the copy, the copy may be of two different stacks.
    if (process_->read_thread(tid, "syscall") != where ||
        process_->read_thread(tid, "schedstat") != runs_before) {
      return false;
    }
    if (blocked->syscall >= 0) thread.wait = syscall_name(blocked->syscall);
    unwind_into(thread, Method::kProc, {blocked->pc, blocked->sp}, stack);
    return true;
  }

  void read_by_stopping(DumpedThread& thread, ThreadStopper& stopper) {
    std::optional<unwind::Registers> registers;
    unwind::MemoryView stack;
    const auto outcome = stopper.while_stopped(thread.label.tid, [&](const StoppedThread& stopped) {
      registers = stopped.registers;
      stack = copy_stack(stopped.registers.sp(), kMaxStoppedStackBytes);
    });
    if (registers) {
      unwind_into(thread, Method::kPtrace, *registers, stack);
    } else if (!read_if_asleep(thread)) {
      thread.why_no_stack = explain(outcome);
    }
  }

  void unwind_into(DumpedThread& thread, Method method, const unwind::Registers& registers,
                   const unwind::MemoryView& stack) {
    thread.stack = walker_.walk(space_, registers, stack);
    thread.method = method;
    if (method != Method::kProc) thread.state = state_name('R');
  }

 private:
  // Valid until the next copy.
  unwind::MemoryView copy_stack(std::uint64_t sp, std::uint64_t limit) {
    const auto after = std::ranges::upper_bound(mappings_, sp, {}, &Mapping::start);
    if (after != mappings_.begin() && sp < after[-1].end)
      limit = std::min(limit, after[-1].end - sp);
    copy_.resize(limit);
    return {sp, sp + read_at(memory_.get(), sp, copy_), copy_.data()};
  }

  std::shared_ptr<const Process> process_;
  AddressSpace space_;
  StackWalker& walker_;
  std::vector<Mapping> mappings_ = process_->mappings();
  UniqueFd memory_ = process_->open_file("mem", O_RDONLY);
  std::vector<std::byte> copy_;
};

struct Running {
  Subject* subject;
  DumpedThread* thread;
  std::optional<perf::OneSample> sampler;
  Clock::time_point sampled_until;
  bool is_second_try = false;

  // True once the thread is dealt with.
  bool advance(ThreadStopper& stopper) {
    if (!sampler) {
      sampler.emplace(thread->label.tid);
      sampled_until = Clock::now() + kSamplePatience;
    }
    if (const perf::Sample* sample = sampler->poll(); sample != nullptr && sample->registers) {
      subject->unwind_into(*thread, Method::kPerf, *sample->registers, sample->stack);
      if (thread->stack.root == StackRoot::kFirstFrame || std::exchange(is_second_try, true))
        return true;
      perf::bridge_untouched_stack(thread->label.tid, sample->stack.start);
      sampler.reset();
      return false;
    }
    if (subject->read_if_asleep(*thread)) return true;
    if (sampler->is_possible() && Clock::now() < sampled_until) return false;
    if (!is_second_try) subject->read_by_stopping(*thread, stopper);
    return true;
  }
};

void read_running(std::list<Running>& running, ThreadStopper& stopper) {
  const auto deadline = Clock::now() + kRunningThreadsBudget;
  while (!running.empty() && Clock::now() < deadline) {
    auto next = running.begin();
    for (std::size_t waiting = 0;
         next != running.end() && waiting < kSampledAtOnce && Clock::now() < deadline;) {
      if (next->advance(stopper)) {
        next = running.erase(next);
      } else {
        ++next;
        ++waiting;
      }
    }
    if (!running.empty()) std::this_thread::sleep_for(200us);
  }
  for (const Running& late : running) {
    if (!late.is_second_try) late.thread->why_no_stack = explain(StopOutcome::kTimedOut);
  }
}

}  // namespace

std::vector<DumpedThread> dump_threads(ProcessTree& tree, ThreadStopper& stopper) {
  StackWalker walker;
  std::list<Subject> subjects;
  std::list<DumpedThread> threads;
  std::list<Running> running;
  for (const auto& live : tree.live_members()) {
    Subject& subject = subjects.emplace_back(live, walker);
    // The subject's descriptor stays with the image that it was opened on.
    if (!live.member->is_still_admitted()) continue;
    const ProcessLabel process = live.member->label();
    bool is_needed = false;
    for (const pid_t tid : subject.process().threads()) {
      DumpedThread& thread = threads.emplace_back(DumpedThread{{process, tid}});
      if (subject.read_if_asleep(thread)) continue;
      running.emplace_back().subject = &subject;
      running.back().thread = &thread;
      is_needed = true;
    }
    if (!is_needed) subjects.pop_back();
  }
  read_running(running, stopper);
  threads.remove_if([](const DumpedThread& thread) { return thread.state.empty(); });
  return {std::make_move_iterator(threads.begin()), std::make_move_iterator(threads.end())};
}

}  // namespace profpack
