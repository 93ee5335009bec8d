#include "collectors/feed/perf_source.h"

#include <algorithm>
#include <list>
#include <thread>

namespace profpack {
namespace {

constexpr int kAttachRounds = 3;
constexpr int kMostThreadEvents = 4096;  // if there is a choice
// What sampling one CPU costs its other processes, in a target's switches a second.
constexpr int kSwitchesPerCpu = 500;
constexpr std::size_t kMostRunningBridged = 32;
constexpr Duration kBridgePatience = 30ms;
constexpr Duration kUnknownSearchPause = 250ms;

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

bool has_too_many_threads(const ProcessTree& tree) {
  int threads = 0;
  for (const auto& live : tree.live_members()) threads += live.process->thread_count();
  return threads > kMostThreadEvents / cpu_count();
}

}  // namespace

PerfSource::PerfSource(ProcessTree& tree, const perf::EventOptions& options, bool may_use_cpus)
    : tree_(tree), options_(options) {
  tree_.refresh();
  if (!options_.samples_faults) bridge_stacks(tree_);
  if (may_use_cpus && has_too_many_threads(tree_)) rings_ = PerfRings::of_cpus(options_);
  if (rings_) {
    start_over();
  } else {
    attach_threads();
    if (may_use_cpus) switches_.emplace(tree_, kSwitchesPerCpu * cpu_count());
  }
  started_at_ = tasks_read_at_;
}

void PerfSource::attach_threads() {
  rings_ = std::make_unique<PerfRings>(options_);
  // A thread that is born during one round, from one not yet attached, is found by the next.
  for (int round = 0; round < kAttachRounds && attach_new_threads(); ++round) {
  }
  if (rings_->is_empty() && !blind_spots_.empty()) throw Unavailable{blind_spots_.front()};
  rings_->make_room();
  tasks_.read_all();
  tasks_read_at_ = Clock::now();
}

bool PerfSource::attach_new_threads() {
  bool found = false;
  tree_.refresh();
  for (const auto& live : tree_.live_members()) {
    const pid_t pid = live.process->pid();
    for (const pid_t tid : live.process->threads()) {
      if (tasks_.thread(tid) != nullptr) continue;
      found = true;
      TaskTable::KnownThread& thread = tasks_.add_thread(pid, tid);
      thread.sampled_through = tid;
      if (UniqueFd anchor = tid == pid ? perf::open_anchor(tid) : UniqueFd{}) {
        thread.has_anchor = true;
        rings_->hold(std::move(anchor));
      }

      const int error = rings_->attach(tid);
      if (error == 0 || error == ESRCH) continue;
      Obstacle refusal = perf::explain_refusal(error, options_.with_kernel);
      if (pid == tree_.root().pid() || error == EMFILE) throw Unavailable{refusal};
      refusal = in_process(pid, refusal);
      if (blind_spots_.empty() || blind_spots_.back() != refusal) blind_spots_.push_back(refusal);
    }
  }
  return found;
}

Duration PerfSource::longest_rest() const {
  return switches_ ? std::max<Duration>(2ms, Clock::now() - started_at_) / 2 : Duration::max();
}

// perf does not report a change of user. So events of a process that runs another program than
// the target count only if that process still passes the tree's filter afterwards.
void PerfSource::poll(const Sink& sink) {
  Taken taken;
  read_rings(Clock::now(), taken);
  if (switches_ && (tasks_.sees_short_lives() || switches_->is_high())) move_to_cpus(taken);
  if (is_on_cpus() && Clock::now() - unknown_sought_at_ > kUnknownSearchPause) {
    unknown_sought_at_ = Clock::now();
    for (const pid_t pid : tasks_.read_unknown()) rings_->filter()->include(pid);
  }
  std::map<std::shared_ptr<const Process>, bool> verdicts{{nullptr, true}};
  for (auto& [event, suspect] : taken) {
    const auto [verdict, is_new] = verdicts.try_emplace(suspect);
    if (is_new) verdict->second = tree_.admits_newcomer(suspect->pid(), suspect.get());
    if (verdict->second) sink(std::move(event));
  }
}

// Both sets of events run for a moment, and each record is taken from only one of them.
void PerfSource::move_to_cpus(Taken& taken) {
  switches_.reset();
  auto on_cpus = PerfRings::of_cpus(options_);
  if (!on_cpus) return;
  const auto now = Clock::now();
  read_rings(now, taken);
  moved_at_ = now;
  tasks_.drop_anchors();
  rings_ = std::move(on_cpus);
}

// After records were dropped, a known library may have been replaced by another.
void PerfSource::start_over() {
  started_over_at_ = Clock::now();
  if (is_on_cpus()) rings_->filter()->include_all();
  tree_.refresh();
  tasks_.read_all();
  tasks_read_at_ = Clock::now();
}

void PerfSource::read_rings(Clock::time_point until, Taken& taken) {
  while (perf::Ring* ring = rings_->oldest(until)) {
    const perf::Record& record = *ring->front();
    if (const auto* lost = std::get_if<perf::Lost>(&record.body)) {
      taken.emplace_back(event_for_lost(lost->count), nullptr);
    } else if (const auto* sample = std::get_if<perf::Sample>(&record.body)) {
      if (record.time > moved_at_) take(*sample, record.time, taken);
    } else {
      if (options_.with_switches) take_switch(record, taken);
      if (record.time >= started_over_at_ && record.time > moved_at_) {
        tasks_.apply(record);
        if (const auto* forked = std::get_if<perf::Forked>(&record.body)) note_fork(*forked);
        if (auto event = event_for_change(record)) taken.emplace_back(std::move(*event), nullptr);
      }
    }
    ring->pop();
    if (ring->is_at_gap() && started_over_at_ < until) start_over();
  }
}

void PerfSource::note_fork(const perf::Forked& forked) {
  if (is_on_cpus()) return rings_->filter()->include(forked.tid);  // its pid may be a used one
  TaskTable::KnownThread* creator = tasks_.thread(forked.parent_tid);
  if (creator == nullptr || creator->has_anchor) return;
  creator->anchor = perf::open_anchor(forked.parent_tid);
  if (is_past_share_of_limit(creator->anchor, share::kRemains)) creator->anchor = {};
  creator->has_anchor = static_cast<bool>(creator->anchor);
}

void PerfSource::take(const perf::Sample& sample, Clock::time_point time, Taken& taken) {
  const TaskTable::KnownProcess* process = tasks_.process(sample.pid);
  if (time < tasks_read_at_) {
    if (time >= started_at_ && (process != nullptr || !is_on_cpus())) {
      taken.emplace_back(event_for_lost(1), nullptr);
    }
    return;
  }
  ThreadLabel label;
  Stack stack;
  if (const auto* exiting = tasks_.exiting(sample.tid)) {
    if (sample.kernel_frames.empty() || exiting->label.process.pid != sample.pid) return;
    label = exiting->label;
  } else if (process != nullptr) {
    // A thread born while events were being opened may have inherited some and got its own too.
    TaskTable::KnownThread& thread = tasks_.add_thread(sample.pid, sample.tid);
    const pid_t through = rings_->thread_of(sample.event_id);
    if (thread.sampled_through == 0) thread.sampled_through = through;
    if (thread.sampled_through != through && !is_on_cpus()) return;
    label = {{sample.pid, process->name}, sample.tid, thread.name};
    stack = unwind(sample, process->space, thread);
  } else {
    if (is_on_cpus()) rings_->filter()->exclude(sample.pid);
    return;
  }

  // During an exec or an exit, a thread has no code of its own.
  if (stack.frames.empty() && sample.is_in_kernel) stack.root = StackRoot::kKernel;
  std::vector<Frame> kernel;
  kernel.reserve(sample.kernel_frames.size());
  for (const std::uint64_t address : sample.kernel_frames) {
    kernel.push_back({&kernel_, kernel.empty() ? address : address - 1});
  }
  stack.frames.insert(stack.frames.begin(), kernel.begin(), kernel.end());
  auto suspect = tasks_.other_program_in(label);
  taken.emplace_back(event_for(std::move(label), std::move(stack), sample), std::move(suspect));
  taken.back().first.time = time;
}

Stack PerfSource::unwind(const perf::Sample& sample, const AddressSpace& space,
                         TaskTable::KnownThread& thread) {
  if (!sample.registers) return {};
  Stack stack = walker_.walk(space, *sample.registers, sample.stack);
  const bool is_cut = stack.root == StackRoot::kTruncated && sample.stack.start != 0 &&
                      sample.stack.end - sample.stack.start < options_.stack_bytes;
  if (is_cut && std::exchange(thread.last_cut, sample.stack.end) != sample.stack.end) {
    perf::bridge_untouched_stack(sample.tid, sample.stack.start);
  }
  return stack;
}

void PerfSource::take_switch(const perf::Record& record, Taken& taken) {
  const auto report = [&](pid_t pid, pid_t tid, RunState state) {
    const TaskTable::KnownProcess* process = tasks_.process(pid);
    const TaskTable::KnownThread* thread = tasks_.thread(tid);
    if (process == nullptr || thread == nullptr) return;
    const ThreadLabel label{{pid, process->name}, tid, thread->name};
    taken.emplace_back(Event{StateChange{label, state}, record.time},
                       tasks_.other_program_in(label));
  };
  if (const auto* exited = std::get_if<perf::Exited>(&record.body)) {
    report(exited->pid, exited->tid, RunState::kEnded);
  }
  if (const auto* switched = std::get_if<perf::Switched>(&record.body)) {
    const RunState out = switched->is_preempted ? RunState::kRunnable : RunState::kWaiting;
    report(switched->pid, switched->tid, switched->is_out ? out : RunState::kRunning);
  }
}

}  // namespace profpack
