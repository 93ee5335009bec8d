// The trace: when each thread ran and waited, with CPU samples, counters and the probe's lock
// waits.
#include <fmt/format.h>

#include "collectors/profiles/collector.h"

namespace profpack {
namespace {

constexpr std::uint64_t kMaxEvents = 1'000'000;
// Other subscribers cause extra polls, and the kernel counts CPU time only to 10 ms.
constexpr Duration kShortestStep = 90ms;

class TraceCollector final : public Collector {
 public:
  explicit TraceCollector(const Context& given) : Collector(given) {
    if (context.tree().root().has_ended()) {
      throw Unavailable{"the process has exited", "use profpack capture while it runs"};
    }
    CpuSettings settings = context.request.cpu;
    settings.starts_at_exec = false;
    settings.with_switches = true;
    try {
      const Coverage coverage =
          events_.start(cpu_samples(context.session, context.stopper, settings));
      profile_.source = coverage.source;
      sees_switches_ = coverage.sees_switches;
    } catch (const Unavailable& error) {
      profile_.gaps.push_back(
          {"no CPU samples: " + error.obstacle().reason, error.obstacle().remedy});
    }
    events_.start(tree_usage(context.session));
    events_.start(lock_waits(context.session));
    // Switches tell only of changes, so even then each thread needs a first state.
    events_.start(thread_states(context.session), sees_switches_);
  }

  [[nodiscard]] Duration window() const override { return context.request.trace_window; }

  RawProfile finish(Snapshot& /*after*/) override {
    events_.drain();
    profile_.shape.duration = context.window->length();
    if (!sees_switches_) {
      profile_.gaps.push_back(
          {"without perf events, running and waiting are only polled", "allow perf events"});
    }
    if (profile_.lost > 0) {
      profile_.gaps.push_back(
          {fmt::format("{} events were dropped", profile_.lost), "take a shorter trace"});
    }
    if (const auto& early_end = context.window->early_end) profile_.gaps.push_back(*early_end);
    profile_.trace = std::move(trace_);
    return std::move(profile_);
  }

 private:
  void fold(const Event& event) {
    trace_->end = std::max(trace_->end, event.time);
    std::visit([&](const auto& what) { add(what, event.time); }, event.what);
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

  void add(const StateChange& change, Clock::time_point time) {
    auto& changes = thread_of(change.thread).changes;
    if (!changes.empty()) {
      if (changes.back().state == change.state || (change.is_polled && sees_switches_)) return;
      time = std::max(time, changes.back().time);
    }
    // Once events are dropped nothing is known, so each track ends there.
    const RunState state = has_room() ? change.state : RunState::kEnded;
    if (changes.empty() || changes.back().state != state) changes.push_back({time, state});
  }

  void add(const CpuSample& sample, Clock::time_point time) {
    if (sample.stack.root == StackRoot::kLost) {
      profile_.lost += sample.cpu / context.request.cpu.period();
    } else if (sample.stack.root != StackRoot::kNoStack && has_room()) {
      const Stack& stack = *trace_->stacks.insert(sample.stack).first;
      thread_of(sample.thread).samples.push_back({time, &stack});
    }
  }

  void add(const TreeUsage& usage, Clock::time_point time) {
    for (const TreeUsage::Process& now : usage.processes) {
      ProcessTrace& process = trace_->processes[now.label.pid];
      const bool is_due =
          process.readings.empty() || time - process.readings.back().time >= kShortestStep;
      if (!is_due || !has_room()) continue;
      process.name = now.label.name;
      const Duration used = now.cpu - std::exchange(cpu_used_[now.label.pid], now.cpu);
      double busy_cores = 0;
      if (!process.readings.empty()) {
        // A reading tells of the time up to it, but a counter holds from its time on.
        busy_cores = std::chrono::duration<double>{used} / (time - process.readings.back().time);
        process.readings.back().busy_cores = busy_cores;
      }
      process.readings.push_back({time, now.resident_bytes, now.threads, busy_cores});
    }
  }

  void add(const LockWait& wait, Clock::time_point /*time*/) {
    if (!has_room()) return;
    auto& threads = trace_->processes[wait.pid].threads;
    if (wait.releaser != 0) threads.try_emplace(wait.releaser);
    threads[wait.tid].lock_waits.push_back(wait);
  }

  void add(const LostEvents& lost, Clock::time_point /*time*/) { profile_.lost += lost.count; }
  void add(const auto& /*other*/, Clock::time_point /*time*/) {}

  std::atomic<bool> sees_switches_ = false;
  std::shared_ptr<RawTrace> trace_ = std::make_shared<RawTrace>();
  RawProfile profile_{.source = "proc", .covers = "window"};
  std::map<pid_t, Duration> cpu_used_;
  Subscription events_ = context.subscribe([this](const Event& event) { fold(event); });
};

}  // namespace

std::unique_ptr<Collector> begin_trace(const Context& context) {
  return std::make_unique<TraceCollector>(context);
}

}  // namespace profpack
