// The trace: when each thread ran and waited, with CPU samples, counters and the probe's lock
// waits.
#include <fmt/format.h>

#include "collectors/link/probe_ring.h"
#include "collectors/profiles/collector.h"
#include "collectors/threads/thread_census.h"

namespace profpack {
namespace {

using State = ProcessTrace::State;

constexpr std::uint64_t kMaxEvents = 1'000'000;
constexpr Duration kReadingInterval = 100ms;
constexpr Duration kPollInterval = 10ms;
constexpr Duration kLease = 1s;

class Recorder {
 public:
  explicit Recorder(const Collection& collection)
      : collection_(collection), tree_(collection.tree()), census_(tree_) {}

  RawProfile run() {
    // The command is released by the cpu collector, or else by the pipeline.
    while (collection_.release_command && !collection_.shared->is_released &&
           sleep_for(collection_.stop, 1ms)) {
    }
    start_sampler();
    const auto start = Clock::now();
    auto next_reading = start;
    poll_states(true);
    for (bool is_open = true;;) {
      const auto now = Clock::now();
      is_open = is_open && now - start < collection_.trace_window && !tree_.root().has_ended();
      if (now >= next_reading || !is_open) {
        tree_.refresh();
        for (const auto& live : tree_.live_members()) read_process(live);
        next_reading = now + std::max(kReadingInterval, 50 * (Clock::now() - now));
      }
      if (sampler_) sampler_->drain([&](CpuSample sample) { add(std::move(sample)); });
      for (auto& [identity, probe] : probes_) drain_lock_waits(probe);
      if (!sees_switches()) poll_states(false);
      if (!is_open) break;
      is_open = sleep_for(collection_.stop,
                          std::clamp<Duration>(sampler_ ? sampler_->patience() : kPollInterval, 1ms,
                                               kPollInterval));
    }
    trace_->end = Clock::now();
    return finish(trace_->end - start);
  }

 private:
  struct Probe {
    pid_t pid;
    ThreadIds ids;
    ProbeRing<region::LockWait> waits;
  };

  void start_sampler() {
    if (tree_.root().has_ended()) {
      throw Unavailable{"the process has exited", "use profpack capture while it runs"};
    }
    CpuSettings settings = collection_.cpu;
    settings.starts_at_exec = false;
    settings.with_switches = true;
    try {
      sampler_ = collection_.session->join_sampler(settings, collection_.stopper);
    } catch (const Unavailable& error) {
      profile_.gaps.push_back(
          {"no CPU samples: " + error.obstacle().reason, error.obstacle().remedy});
    }
  }

  [[nodiscard]] bool sees_switches() const {
    return sampler_ && sampler_->source().starts_with("perf");
  }

  bool has_room() {
    if (trace_->events < kMaxEvents) return ++trace_->events != 0;
    ++profile_.lost;
    return false;
  }

  ProcessTrace::Thread& thread_of(const ThreadLabel& label) {
    ProcessTrace& process = trace_->processes[label.process.pid];
    process.name = label.process.name;
    ProcessTrace::Thread& thread = process.threads[label.tid];
    if (!label.name.empty()) thread.name = label.name;
    return thread;
  }

  // Once events are dropped nothing is known, so each track ends there.
  void change(const ThreadLabel& label, Clock::time_point time, State state) {
    auto& changes = thread_of(label).changes;
    if (!has_room()) state = State::kEnded;
    if (changes.empty()) {
      changes.push_back({time, state});
    } else if (changes.back().state != state) {
      changes.push_back({std::max(time, changes.back().time), state});
    }
  }

  void add(CpuSample sample) {
    using Event = CpuSample::Event;
    if (sample.stack.root == StackRoot::kLost) {
      profile_.lost += sample.cpu / collection_.cpu.period();
    } else if (sample.event == Event::kSample) {
      if (sample.stack.root == StackRoot::kNoStack || !has_room()) return;
      thread_of(sample.thread)
          .samples.push_back({sample.time, &*trace_->stacks.insert(std::move(sample.stack)).first});
    } else {
      static const std::map<Event, State> states{{Event::kSwitchIn, State::kRunning},
                                                 {Event::kPreempted, State::kRunnable},
                                                 {Event::kSwitchOut, State::kWaiting},
                                                 {Event::kExit, State::kEnded}};
      change(sample.thread, sample.time, states.at(sample.event));
    }
  }

