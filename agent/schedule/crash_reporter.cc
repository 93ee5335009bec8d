#include "agent/schedule/crash_reporter.h"

#include <fmt/format.h>

#include <algorithm>

#include "agent/schedule/schedule.h"

namespace profpack {
namespace {

// With more places than this waiting, their cooldowns are cut short to bound memory.
constexpr std::size_t kMostUnwritten = 64;

manifest::Cause cause_of(const CrashReporter::Report& report) {
  const Crash& crash = report.crash;
  manifest::Cause cause;
  cause.set_text(fmt::format("its descendant, pid {}, crashed with {}", crash.process.pid,
                             signal_name(crash.fault.signal)));
  if (report.death) cause = profpack::cause_of(*report.death);
  cause.set_kind("death");
  if (crash.count > 1) {
    cause.set_text(fmt::format("{}, the last of {} crashes there", cause.text(), crash.count));
  }
  return cause;
}

}  // namespace

CrashReporter::CrashReporter(Request request, Duration cooldown, BundleWriter& writer)
    : request_(std::move(request)), cooldown_(cooldown), writer_(writer) {}

CrashReporter::~CrashReporter() { watch_.reset(); }

void CrashReporter::watch(const std::shared_ptr<Session>& session) {
  watch_.reset();
  root_crash_.reset();
  const auto on_crash = [this, session](Crash crash) {
    const pid_t pid = crash.process.pid;
    if (pid != session->tree().root().pid()) return add({session, std::move(crash), {pid}});
    const std::scoped_lock lock{mutex_};
    root_crash_ = std::move(crash);
  };
  watch_ = std::make_unique<CrashWatch>(std::shared_ptr<ProcessTree>{session, &session->tree()},
                                        request_.with_data, on_crash);
  if (!watch_->why_deaf().empty()) {
    writer_.tell(
        fmt::format("a crash will show only its own thread, and a short-lived process's "
                    "may be missed: {}",
                    watch_->why_deaf()));
  }
}

std::optional<Crash> CrashReporter::finish_watch() {
  watch_->finish();
  watch_.reset();
  return std::exchange(root_crash_, std::nullopt);
}

void CrashReporter::add(Report report) {
  std::unique_lock lock{mutex_};
  if (!thread_.joinable()) {
    thread_ = std::jthread{std::bind_front(&CrashReporter::write_when_due, this)};
  }
  has_changed_.wait(lock, [this] { return unwritten_ <= kMostUnwritten; });
  Place& place = places_[{report.crash.signature, report.death.has_value()}];
  if (place.unwritten) {
    count_in(report.crash, place.unwritten->crash);
  } else {
    ++unwritten_;
    if (Clock::now() < place.cool_at) {
      writer_.tell(
          fmt::format("pid {} crashed in the same place as an earlier one; such crashes "
                      "are counted, and share a bundle after the cooldown",
                      report.crash.process.pid));
    }
  }
  place.unwritten = std::move(report);
  has_news_ = true;
  has_changed_.notify_all();
}

void CrashReporter::write_when_due(const std::stop_token& stop) {
  const auto due_at = [](const auto& entry) {
    return entry.second.unwritten ? entry.second.cool_at : Clock::time_point::max();
  };
  std::unique_lock lock{mutex_};
  while (unwritten_ > 0 || !stop.stop_requested()) {
    const auto now = Clock::now();
    std::erase_if(places_, [&](const auto& entry) {
      return !entry.second.unwritten && entry.second.cool_at <= now;
    });
    const auto next = std::ranges::min_element(places_, {}, due_at);
    const auto wake_at = unwritten_ > 0 ? due_at(*next) : now + 24h;
    const bool is_urgent = unwritten_ > kMostUnwritten || (unwritten_ > 0 && stop.stop_requested());
    if (wake_at > now && !is_urgent) {
      has_changed_.wait_until(lock, stop, wake_at,
                              [this] { return std::exchange(has_news_, false); });
      continue;
    }
    std::optional<Report> report = std::exchange(next->second.unwritten, std::nullopt);
    next->second.cool_at = now + cooldown_;
    --unwritten_;
    has_changed_.notify_all();
    lock.unlock();
    if (report) write(std::move(*report));
    lock.lock();
  }
}

void CrashReporter::write(Report report) {
  const manifest::Cause cause = cause_of(report);
  Request request = request_;
  request.just_died = std::move(report.just_died);
  request.crash = std::make_shared<const Crash>(std::move(report.crash));
  writer_.write(cause, [&] { return last_contents(report.session, request, report.death); });
}

}  // namespace profpack
