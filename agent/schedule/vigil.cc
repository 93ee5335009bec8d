#include "agent/schedule/vigil.h"

#include <fmt/format.h>
#include <sys/wait.h>

#include <algorithm>
#include <bit>
#include <ctime>

#include "agent/bundle/bundle.h"
#include "agent/schedule/schedule.h"

namespace profpack {
namespace {

constexpr int kPausePerCost = 2000;  // which makes 0.05% of a core
constexpr Duration kShortestPause = 250ms;
constexpr Duration kLongestPause = 30s;
constexpr Duration kFirstPause = 10ms;
constexpr Duration kCgroupInterval = 30s;
constexpr Duration kOomKillLag = 5s;  // a large process takes that long to die

Duration own_cpu_time() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec * 1s + time.tv_nsec * 1ns;
}

// The pause after each look, from what the looks cost.
class Pace {
 public:
  Duration next_pause() {
    const Duration now = own_cpu_time();
    const Duration cost = now - std::exchange(spent_, now);
    // The lesser of two, since a look that finds a new program reads its files, once.
    const Duration usual_cost = std::min(cost, std::exchange(last_cost_, cost));
    // Starting up, a program execs and loads its probe, and it may not live long.
    pause_ =
        std::min(2 * pause_, std::clamp(usual_cost * kPausePerCost, kShortestPause, kLongestPause));
    return pause_;
  }

 private:
  Duration spent_ = own_cpu_time();
  Duration last_cost_{};
  Duration pause_ = kFirstPause;
};

std::optional<double> bytes_in(std::string_view status, std::string_view key) {
  const std::size_t at = status.find(key);
  if (at == std::string_view::npos) return std::nullopt;
  status.remove_prefix(at + key.size());
  const auto kibibytes = parse_number<std::uint64_t>(take_word(status));
  return kibibytes ? std::optional{1024 * static_cast<double>(*kibibytes)} : std::nullopt;
}

}  // namespace

Vigil::Vigil(std::shared_ptr<Session> session)
    : session_(std::move(session)), process_(session_->tree().root().process()), exit_(process_) {
  read_cgroup();
}

std::optional<manifest::Death> Vigil::keep(const std::stop_token& stop,
                                           const std::function<void()>& on_look) {
  for (Pace pace; !stop.stop_requested();) {
    look();
    if (on_look && !session_->tree().root().has_ended()) on_look();
    if (exit_.await(pace.next_pause(), stop)) return death();
  }
  return process_->has_ended() ? std::optional{death()} : std::nullopt;
}

void Vigil::look() {
  session_->tree().refresh();
  Member& root = session_->tree().root();
  // A program may load the probe at any time, but the search is too dear for every look.
  if (!root.has_region() && (std::has_single_bit(looks_) || looks_ % 64 == 0)) {
    try {
      root.current_region();
    } catch (const Unavailable&) {  // NOLINT(bugprone-empty-catch): most programs have none
    }
  }
  ++looks_;
  read_memory();
  count_oom_kills();
  if (Clock::now() - cgroup_read_at_ > kCgroupInterval) read_cgroup();
}

void Vigil::read_memory() {
  const std::string status =
      read_file_at(process_->folder(), process_->path_of("status")).value_or("");
  const auto resident = bytes_in(status, "\nVmRSS:");
  const auto peak = bytes_in(status, "\nVmHWM:");
  if (!resident || !peak) return;
  figures_.set_last_resident_bytes(*resident);
  figures_.set_peak_resident_bytes(*peak);
  figures_.set_last_seen(utc_text(std::chrono::system_clock::now()));
}

// It may have been moved, or given another limit.
void Vigil::read_cgroup() {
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
void Vigil::count_oom_kills() {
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

bool Vigil::has_recent_oom_kill() const {
  return oom_kill_seen_at_ && Clock::now() - *oom_kill_seen_at_ < kOomKillLag;
}

manifest::Death Vigil::death() {
  manifest::Death death = figures_;
  if (const auto status = exit_.wait_status()) {
    if (WIFSIGNALED(*status)) death.set_signal(signal_name(WTERMSIG(*status)));
    if (WIFEXITED(*status)) death.set_exit_status(WEXITSTATUS(*status));
  }
  count_oom_kills();
  if (is_oom_count_known_ || has_recent_oom_kill()) death.set_oom_killed(has_recent_oom_kill());
  if (memory_limit_) death.set_memory_limit_bytes(static_cast<double>(*memory_limit_));
  return death;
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
