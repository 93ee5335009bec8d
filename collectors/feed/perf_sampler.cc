#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#include <algorithm>
#include <list>
#include <map>
#include <thread>

#include "collectors/base/descriptor_shelf.h"
#include "collectors/feed/cpu_samplers.h"
#include "collectors/linux/perf_event.h"
#include "collectors/stacks/stack_walker.h"

namespace profpack {
namespace {

constexpr std::size_t kAllRingsBytes = std::size_t{16} << 20;
constexpr std::size_t kLeastRingBytes = std::size_t{512} << 10;
constexpr std::size_t kMostRingBytes = std::size_t{2} << 20;
constexpr int kAttachRounds = 3;
constexpr std::size_t kMostRunningBridged = 32;
constexpr Duration kBridgePatience = 30ms;
constexpr Duration kLongestRest = 40ms;
constexpr Duration kFastPeriod = 1ms;
constexpr std::uint32_t kFastStackBytes = 16 * 1024;

// A round period would sample periodic work, such as a 100 Hz loop, always at the same phase.
// A step of 1% is too small: preemption and a hypervisor's stolen time can undo it.
Duration out_of_step(Duration period) { return period + period / 23; }

// The kernel grants each CPU the least size. More counts against the locked-memory limit, which
// the first rings must not use up.
std::size_t ring_bytes(int cpu_count) {
  rlimit lockable{};
  getrlimit(RLIMIT_MEMLOCK, &lockable);
  const std::size_t budget = std::min<std::size_t>(kAllRingsBytes, lockable.rlim_cur);
  return std::clamp(budget / cpu_count, kLeastRingBytes, kMostRingBytes);
}

// Done before the window, so that not even a thread's first samples are cut short.
void bridge_stacks(const ProcessTree& tree) {
  std::list<perf::OneSample> running;
  for (const auto& live : tree.live_members()) {
    for (const pid_t tid : live.process->threads()) {
      const auto where = live.process->read_thread(tid, "syscall");
      if (!where) break;
      if (const auto asleep = parse_syscall(*where)) {
        perf::bridge_untouched_stack(tid, asleep->sp);
      } else if (running.size() < kMostRunningBridged) {
        running.emplace_back(tid);
      }
    }
  }
  for (const auto end = Clock::now() + kBridgePatience; !running.empty() && Clock::now() < end;) {
    std::this_thread::sleep_for(200us);
    running.remove_if([](perf::OneSample& event) {
      const perf::Sample* sample = event.poll();
      if (sample != nullptr) perf::bridge_untouched_stack(sample->tid, sample->stack.start);
      return sample != nullptr || !event.is_possible();
    });
  }
}

// An inherited event needs one ring for each CPU, so each thread gets one event for each CPU.
// Records of mappings, forks and names keep track of what each process was at each sample.
class PerfSampler final : public Source {
 public:
  PerfSampler(ProcessTree& tree, const CpuSettings& settings, bool with_kernel)
      : tree_(tree),
        options_{
            .period = out_of_step(settings.period()),
            .stack_bytes = settings.period() < kFastPeriod ? kFastStackBytes : perf::kMaxStackBytes,
            .with_kernel = with_kernel,
            .follows_process = true,
            .starts_at_exec = settings.starts_at_exec,
            .with_switches = settings.with_switches} {
    tree_.refresh();
    bridge_stacks(tree_);
    // A thread that is born during one round, from one not yet attached, is found by the next.
    for (int round = 0; round < kAttachRounds && attach_new_threads(); ++round) {
    }
    if (rings_.empty() && !blind_spots_.empty()) throw Unavailable{blind_spots_.front()};
    if (!events_.empty() && is_past_share_of_limit(events_.back(), share::kThreadFiles)) {
      shelf_.take(events_);  // to leave room for the rest of the capture
    }
    read_processes();
    started_at_ = processes_read_at_;
  }

  [[nodiscard]] Coverage coverage() const override {
    return {.source = options_.with_kernel ? "perf" : "perf-user",
            .sees_kernel_time = options_.with_kernel,
            .sees_switches = options_.with_switches,
            .counts_stolen_time = true,
            .blind_spots = blind_spots_};
  }

