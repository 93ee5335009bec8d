// A session's feed of events. Each source is polled on a thread of its own, so one that hangs on a
// read of /proc holds up no other, and it runs for as long as anyone subscribes to it.
#pragma once

#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "collectors/base/obstacle.h"
#include "collectors/model/event.h"

namespace profpack {

// What a source of CPU samples sees, and what it misses.
struct Coverage {
  std::string_view source;  // as the manifest names it
  bool has_stacks = true;
  bool sees_kernel_time = true;
  bool sees_switches = false;
  bool counts_stolen_time = false;       // its clock runs on while a hypervisor has the processor
  bool samples_whole_cpus = false;       // so that even a thread's total is a matter of chance
  std::string_view cure_for_unsampled;   // empty if it is a higher rate
  std::vector<Obstacle> blind_spots;     // threads and processes that it could not sample
  std::optional<Obstacle> why_not_perf;  // if perf events were tried first
};

// It works from its construction to its destruction. The constructor throws Unavailable if the host
// or the target rules it out.
class Source {
 public:
  using Sink = std::function<void(Event)>;

  Source() = default;
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;

  virtual void poll(const Sink& sink) = 0;
  [[nodiscard]] virtual Duration rest() const = 0;  // until the next poll
  // The same while no subscriber is in a hurry.
  [[nodiscard]] virtual Duration patient_rest() const { return rest(); }
  // Between two polls. It may return early if it has something to tell.
  virtual void sleep(Duration length, const std::stop_token& wake) { sleep_for(wake, length); }
  [[nodiscard]] virtual Coverage coverage() const { return {}; }

  std::optional<Obstacle> why_not_perf;  // goes into its subscribers' coverage
};

// Which source a subscriber wants. Equal names and settings share one.
struct Wants {
  std::string name;  // also its thread's
  std::string settings;
  // Its polls read the present, so a new subscriber gets one at once. Other sources tell what has
  // happened since their last poll, which is from before that subscriber's time.
  bool reads_present = false;
  std::function<std::unique_ptr<Source>()> start;
  std::size_t most_settings = SIZE_MAX;  // of this name, at once
  // Its events may come late. While all subscribers are patient, a source polls seldom, and at the
  // monotonic clock's whole seconds among other times.
  bool is_patient = false;
};

// Thread-safe.
class Feed {
 public:
  // Has these sources tell their subscribers what they know by now, and waits for that.
  void poll_now(const std::vector<Wants>& sources, Duration patience);

 private:
  friend class Subscription;
  class Channel;
  struct Subscriber;
  struct Listener;

  std::shared_ptr<Channel> join(const Wants& wants, const std::shared_ptr<Listener>& listener);

  std::mutex mutex_;
  std::map<std::string, std::map<std::string, std::weak_ptr<Channel>>> channels_;
};

// Hands the events of some sources to one fold, one at a time, until `end` and a last poll.
class Subscription {
 public:
  using Fold = std::function<void(const Event&)>;

  // The subscription whose end is `replaces` gets no more samples once this one gets them.
  Subscription(Feed& feed, Fold fold, std::stop_token end, std::stop_token replaces = {});
  ~Subscription() { cancel(); }

  // It does not wait for the source, whose failure `drain` then throws.
  void add(const Wants& wants);

  // The same, but waits until events flow. If the source cannot start, this throws why instead.
  Coverage start(const Wants& wants, bool only_once = false);

  // After `end`: waits for the last polls, and gives the first source's coverage. A source that
  // had no other subscriber has stopped by then. Throws what a source or the fold threw.
  Coverage drain();

  // The first source's coverage as it started; the default until then.
  [[nodiscard]] Coverage coverage_so_far() const;

  // After `end`: whether the last polls are done within `patience`, so that `drain` will not wait.
  [[nodiscard]] bool drains_within(Duration patience) const;

  // Throws the same if it has happened already. It does not wait.
  void check() const;

  // The fold is not called again once this returns.
  void cancel();

 private:
  std::shared_ptr<Feed::Listener> join(const Wants& wants, bool only_once);
  void wake_sources();

  Feed& feed_;
  std::shared_ptr<Feed::Subscriber> subscriber_;
  std::shared_future<Coverage> first_start_;
  std::vector<std::shared_future<Coverage>> ends_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<Feed::Channel>> channels_;
  std::stop_callback<std::function<void()>> on_end_;
};

}  // namespace profpack
