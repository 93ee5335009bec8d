#include "agent/schedule/exit_monitor.h"

#include <fmt/format.h>
#include <sys/wait.h>

#include <bit>

#include "agent/bundle/bundle.h"
#include "agent/capture/capture_contents.h"
#include "agent/schedule/schedule.h"
#include "collectors/feed/sources.h"

namespace profpack {
namespace {

constexpr Duration kFailureCheckInterval = 1s;
constexpr Duration kCgroupInterval = 30s;
constexpr Duration kOomKillLag = 5s;  // a large process takes that long to die

}  // namespace

ExitMonitor::ExitMonitor(std::shared_ptr<Session> session)
    : session_(std::move(session)), process_(session_->tree().root().process()), exit_(process_) {
  read_cgroup();
}

std::optional<manifest::Death> ExitMonitor::await(const std::stop_token& stop,
                                                  const OnUsage& on_usage, bool with_descriptors) {
  const auto fold = [&](const Event& event) {
    update();
    if (on_usage && !session_->tree().root().has_ended()) on_usage(std::get<TreeUsage>(event.what));
  };
  Subscription usage{session_->feed(), fold, {}};
  usage.add(background_usage(session_, with_descriptors));
  while (!stop.stop_requested() && !exit_.await(kFailureCheckInterval, stop)) usage.check();
  // The status first, since it goes when the parent reaps the process.
  const bool has_ended = process_->has_ended();
  const auto status = has_ended ? exit_.wait_status() : std::nullopt;
  usage.cancel();
  auto result = has_ended ? std::optional{death(status)} : std::nullopt;
  usage.drain();
  return result;
}

void ExitMonitor::update() {
  Member& root = session_->tree().root();
  // A program may load the probe at any time, but the search is too costly for every poll.
  if (!root.has_region() && (std::has_single_bit(polls_) || polls_ % 64 == 0)) {
    try {
      root.current_region();
    } catch (const Unavailable&) {  // NOLINT(bugprone-empty-catch): most programs have none
    }
  }
  ++polls_;
  read_memory();
  count_oom_kills();
  if (Clock::now() - cgroup_read_at_ > kCgroupInterval) read_cgroup();
}

void ExitMonitor::read_memory() {
  const std::string status =
      read_file_at(process_->folder(), process_->path_of("status")).value_or("");
  const auto resident_kib = number_after(status, "VmRSS:");
  const auto peak_kib = number_after(status, "VmHWM:");
  if (!resident_kib || !peak_kib) return;
  figures_.set_last_resident_bytes(1024 * static_cast<double>(*resident_kib));
  figures_.set_peak_resident_bytes(1024 * static_cast<double>(*peak_kib));
  figures_.set_last_seen(utc_text(std::chrono::system_clock::now()));
}

// It may have been moved, or given another limit.
void ExitMonitor::read_cgroup() {
  cgroup_read_at_ = Clock::now();
  auto cgroup = Cgroup::of(*process_, "memory");
  if (!cgroup || process_->has_ended()) return;
  memory_limit_ = cgroup->memory_limit();
  if (cgroup == cgroup_) return;
  cgroup_ = std::move(cgroup);
  oom_kills_ = oom_kills_above_ = std::nullopt;
  count_oom_kills();
}

// systemd removes a cgroup as soon as it is empty. In version 2, the one above has counted too.
void ExitMonitor::count_oom_kills() {
  if (!cgroup_) return;
  const auto parent = cgroup_->is_unified() ? cgroup_->parent() : std::nullopt;
  const auto own = cgroup_->oom_kills();
  const auto above = parent ? parent->oom_kills() : std::nullopt;
  const auto& count = own ? own : above;
  const auto& before = own ? oom_kills_ : oom_kills_above_;
  is_oom_count_known_ = count && before;
  if (is_oom_count_known_ && count > before) oom_kill_seen_at_ = Clock::now();
  oom_kills_ = own;
  oom_kills_above_ = above;
}

bool ExitMonitor::has_recent_oom_kill() const {
  return oom_kill_seen_at_ && Clock::now() - *oom_kill_seen_at_ < kOomKillLag;
}

manifest::Death ExitMonitor::death(std::optional<int> status) {
  manifest::Death death = figures_;
  if (status) {
    if (WIFSIGNALED(*status)) death.set_signal(signal_name(WTERMSIG(*status)));
    if (WIFEXITED(*status)) death.set_exit_status(WEXITSTATUS(*status));
  }
  count_oom_kills();
  if (is_oom_count_known_ || has_recent_oom_kill()) death.set_oom_killed(has_recent_oom_kill());
  if (memory_limit_) death.set_memory_limit_bytes(static_cast<double>(*memory_limit_));
  return death;
}

Contents last_contents(const std::shared_ptr<Session>& session, Request request,
                       const std::optional<manifest::Death>& death) {
  std::erase_if(request.collectors, [&](const ProfileKind* kind) {
    const bool is_dump = kind->span == ProfileKind::Span::kInstant;
    return !kind->outlives_target() && !(is_dump && request.crash);
  });
  request.cpu_window = request.trace_window = 0ns;
  SymbolCache symbols;
  Contents contents = contents_of(run_pipeline(session, request, {}), symbols);
  if (death) *contents.manifest.mutable_death() = *death;
  return contents;
}

manifest::Cause cause_of(const manifest::Death& death) {
  std::string text = "ended, with a status that only its parent knows";
  if (death.has_signal()) text = "killed by " + death.signal();
  if (death.has_exit_status()) text = fmt::format("exited with status {}", death.exit_status());
  if (death.oom_killed()) text += ", and its cgroup counted an OOM kill";
  manifest::Cause cause;
  const bool was_asked_to = death.signal() == "SIGTERM" || death.signal() == "SIGINT";
  const bool has_succeeded = death.has_exit_status() && death.exit_status() == 0;
  cause.set_kind(was_asked_to || has_succeeded ? "exit" : "death");
  cause.set_text(text);
  return cause;
}

}  // namespace profpack