  // The time in which a busy CPU fills a quarter of the smallest ring.
  [[nodiscard]] Duration rest() const override {
    std::size_t capacity = kMostRingBytes;
    for (const auto& [cpu, ring] : rings_) capacity = std::min(capacity, ring.buffer->capacity());
    const auto samples = static_cast<std::int64_t>(capacity / options_.stack_bytes);
    return std::min(options_.period * samples / 4, options_.with_switches ? 10ms : kLongestRest);
  }

  // perf does not report a change of user. So events of a process that runs another program than
  // the target count only if that process still passes the tree's filter afterwards.
  void poll(const Sink& sink) override {
    std::vector<std::pair<Event, std::shared_ptr<const Process>>> taken;
    read_rings([&](Event event) {
      const auto* sample = event.as<CpuSample>();
      const ThreadLabel& thread =
          sample != nullptr ? sample->thread : event.as<StateChange>()->thread;
      auto suspect = other_program_in(thread.process.pid);
      taken.emplace_back(std::move(event), std::move(suspect));
    });
    std::map<std::shared_ptr<const Process>, bool> verdicts{{nullptr, true}};
    for (auto& [event, suspect] : taken) {
      const auto [verdict, is_new] = verdicts.try_emplace(suspect);
      if (is_new) verdict->second = tree_.admits_newcomer(suspect->pid(), suspect.get());
      if (verdict->second) sink(std::move(event));
    }
  }

 private:
  struct CpuRing {
    UniqueFd event;
    std::unique_ptr<perf::Ring> buffer;
  };
  struct Seen {
    std::string name;
    AddressSpace space;
    bool runs_other_program = false;  // it is no mere fork of the target
  };
  struct Thread {
    pid_t pid;
    std::string name;
    pid_t sampled_through = 0;   // the thread whose events count for this one
    std::uint64_t last_cut = 0;  // where a copy of its stack last ended too soon
    bool has_anchor = false;
    UniqueFd anchor;  // unless it is among the events
  };

  // Merges the rings by time, since a library may be mapped on one CPU and run on another.
  void read_rings(const Sink& sink) {
    const auto until = Clock::now();
    while (true) {
      perf::Ring* oldest = nullptr;
      for (const auto& [cpu, ring] : rings_) {
        const perf::Record* record = ring.buffer->front();
        if (record != nullptr &&
            record->time <= (oldest != nullptr ? oldest->front()->time : until)) {
          oldest = ring.buffer.get();
        }
      }
      if (oldest == nullptr) return;
      const perf::Record& record = *oldest->front();
      if (const auto* sample = std::get_if<perf::Sample>(&record.body)) {
        if (record.time >= processes_read_at_) {
          take(*sample, record.time, sink);
        } else if (record.time >= started_at_) {
          report_lost(1, sink);
        }
      } else if (const auto* lost = std::get_if<perf::Lost>(&record.body)) {
        report_lost(lost->count, sink);
      } else {
        if (options_.with_switches) report_switch(record, sink);
        if (record.time >= started_over_at_) {
          std::visit([&](const auto& change) { apply(change, record.time); }, record.body);
        }
      }
      oldest->pop();
      if (oldest->is_at_gap() && started_over_at_ < until) start_over();
    }
  }

  // Null if that process runs the target's own program.
  [[nodiscard]] std::shared_ptr<const Process> other_program_in(pid_t pid) const {
    const auto seen = processes_.find(pid);
    if (seen == processes_.end() || !seen->second.runs_other_program) return nullptr;
    const auto process = seen->second.space.origin().process();
    return process && process->pid() == pid ? process : Process::gone(pid);
  }

  void read_processes() {
    const auto root = tree_.root().process();
    const std::uint64_t own_image = root ? root->image_mark() : 0;
    for (const auto& [member, process] : tree_.live_members()) {
      processes_.insert_or_assign(member->pid(), Seen{member->label().name, member->address_space(),
                                                      process->image_mark() != own_image});
    }
    processes_read_at_ = Clock::now();
  }

  // After records were dropped, a known library may have been replaced by another.
  void start_over() {
    started_over_at_ = Clock::now();
    tree_.refresh();
    std::map<pid_t, Thread> threads;
    for (const auto& live : tree_.live_members()) {
      for (const pid_t tid : live.process->threads()) {
        threads.insert(threads_.extract(tid));
        threads[tid].pid = live.process->pid();
        threads[tid].name = live.process->thread_stat(tid).value_or(TaskStat{}).name;
      }
    }
    threads_ = std::move(threads);
    processes_.clear();
    read_processes();
  }

