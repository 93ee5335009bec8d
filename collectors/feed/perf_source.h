#pragma once

#include <memory>
#include <optional>

#include "collectors/feed/feed.h"
#include "collectors/feed/perf_rings.h"
#include "collectors/feed/switch_rate.h"
#include "collectors/feed/task_table.h"
#include "collectors/stacks/stack_walker.h"

namespace profpack {

// Samples a tree with perf events, and unwinds each sample.
//
// It begins with events on the threads, which count each one exactly and touch no other process.
// Those cost a thread at each context switch, and miss one that lives for less than a period. When
// either begins to matter, it moves to one event for each CPU, if it may.
class PerfSource : public Source {
 public:
  void poll(const Sink& sink) override;

 protected:
  PerfSource(ProcessTree& tree, const perf::EventOptions& options, bool may_use_cpus);

  virtual Event event_for(ThreadLabel thread, Stack stack, const perf::Sample& sample) = 0;
  // A ring is shared, so these may have been any process's.
  [[nodiscard]] virtual Event event_for_lost(std::uint64_t samples) const = 0;
  // For a record that is no sample.
  [[nodiscard]] virtual std::optional<Event> event_for_change(
      const perf::Record& /*record*/) const {
    return std::nullopt;
  }

  [[nodiscard]] bool follows(pid_t pid) const { return tasks_.process(pid) != nullptr; }
  [[nodiscard]] PerfRings& rings() { return *rings_; }
  [[nodiscard]] const perf::EventOptions& options() const { return options_; }
  [[nodiscard]] bool is_on_cpus() const { return rings_->filter() != nullptr; }
  [[nodiscard]] std::size_t samples_per_ring() const {
    return rings_->least_capacity() / options_.stack_bytes;
  }
  // Early polls are quick, so that a move to the CPUs comes soon.
  [[nodiscard]] Duration longest_rest() const;
  [[nodiscard]] const std::vector<Obstacle>& blind_spots() const { return blind_spots_; }

 private:
  // An event, and its process if that must still pass the tree's filter.
  using Taken = std::vector<std::pair<Event, std::shared_ptr<const Process>>>;

  void attach_threads();
  bool attach_new_threads();
  void move_to_cpus(Taken& taken);
  void start_over();

  void read_rings(Clock::time_point until, Taken& taken);
  void take(const perf::Sample& sample, Clock::time_point time, Taken& taken);
  void take_switch(const perf::Record& record, Taken& taken);
  void note_fork(const perf::Forked& forked);
  Stack unwind(const perf::Sample& sample, const AddressSpace& space,
               TaskTable::KnownThread& thread);

  ProcessTree& tree_;
  const Module& kernel_ = tree_.catalog().kernel();
  perf::EventOptions options_;
  std::unique_ptr<PerfRings> rings_;
  TaskTable tasks_{tree_};
  StackWalker walker_;
  std::optional<SwitchRate> switches_;  // while a move to the CPUs is possible
  Clock::time_point started_at_;
  Clock::time_point moved_at_;         // earlier records came through the events on threads
  Clock::time_point started_over_at_;  // earlier changes are known already, or were dropped
  Clock::time_point tasks_read_at_;    // earlier samples may be of code that is not known
  Clock::time_point unknown_sought_at_;
  std::vector<Obstacle> blind_spots_;
};

}  // namespace profpack
