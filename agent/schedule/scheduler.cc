#include "agent/schedule/scheduler.h"

#include <fmt/format.h>

#include <algorithm>

#include "collectors/base/units.h"

namespace profpack {
namespace {

manifest::Cause make_cause(const std::string& kind, const std::string& text) {
  manifest::Cause cause;
  cause.set_kind(kind);
  cause.set_text(text);
  return cause;
}

}  // namespace

Scheduler::Scheduler(const Schedule& schedule, Request request, TakeBundle take,
                     BundleWriter& writer)
    : request_(std::move(request)),
      signal_(schedule.signal),
      take_(std::move(take)),
      writer_(writer) {
  if (schedule.every != 0ns) {
    timer_lane_ = std::jthread{[this, every = schedule.every, jitter = schedule.jitter] {
      follow_timer(every, jitter, stop_.get_token());
    }};
  }
  alarm_lane_ = std::jthread{[this] { answer_alarms(stop_.get_token()); }};
}

void Scheduler::join() {
  stop();
  timer_lane_ = {};
  alarm_lane_ = {};
}

bool Scheduler::raise_trigger(const std::string& text, bool is_about_memory,
                              std::shared_ptr<const Process> subject) {
  return raise({make_cause("trigger", text), is_about_memory, std::move(subject)});
}

void Scheduler::raise_signal(int signal) {
  if (signal == signal_) raise({make_cause("signal", signal_name(signal))});
}

bool Scheduler::raise(Alarm alarm) {
  const std::scoped_lock lock{mutex_};
  const auto is_alike = [&](const Alarm& other) {
    return other.cause.kind() == alarm.cause.kind();
  };
  if (stop_.stop_requested()) return false;
  if (alarm.is_about_memory && !alarms_.empty() && !alarms_.front().is_about_memory) {
    alarms_.front().window.request_stop();
  }
  if (!alarms_.empty() && std::any_of(alarms_.begin() + 1, alarms_.end(), is_alike)) return false;
  alarms_.push_back(std::move(alarm));
  has_alarm_.notify_one();
  return true;
}

void Scheduler::follow_timer(Duration every, Duration jitter, const std::stop_token& stop) {
  const manifest::Cause cause = make_cause("timer", "every " + exact_duration(every));
  Timer timer{every, jitter};
  bool is_behind = false;
  while (const auto missed = timer.await_tick(stop)) {
    if (!std::exchange(is_behind, *missed > 0) && is_behind) {
      writer_.tell(fmt::format(
          "a capture outlasted --every {}, so ticks are skipped; lengthen that, or shorten --cpu",
          exact_duration(every)));
    }
    writer_.write(cause, [&] { return take_(request_, stop); });
  }
}

void Scheduler::answer(Alarm alarm, const std::stop_token& stop) {
  Request request = request_;
  request.reads_heap_first = alarm.is_about_memory;
  const std::stop_callback on_stop{stop, [&] { alarm.window.request_stop(); }};
  writer_.write(alarm.cause, [&] {
    if (alarm.subject && alarm.subject->has_ended()) {
      throw std::runtime_error{fmt::format("pid {} ended first", alarm.subject->pid())};
    }
    return take_(request, alarm.window.get_token());
  });
}

void Scheduler::answer_alarms(const std::stop_token& stop) {
  std::unique_lock lock{mutex_};
  while (has_alarm_.wait(lock, stop, [this] { return !alarms_.empty(); })) {
    Alarm alarm = alarms_.front();
    lock.unlock();
    answer(std::move(alarm), stop);
    lock.lock();
    alarms_.pop_front();
  }
}

}  // namespace profpack
