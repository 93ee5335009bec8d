#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "agent/capture/request.h"
#include "agent/schedule/bundle_writer.h"
#include "agent/schedule/schedule.h"

namespace profpack {

// Takes one target's bundles on two threads, so that a timer's capture never delays an urgent one:
// one for the timer, and one for alarms, which are triggers and signals. Thread-safe.
class Scheduler {
 public:
  using TakeBundle = std::function<Contents(const Request&, std::stop_token)>;

  Scheduler(const Schedule& schedule, Request request, TakeBundle take, BundleWriter& writer);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  ~Scheduler() { stop(); }

  // Returns false, and drops the trigger, if another is queued. A memory trigger cuts an open
  // window short. A trigger whose `subject` ends while it is queued gives no bundle.
  bool raise_trigger(const std::string& text, bool is_about_memory,
                     std::shared_ptr<const Process> subject);
  void raise_signal(int signal);

  // Ends open windows, and takes no new bundle. Those under way are still written.
  void stop() { stop_.request_stop(); }
  void join();

 private:
  struct Alarm {
    manifest::Cause cause;
    bool is_about_memory = false;
    std::shared_ptr<const Process> subject;
    std::stop_source window;
  };

  bool raise(Alarm alarm);
  void follow_timer(Duration every, Duration jitter, const std::stop_token& stop);
  void answer(Alarm alarm, const std::stop_token& stop);
  void answer_alarms(const std::stop_token& stop);

  const Request request_;
  const int signal_;
  const TakeBundle take_;
  BundleWriter& writer_;

  std::mutex mutex_;
  std::condition_variable_any has_alarm_;
  std::deque<Alarm> alarms_;  // the first is being answered
  std::stop_source stop_;
  std::jthread timer_lane_;
  std::jthread alarm_lane_;
};

}  // namespace profpack
