#include "collectors/threads/dying_process.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <thread>

#include "collectors/link/probe_snapshot.h"
#include "collectors/linux/thread_ids.h"

namespace profpack {
namespace {

using region::HaltedThread;
using Method = DumpedThread::Method;

// For all running threads together. Each halts once it has used a few milliseconds of user time.
constexpr Duration kHaltPatience = 400ms;
constexpr int kMostRereads = 3;

unwind::Registers registers_of(const HaltedThread& thread) {
  std::array<std::uint64_t, unwind::kRegisterCount> values{};
  std::copy_n(thread.registers.begin(), values.size(), values.begin());
  return unwind::Registers{values};
}

std::string name_of(const HaltedThread& thread) {
  return {thread.name.data(), strnlen(thread.name.data(), thread.name.size())};
}

// A live process, in which a thread that waits in the probe appears where it was interrupted.
class DyingProcess final : public ProcessView {
 public:
  DyingProcess(std::shared_ptr<const Process> process, std::shared_ptr<const ProbeRegion> region,
               const CrashRecord& record)
      : process_(std::move(process)), region_(std::move(region)), ids_(process_) {
    add(record);
  }

  pid_t pid() const override { return process_->pid(); }
  std::vector<Mapping> mappings() const override { return process_->mappings(); }
  std::vector<pid_t> threads() const override { return process_->threads(); }
  std::optional<pid_t> inner_id(pid_t tid) const override { return process_->inner_id(tid); }
  UniqueFd open_mapped(const Mapping& mapping) const override {
    return process_->open_mapped(mapping);
  }
  std::unique_ptr<const Memory> open_memory(Access access) const override {
    return process_->open_memory(access);
  }
  std::optional<std::string> descriptor_link(int fd) const override {
    return process_->descriptor_link(fd);
  }

  // Waits for a running thread to halt or to fall asleep.
  std::optional<ThreadState> thread(pid_t tid) const override {
    for (;; std::this_thread::sleep_for(500us)) {
      if (auto state = state_if_halted(tid)) return state;
      auto state = process_->thread(tid);
      // If it sleeps in the probe, its record is there by now.
      if (const auto record = read_crash_record(*region_)) add(*record);
      if (auto in_probe = state_if_halted(tid)) return in_probe;
      if (!state || state->registers || state->is_forbidden || Clock::now() > deadline_) {
        return state;
      }
    }
  }

  bool has_run_since(pid_t tid, const ThreadState& earlier) const override {
    return earlier.blocked && process_->has_run_since(tid, earlier);
  }

  // By their ids in the agent's namespace.
  std::map<pid_t, HaltedThread> halted() const {
    const std::scoped_lock lock{mutex_};
    return halted_;
  }

  pid_t outer_id(pid_t inner) const {
    const std::scoped_lock lock{mutex_};
    return ids_.outer(inner);
  }

 private:
  void add(const CrashRecord& record) const {
    const std::scoped_lock lock{mutex_};
    for (const HaltedThread& thread : record.threads) halted_[ids_.outer(thread.tid)] = thread;
  }

  std::optional<ThreadState> state_if_halted(pid_t tid) const {
    const std::scoped_lock lock{mutex_};
    const auto found = halted_.find(tid);
    if (found == halted_.end()) return std::nullopt;
    return ThreadState{name_of(found->second), 'R', registers_of(found->second)};
  }

