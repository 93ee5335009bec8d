#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <memory>
#include <span>
#include <stop_token>
#include <string_view>

#include "collectors/base/clock.h"
#include "collectors/feed/cpu_source.h"
#include "collectors/feed/session.h"
#include "collectors/feed/sleep_sampler.h"
#include "collectors/linux/thread_stop.h"
#include "collectors/model/raw_profile.h"
#include "collectors/threads/thread_dump.h"

namespace profpack {

inline constexpr Duration kUntilExit = Duration::max();

// What a collector works with. It owns all of it, since a stuck collector is left behind.
struct Collection {
  std::shared_ptr<Session> session;
  std::shared_ptr<ThreadStopper> stopper;
  std::stop_token stop;
  Duration cpu_window{};
  Duration trace_window{};
  CpuSettings cpu;
  bool may_signal_threads = false;
  std::set<pid_t> just_died;  // descendants whose heap is wanted as it stood
  std::map<pid_t, Obstacle> not_injected;

  // Set where the target is a command that is held just before its exec, to be profiled for life.
  std::function<void()> release_command;

  // What more than one collector needs.
  struct Shared {
    std::shared_future<WaitEstimates> waits;  // invalid if there was no window
    std::atomic<bool> is_released;
    std::atomic<std::shared_ptr<const std::vector<DumpedThread>>> threads;
  };
  std::shared_ptr<Shared> shared = std::make_shared<Shared>();

  [[nodiscard]] ProcessTree& tree() const { return session->tree(); }

  // Dumped when they are first asked for.
  [[nodiscard]] std::shared_ptr<const std::vector<DumpedThread>> threads() const;
};

// Throws Unavailable if this target cannot give the profile.
struct Collector {
  std::string_view name;
  RawProfile (*collect)(const Collection&);
  // If set, the profile is in a bundle only where this holds, or where it is asked for by name.
  bool (*applies)(const Collection&) = nullptr;
};

// In the order in which they run and are packed.
std::span<const Collector> all_collectors();

// Takes `thread` for `goroutine`. Null for an unknown name.
const Collector* find_collector(std::string_view name);

RawProfile collect_cpu(const Collection& collection);
RawProfile collect_goroutine(const Collection& collection);
RawProfile collect_block(const Collection& collection);
RawProfile collect_mutex(const Collection& collection);
RawProfile collect_heap(const Collection& collection);
RawProfile collect_allocs(const Collection& collection);
RawProfile collect_threadcreate(const Collection& collection);
RawProfile collect_trace(const Collection& collection);
RawProfile collect_tcmalloc(const Collection& collection);
RawProfile collect_growth(const Collection& collection);

bool has_gperftools_engine(const Collection& collection);

// Why a window was shorter than was asked for.
Obstacle early_end(Duration length, bool has_target_ended);

}  // namespace profpack
