// What a profile's file implements. A collector is made before its window, and subscribes to the
// feed or takes a first reading. After the window it turns that into a profile.
#pragma once

#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <stop_token>

#include "collectors/feed/session.h"
#include "collectors/model/raw_profile.h"
#include "collectors/profiles/request.h"
#include "collectors/threads/thread_dump.h"

namespace profpack {

class CrashLog;

// The time during which one collector is fed. The pipeline opens and closes it.
class Window {
 public:
  // Only the first call counts. Thread-safe.
  void close();

  [[nodiscard]] std::stop_token end() const { return end_.get_token(); }
  [[nodiscard]] Duration length() const { return length_; }

  Clock::time_point start = Clock::now();
  std::stop_token follows;  // in a recording, the end of the window before
  std::optional<Obstacle> early_end;

 private:
  std::stop_source end_;
  std::once_flag closing_;
  Duration length_{};
};

// What a collector works with. It owns all of it, since a stuck collector is left behind.
struct Context {
  std::shared_ptr<Session> session;
  Request request;
  std::stop_token stop;
  std::shared_ptr<ThreadStopper> stopper = std::make_shared<ThreadStopper>(request.allows_stops);
  std::map<pid_t, Obstacle> not_injected;
  std::shared_ptr<Window> window;
  std::shared_ptr<CrashLog> crashes;  // null unless it is a bundle with a window

  [[nodiscard]] ProcessTree& tree() const { return session->tree(); }

  // Whether the target is a command that is profiled for its whole life.
  [[nodiscard]] bool is_command() const { return request.cpu.starts_at_exec; }

  // For the length of the window.
  [[nodiscard]] Subscription subscribe(Subscription::Fold fold) const;

  // The same for each collector of the request, so that they share one source.
  [[nodiscard]] Wants wall_times() const;
};

// A target at one moment. Each part is read when it is first asked for, and only once. Thread-safe.
class Snapshot : public std::enable_shared_from_this<Snapshot> {
 public:
  using Threads = std::shared_ptr<const std::vector<DumpedThread>>;

  // A capture dumps the threads only once, so an earlier snapshot may hand them on.
  explicit Snapshot(Context context, Threads earlier = nullptr);

  const std::vector<std::shared_ptr<Member>>& members() const { return members_.get(); }
  const Threads& threads() const { return threads_.get(); }
  // Throws Unavailable.
  const ProbeSnapshot& probe_of(const std::shared_ptr<Member>& member);

  // Null unless a collector has had them read.
  [[nodiscard]] Threads threads_if_read() const { return dump_.load(); }

 private:
  Context context_;
  std::shared_future<std::vector<std::shared_ptr<Member>>> members_;
  std::shared_future<Threads> threads_;
  std::atomic<Threads> dump_;
  std::mutex mutex_;
  std::map<const Member*, std::shared_future<std::shared_ptr<const ProbeSnapshot>>> probes_;
};

// Its constructor and `finish` throw Unavailable if this target cannot give the profile.
class Collector {
 public:
  explicit Collector(Context given);
  Collector(const Collector&) = delete;
  Collector& operator=(const Collector&) = delete;
  virtual ~Collector() = default;

  // How long it is to be fed.
  [[nodiscard]] virtual Duration window() const { return {}; }
  // If not, a bundle has the profile only where it is asked for by name.
  [[nodiscard]] virtual bool applies() const { return true; }

  virtual RawProfile finish(Snapshot& after) = 0;

 protected:
  const Context context;
};

// For a profile that needs nothing from before the window.
std::unique_ptr<Collector> at_end(const Context& context,
                                  RawProfile (*collect)(const Context&, Snapshot&));

}  // namespace profpack
