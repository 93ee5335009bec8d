#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "collectors/target/process_tree.h"
#include "collectors/threads/crash.h"

namespace profpack {

// Catches the crashes of a tree's processes that have the probe, for as long as it lives. It sleeps
// until one calls. Each is read on a thread that can be left behind. Thread-safe.
class CrashWatch {
 public:
  // Gets each crash once, after the process's end, and never two at a time.
  using Sink = std::function<void(Crash)>;

  CrashWatch(std::shared_ptr<ProcessTree> tree, bool with_data, Sink sink);
  CrashWatch(const CrashWatch&) = delete;
  CrashWatch& operator=(const CrashWatch&) = delete;
  ~CrashWatch();

  // Why no process can call, so that only `sweep` finds crashes. Empty if they can.
  [[nodiscard]] const std::string& why_deaf() const { return why_deaf_; }

  // Finds those that could not call or were not heard in time, among the members that have ended.
  void sweep();

  // Stops listening, gives the readings under way a moment, and sweeps.
  void finish();

 private:
  class Reader;

  std::shared_ptr<Reader> reader_;
  std::string why_deaf_;
};

// Makes `later` stand for `earlier` too, which was in the same place.
void count_in(Crash& later, const Crash& earlier);

// The crashes during one capture: the latest of each place, with a count. Thread-safe.
class CrashLog {
 public:
  static constexpr std::size_t kMostPlaces = 64;

  CrashLog(const std::shared_ptr<ProcessTree>& tree, bool with_data);

  // Ends the watch. The root's crash comes first.
  std::vector<Crash> finish();

  // How many crashes were in places beyond the limit.
  [[nodiscard]] std::size_t unlisted() const;

 private:
  void add(Crash crash);

  pid_t root_;
  mutable std::mutex mutex_;
  std::vector<Crash> crashes_;
  std::size_t unlisted_ = 0;
  CrashWatch watch_;
};

}  // namespace profpack
