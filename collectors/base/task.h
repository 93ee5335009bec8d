// A read of /proc can hang for as long as the target does, and nothing interrupts it. So such work
// runs on a thread of its own, which is left behind if it hangs. It must own all that it uses.
#pragma once

#include <functional>
#include <future>
#include <stdexcept>
#include <stop_token>
#include <string>

#include "collectors/base/clock.h"

namespace profpack {

// How long work may go on after a cancel.
inline constexpr Duration kGrace = 2s;

// Starts a detached thread with this name.
void start_thread(std::string name, std::function<void()> work);

// If no thread can be started, the future holds that error.
template <typename Result>
std::future<Result> start_task(std::string name, std::function<Result()> work) {
  const auto task = std::make_shared<std::packaged_task<Result()>>(std::move(work));
  std::future<Result> result = task->get_future();
  try {
    start_thread(std::move(name), [task] { (*task)(); });
  } catch (const std::system_error&) {
    std::promise<Result> failure;
    failure.set_exception(std::current_exception());
    return failure.get_future();
  }
  return result;
}

class Stuck : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Waits for tasks, for at most `limit` in total and at most `grace` after a cancel.
class Supervisor {
 public:
  Supervisor(std::stop_token cancel, Duration limit, Duration grace = kGrace)
      : cancel_(std::move(cancel)), limit_(limit), grace_(grace) {}

  // Throws Stuck, or what the task threw.
  template <typename Future>
  auto get(Future task) {
    for (Duration wait{}; task.wait_for(wait) != std::future_status::ready; wait = 40ms) {
      check_time();
    }
    return task.get();
  }

 private:
  void check_time();

  std::stop_token cancel_;
  Duration limit_;
  Duration grace_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_uncancelled_ = start_;
};

}  // namespace profpack