  // A ring is shared, so these may have been any process's.
  void report_lost(std::uint64_t count, const Sink& sink) const {
    sink({CpuSample{{}, {.root = StackRoot::kLost}, options_.period * count}});
  }

  bool attach_new_threads() {
    bool found = false;
    tree_.refresh();
    for (const auto& live : tree_.live_members()) {
      const Process& process = *live.process;
      for (const pid_t tid : process.threads()) {
        if (threads_.contains(tid)) continue;
        found = true;
        const auto stat = process.thread_stat(tid);
        threads_[tid] = {process.pid(), stat ? stat->name : "", tid};
        if (UniqueFd anchor = tid == process.pid() ? perf::open_anchor(tid) : UniqueFd{}) {
          threads_[tid].has_anchor = true;
          events_.push_back(std::move(anchor));
        }

        const int error = attach(tid);
        if (error == 0 || error == ESRCH) continue;
        Obstacle refusal = perf::explain_refusal(error, options_.with_kernel);
        if (process.pid() == tree_.root().pid() || error == EMFILE) throw Unavailable{refusal};
        refusal = in_process(process.pid(), refusal);
        if (blind_spots_.empty() || blind_spots_.back() != refusal) blind_spots_.push_back(refusal);
      }
    }
    return found;
  }

  // Returns an errno value, or 0.
  int attach(pid_t tid) {
    const auto cpu_count = static_cast<int>(sysconf(_SC_NPROCESSORS_CONF));
    for (int cpu = 0; cpu < cpu_count; ++cpu) {
      UniqueFd event = perf::open_event(options_, tid, cpu);
      if (!event && errno == ENODEV) continue;  // an offline CPU
      if (!event) return errno;
      if (is_past_share_of_limit(event, share::kPerfEvents) && !shelf_.take(events_)) return EMFILE;
      std::unique_ptr<perf::Ring> buffer;
      if (const auto ring = rings_.find(cpu); ring == rings_.end()) {
        buffer = std::make_unique<perf::Ring>(event, ring_bytes(cpu_count));
      } else if (ioctl(event.get(), PERF_EVENT_IOC_SET_OUTPUT, ring->second.event.get()) != 0) {
        return errno;
      }
      std::uint64_t id = 0;
      ioctl(event.get(), PERF_EVENT_IOC_ID, &id);
      thread_of_event_[id] = tid;
      if (!options_.starts_at_exec) ioctl(event.get(), PERF_EVENT_IOC_ENABLE, 0);
      if (buffer) {
        rings_[cpu] = {std::move(event), std::move(buffer)};
      } else {
        events_.push_back(std::move(event));
      }
    }
    return 0;
  }

  void take(const perf::Sample& sample, Clock::time_point time, const Sink& sink) {
    const auto process = processes_.find(sample.pid);
    if (process == processes_.end()) return;
    // A thread born while events were being opened may have inherited some and got its own too.
    Thread& thread = threads_[sample.tid];
    const pid_t through = thread_of_event_[sample.event_id];
    if (thread.sampled_through == 0) thread.sampled_through = through;
    if (thread.sampled_through != through) return;

    Stack stack;
    if (sample.registers) {
      stack = walker_.walk(process->second.space, *sample.registers, sample.stack);
    }
    const bool is_cut = stack.root == StackRoot::kTruncated && sample.stack.start != 0 &&
                        sample.stack.end - sample.stack.start < options_.stack_bytes;
    if (is_cut && std::exchange(thread.last_cut, sample.stack.end) != sample.stack.end) {
      perf::bridge_untouched_stack(sample.tid, sample.stack.start);
    }
    std::vector<Frame> kernel;
    kernel.reserve(sample.kernel_frames.size());
    for (const std::uint64_t address : sample.kernel_frames) {
      kernel.push_back({&kernel_, kernel.empty() ? address : address - 1});
    }
    stack.frames.insert(stack.frames.begin(), kernel.begin(), kernel.end());
    const ThreadLabel label{{sample.pid, process->second.name}, sample.tid, thread.name};
    const std::uint8_t hash = sample.registers ? sample.registers->hash() : 0;
    sink({CpuSample{label, std::move(stack), options_.period, {}, hash}, time});
  }

