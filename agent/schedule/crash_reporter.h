#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include "agent/schedule/bundle_writer.h"
#include "agent/schedule/exit_monitor.h"
#include "collectors/threads/crash_watch.h"

namespace profpack {

// Writes the bundles of a watched target's crashes. The first crash in a place is written at once.
// Those that follow it there are counted, and share one bundle when the cooldown or the watch ends.
class CrashReporter {
 public:
  CrashReporter(Request request, Duration cooldown, BundleWriter& writer);
  CrashReporter(const CrashReporter&) = delete;
  CrashReporter& operator=(const CrashReporter&) = delete;
  ~CrashReporter();

  // Watches one life of the target, and reports its descendants' crashes.
  void watch(const std::shared_ptr<Session>& session);
  // Call it before ended processes are forgotten.
  void sweep() { watch_->sweep(); }
  // Ends that watch, and gives the root's own crash.
  std::optional<Crash> finish_watch();

  struct Report {
    std::shared_ptr<Session> session;
    Crash crash;
    std::set<pid_t> just_died;
    std::optional<manifest::Death> death;  // if it was the root
  };
  // Thread-safe.
  void add(Report report);

 private:
  struct Place {
    Clock::time_point cool_at;
    std::optional<Report> unwritten;
  };

  void write_when_due(const std::stop_token& stop);
  void write(Report report);

  const Request request_;
  const Duration cooldown_;
  BundleWriter& writer_;

  std::mutex mutex_;
  std::condition_variable_any has_changed_;
  std::map<std::pair<std::string, bool>, Place> places_;  // by signature, and whether in the root
  std::size_t unwritten_ = 0;
  bool has_news_ = false;
  std::optional<Crash> root_crash_;
  std::jthread thread_;  // started by the first crash
  std::unique_ptr<CrashWatch> watch_;
};

}  // namespace profpack