  // Gives each thread its first state and, where there are no switch records, all the later ones.
  void poll_states(bool is_first) {
    const auto now = Clock::now();
    if (now < next_poll_) return;
    std::map<pid_t, ThreadLabel> present;
    census_.take([](Member&) { return true; },
                 [&](ThreadReader& reader, ThreadCensus::Threads& threads) {
                   for (auto& [tid, thread] : threads) {
                     DumpedThread& seen = thread.seen;
                     present[tid] = seen.label;
                     if (!is_first && !thread.has_run && seen.state != "R") continue;
                     const TaskStat stat = reader.process().thread_stat(tid).value_or(TaskStat{});
                     seen.state = {stat.state};
                     seen.label.name = stat.name;
                     change(seen.label, now, stat.state == 'R' ? State::kRunning : State::kWaiting);
                   }
                 });
    for (const auto& [tid, label] : polled_) {
      if (!present.contains(tid)) change(label, now, State::kEnded);
    }
    polled_ = std::move(present);
    next_poll_ = Clock::now() + census_.rest();
  }

  void read_process(const ProcessTree::LiveMember& live) {
    const auto stat = live.process->stat();
    if (!stat || !has_room()) return;
    const auto now = Clock::now();
    const Duration used = stat->user_time + stat->system_time;
    ProcessTrace& process = trace_->processes[live.member->pid()];
    process.name = stat->name;
    const Duration before =
        std::exchange(cpu_used_.try_emplace(live.member->pid(), used).first->second, used);
    double busy_cores = 0;
    if (!process.readings.empty()) {
      // A reading tells of the time up to it, but a counter holds from its time on.
      busy_cores =
          std::chrono::duration<double>{used - before} / (now - process.readings.back().time);
      process.readings.back().busy_cores = busy_cores;
    }
    process.readings.push_back({now, stat->resident_bytes, stat->thread_count, busy_cores});

    if (!live.member->has_region()) return;
    try {
      const auto region = live.member->region();
      probes_.try_emplace(region->identity(), Probe{live.member->pid(), ThreadIds{live.process},
                                                    ProbeRing<region::LockWait>{region}});
      std::uint64_t deadline = (now + kLease).time_since_epoch().count();
      region->write(
          offsetof(region::Header, control) + offsetof(region::Control, trace_deadline_ns),
          bytes_of(deadline));
    } catch (const Unavailable&) {
      return;  // it has just called exec
    }
  }

  void drain_lock_waits(Probe& probe) {
    const auto time = [](std::uint64_t ns) { return Clock::time_point{Duration{ns & INT64_MAX}}; };
    for (const region::LockWait& wait : probe.waits.drain()) {
      if (wait.tid <= 0 || wait.end_ns < wait.start_ns) {
        ++profile_.lost;
      } else if (has_room()) {
        auto& threads = trace_->processes[probe.pid].threads;
        const pid_t releaser = wait.releaser > 0 ? probe.ids.outer(wait.releaser) : 0;
        if (releaser != 0) threads[releaser];
        threads[probe.ids.outer(wait.tid)].lock_waits.push_back(
            {time(wait.start_ns), time(wait.end_ns), wait.lock, releaser, time(wait.released_ns)});
      }
    }
    profile_.lost += probe.waits.take_lost();
  }

  RawProfile finish(Duration length) {
    profile_.source = sampler_ ? sampler_->source() : "proc";
    profile_.shape.duration = length;
    if (!sees_switches()) {
      profile_.gaps.push_back(
          {"without perf events, running and waiting are only polled", "allow perf events"});
    }
    if (profile_.lost > 0) {
      profile_.gaps.push_back(
          {fmt::format("{} events were dropped", profile_.lost), "take a shorter trace"});
    }
    const bool is_whole_life = collection_.release_command && tree_.root().has_ended();
    if (length < collection_.trace_window && !is_whole_life) {
      profile_.gaps.push_back(early_end(length, tree_.root().has_ended()));
    }
    profile_.trace = std::move(trace_);
    return std::move(profile_);
  }

  const Collection& collection_;
  ProcessTree& tree_;
  ThreadCensus census_;
  std::unique_ptr<CpuSampler> sampler_;
  std::shared_ptr<RawTrace> trace_ = std::make_shared<RawTrace>();
  RawProfile profile_{.covers = "window"};
  std::map<ino_t, Probe> probes_;
  std::map<pid_t, Duration> cpu_used_;
  std::map<pid_t, ThreadLabel> polled_;
  Clock::time_point next_poll_;
};

}  // namespace

RawProfile collect_trace(const Collection& collection) { return Recorder{collection}.run(); }

}  // namespace profpack
