#pragma once

#include <functional>
#include <memory>
#include <span>
#include <stop_token>
#include <string_view>

#include "clock.h"
#include "cpu_source.h"
#include "raw_profile.h"
#include "session.h"
#include "thread_stop.h"

namespace profpack {

inline constexpr Duration kUntilExit = Duration::max();

// What a collector works with. It owns all of it, since a stuck collector is left behind.
struct Collection {
  std::shared_ptr<Session> session;
  std::shared_ptr<ThreadStopper> stopper;
  std::stop_token stop;
  Duration cpu_window{};
  CpuSettings cpu;

  // Set where the target is a command that is held just before its exec, to be profiled for life.
  std::function<void()> release_command;

  [[nodiscard]] ProcessTree& tree() const { return session->tree(); }
};

// Throws Unavailable if this target cannot give the profile.
struct Collector {
  std::string_view name;
  RawProfile (*collect)(const Collection&);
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

}  // namespace profpack
