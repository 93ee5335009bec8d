#pragma once

#include <map>
#include <memory>
#include <stop_token>
#include <vector>

#include "collectors/base/descriptor_shelf.h"
#include "collectors/linux/perf_event.h"
#include "collectors/linux/sample_filter.h"

namespace profpack {

// A set of perf events, and the ring on each CPU that they write to. An inherited event cannot
// share a ring between CPUs, so a thread gets one event for each CPU.
class PerfRings {
 public:
  explicit PerfRings(const perf::EventOptions& options) : options_(options) {}

  // Events for the CPUs themselves, with a filter. Null if the host does not allow them.
  static std::unique_ptr<PerfRings> of_cpus(perf::EventOptions options);

  // The size of a ring for faults, which must leave the CPU's samples their locked memory.
  static std::size_t spare_ring_bytes();

  // Returns an errno value, or 0. Throws Unavailable if a ring cannot be mapped.
  int attach(pid_t tid);
  // For as long as the events last.
  void hold(UniqueFd descriptor) { held_.push_back(std::move(descriptor)); }
  // Leaves descriptors for the rest of the capture.
  void make_room();

  [[nodiscard]] bool is_empty() const { return rings_.empty(); }
  [[nodiscard]] std::size_t least_capacity() const;
  // The thread that an event was opened for, which a sampled thread may have inherited it from.
  [[nodiscard]] pid_t thread_of(std::uint64_t event_id) { return thread_of_event_[event_id]; }
  // Null for events on threads.
  [[nodiscard]] perf::SampleFilter* filter() const { return filter_.get(); }

  // The ring with the oldest record; null if there is none up to that time. Records must be read
  // in order, since a library may be mapped on one CPU and run on another.
  perf::Ring* oldest(Clock::time_point until);

  // For the events that are at hand, and the threads that inherit them from now on.
  void set_fault_period(Duration period);

  // Returns early when a ring is half full.
  void await_records(Duration limit, const std::stop_token& wake);

 private:
  struct CpuRing {
    UniqueFd event;
    std::unique_ptr<perf::Ring> buffer;
    bool can_wake = true;  // until the event's threads have all ended
  };

  perf::EventOptions options_;
  std::unique_ptr<perf::SampleFilter> filter_;
  std::vector<UniqueFd> held_;
  DescriptorShelf shelf_;
  std::map<int, CpuRing> rings_;
  std::map<std::uint64_t, pid_t> thread_of_event_;
  UniqueFd alarm_;
};

int cpu_count();

}  // namespace profpack