  void report_switch(const perf::Record& record, const Sink& sink) {
    const auto report = [&](pid_t pid, pid_t tid, RunState state) {
      const auto process = processes_.find(pid);
      const auto thread = threads_.find(tid);
      if (process == processes_.end() || thread == threads_.end()) return;
      const ThreadLabel label{{pid, process->second.name}, tid, thread->second.name};
      sink({StateChange{label, state}, record.time});
    };
    if (const auto* exited = std::get_if<perf::Exited>(&record.body)) {
      report(exited->pid, exited->tid, RunState::kEnded);
    }
    if (const auto* switched = std::get_if<perf::Switched>(&record.body)) {
      const RunState out = switched->is_preempted ? RunState::kRunnable : RunState::kWaiting;
      report(switched->pid, switched->tid, switched->is_out ? out : RunState::kRunning);
    }
  }

  void apply(const perf::Mapped& mapped, Clock::time_point time) {
    const auto process = processes_.find(mapped.pid);
    if (process == processes_.end()) return;
    process->second.space.add(mapped.mapping,
                              std::chrono::system_clock::now() - (Clock::now() - time));
  }

  void apply(const perf::Renamed& renamed, Clock::time_point /*time*/) {
    threads_[renamed.tid].name = renamed.name;
    const auto process = processes_.find(renamed.pid);
    if (process == processes_.end() || renamed.tid != renamed.pid) return;
    Seen& seen = process->second;
    seen.name = renamed.name;
    if (!renamed.by_exec) return;
    seen.runs_other_program = true;
    const FileOrigin& old = seen.space.origin();
    if (!tree_.admits_newcomer(renamed.pid, old.process().get())) {
      processes_.erase(process);
      return;
    }
    const bool is_alive = old.view && !old.view->has_ended();
    seen.space = AddressSpace{tree_.catalog(), is_alive ? FileOrigin::of(old.process()) : old};
  }

  void apply(const perf::Forked& forked, Clock::time_point /*time*/) {
    Thread& child = threads_[forked.tid];
    child.pid = forked.pid;
    Thread& creator = threads_[forked.parent_tid];
    child.name = creator.name;
    if (!creator.has_anchor) {
      creator.anchor = perf::open_anchor(forked.parent_tid);
      if (is_past_share_of_limit(creator.anchor, share::kRemains)) creator.anchor = {};
      creator.has_anchor = static_cast<bool>(creator.anchor);
    }
    const auto parent = processes_.find(forked.parent_pid);
    if (forked.pid == forked.parent_pid || parent == processes_.end() || !tree_.has_children()) {
      return;
    }
    const AddressSpace& space = parent->second.space;
    auto process = Process::open(forked.pid);
    if (!tree_.admits_newcomer(forked.pid, process.get(), space.origin().process().get())) return;
    processes_.insert_or_assign(forked.pid, Seen{child.name, space.forked(std::move(process)),
                                                 parent->second.runs_other_program});
  }

  void apply(const perf::Exited& exited, Clock::time_point /*time*/) {
    threads_.erase(exited.tid);
    const auto is_sibling = [&](const auto& entry) { return entry.second.pid == exited.pid; };
    if (std::ranges::none_of(threads_, is_sibling)) processes_.erase(exited.pid);
  }

  void apply(const auto& /*other*/, Clock::time_point /*time*/) {}

  ProcessTree& tree_;
  const Module& kernel_ = tree_.catalog().kernel();
  perf::EventOptions options_;
  std::vector<UniqueFd> events_;
  DescriptorShelf shelf_;
  std::map<int, CpuRing> rings_;
  std::map<std::uint64_t, pid_t> thread_of_event_;
  std::map<pid_t, Thread> threads_;
  std::map<pid_t, Seen> processes_;
  Clock::time_point started_at_;
  Clock::time_point started_over_at_;    // earlier changes are known already, or were dropped
  Clock::time_point processes_read_at_;  // earlier samples may be of code that is not known
  StackWalker walker_;
  std::vector<Obstacle> blind_spots_;
};

}  // namespace

std::unique_ptr<Source> start_perf_sampler(const Sampling& sampling, bool with_kernel) {
  return std::make_unique<PerfSampler>(sampling.tree, sampling.settings, with_kernel);
}

}  // namespace profpack