  std::shared_ptr<const Process> process_;
  std::shared_ptr<const ProbeRegion> region_;
  Clock::time_point deadline_ = Clock::now() + kHaltPatience;
  mutable std::mutex mutex_;
  mutable ThreadIds ids_;
  mutable std::map<pid_t, HaltedThread> halted_;
};

Fault fault_in(const HaltedThread& thread, const DyingProcess& process, pid_t inner_pid) {
  // A process that has ended no longer tells its id in its own namespace.
  const pid_t self = process.inner_id(process.pid()).value_or(process.pid());
  return {process.outer_id(thread.tid), thread.signal, thread.code, thread.address,
          thread.sender == inner_pid ? self : thread.sender};
}

// A handler that calls kill and returns, as redis's does, may end the process through another
// thread, while its own runs into the fault again.
HaltedThread culprit_of(const CrashRecord& record, const DyingProcess& process) {
  const HaltedThread& first = record.threads.front();
  if (first.code != SI_USER || first.sender != record.inner_pid) return first;
  for (const pid_t tid : process.threads()) std::ignore = process.thread(tid);
  for (const auto& [tid, thread] : process.halted()) {
    if (thread.signal == first.signal && thread.code > 0) return thread;
  }
  return first;
}

// Gives a stack, or a reason, to those that woke as they were read or that never halted.
void read_restless_threads(const std::shared_ptr<const DyingProcess>& process,
                           const AddressSpace& space, std::vector<DumpedThread>& threads) {
  const auto is_unread = [](const DumpedThread& thread) {
    return thread.method == Method::kNone && !thread.why_no_stack && !thread.state.empty();
  };
  if (std::ranges::none_of(threads, is_unread)) return;
  StackWalker walker;
  ViewReader reader{process, space, walker};
  reader.refresh();
  for (DumpedThread& thread : threads) {
    for (int count = 0; count < kMostRereads && is_unread(thread); ++count) {
      reader.read_if_asleep(thread);
    }
    if (!is_unread(thread)) continue;
    thread.why_no_stack = {"a thread kept running while its process died",
                           "leave the probe its timers, by which it halts running threads"};
  }
  std::erase_if(threads, [](const DumpedThread& thread) { return thread.state.empty(); });
}

// The threads that the probe recorded, and without stacks those others that are still there.
std::vector<DumpedThread> recorded_threads(const std::shared_ptr<const DyingProcess>& process,
                                           const ProcessLabel& label, const AddressSpace& space,
                                           const std::shared_ptr<const ProbeRegion>& region) {
  StackWalker walker;
  std::vector<DumpedThread> threads = ViewReader{process, space, walker}.read_threads(label);
  const bool lists_all = !threads.empty() && !process->mappings().empty();
  const std::map<pid_t, HaltedThread> halted = process->halted();
  std::erase_if(threads, [&](const auto& one) { return halted.contains(one.label.tid); });
  for (DumpedThread& thread : threads) {
    thread.why_no_stack = {"no permission to read the other threads of the process that crashed",
                           "run as root with CAP_SYS_PTRACE, or set kernel.yama.ptrace_scope=0"};
  }
  ProbeModules modules{region, space};
  modules.update(region->header());
  for (const auto& [tid, thread] : halted) {
    threads.push_back(
        {.label = {label, tid, name_of(thread)},
         .state = "running",
         .stack = modules.stack_of(std::span{thread.frames}.first(thread.depth), thread.end),
         .method = Method::kTimer});
  }
  if (!lists_all) {
    threads.back().why_no_stack = {
        "any other threads of the process that crashed could not be read before it ended",
        "run profpack as root, in the process's network namespace"};
  }
  return threads;
}

}  // namespace

Crash read_crash(const ProcessLabel& label, const FileOrigin& origin,
                 const std::shared_ptr<const ProbeRegion>& region, const CrashRecord& record,
                 bool with_data) {
  const auto live = origin.view ? origin.process() : Process::gone(label.pid);
  const auto process = std::make_shared<const DyingProcess>(live, region, record);
  const auto catalog = std::make_shared<ModuleCatalog>();
  const HaltedThread culprit = culprit_of(record, *process);
  const Fault fault = fault_in(culprit, *process, record.inner_pid);
  const AddressSpace space{*catalog, origin, live->mappings()};

  Crash crash;
  const auto is_readable = [&] {
    const auto memory = live->open_memory(ProcessView::Access::kRead);
    return memory && !live->mappings().empty();
  };
  if (is_readable()) {
    crash = examine_crash(process, space, label, fault, with_data);
    read_restless_threads(process, space, crash.threads);
  }
  // It may have ended while it was being read.
  if (crash.threads.empty() || !is_readable()) {
    crash = crash_from_stacks(*process, label, fault, registers_of(culprit),
                              recorded_threads(process, label, space, region));
  }
  const std::map<pid_t, HaltedThread> halted = process->halted();
  for (DumpedThread& thread : crash.threads) {
    const auto found = halted.find(thread.label.tid);
    if (found != halted.end() && found->second.code > 0) thread.state = "crashed";
  }
  crash.time = record.time;
  crash.catalog = catalog;
  return crash;
}

}  // namespace profpack
