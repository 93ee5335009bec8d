#include "agent/schedule/auto_injector.h"

#include <fmt/format.h>

#include "collectors/inject/injection.h"

namespace profpack {
namespace {

constexpr Duration kRoundPause = 500ms;
constexpr Duration kRetryPause = 1min;
constexpr int kLongestRetryMinutes = 24 * 60;
constexpr Duration kChildGrace = 2s;  // most children are gone by then

bool has_lasting_probe(Member& member) {
  try {
    const auto lease =
        (member.has_region() ? member.region() : member.current_region())->injection();
    return !lease || lease->stays != 0;
  } catch (const Unavailable&) {
    return false;
  }
}

}  // namespace

AutoInjector::AutoInjector(std::unique_ptr<FollowedTarget> target, InjectSettings settings, Log log)
    : target_(std::move(target)), settings_(settings), log_(std::move(log)) {
  settings_.stays = true;
  make_round({}, 0s);
  thread_ = std::jthread{[this](const std::stop_token& stop) {
    while (sleep_for(stop, kRoundPause)) make_round(stop, kChildGrace);
  }};
}

void AutoInjector::make_round(const std::stop_token& stop, Duration grace) try {
  const auto root = target_->find().root;
  if (!session_ || session_->tree().root().has_ended() ||
      session_->tree().root().pid() != root->pid()) {
    attempts_.clear();
    session_ = target_->open_session();
  }
  const std::shared_ptr<ProcessTree> tree{session_, &session_->tree()};
  tree->refresh();
  tree->forget_ended(0);
  std::erase_if(attempts_, [](const auto& attempt) { return attempt.first->has_ended(); });

  ThreadStopper stopper{true};
  for (const ProcessTree::LiveMember& live : tree->live_members()) {
    const pid_t pid = live.member->pid();
    const auto first_due = Clock::now() + (pid == root->pid() ? 0s : grace);
    Attempt& attempt = attempts_.try_emplace(live.member, Attempt{first_due}).first->second;
    if (Clock::now() < attempt.due || has_lasting_probe(*live.member)) continue;
    const Refusals refusals = Injection{tree, settings_}.reach({&live, 1}, stopper, stop);
    if (refusals.empty()) {
      log_.event(fmt::format("injected the probe into pid {}", pid));
      continue;
    }
    // Ever less often, since each load that fails leaves two pages behind.
    attempt.due = Clock::now() + std::min(++attempt.refusals, kLongestRetryMinutes) * kRetryPause;
    const std::string complaint = Unavailable{refusals.at(pid)}.what();
    if (std::exchange(attempt.complaint, complaint) != complaint && !stop.stop_requested()) {
      log_.error(fmt::format("pid {} is {}", pid, complaint));
    }
  }
} catch (const NotRunning&) {  // NOLINT(bugprone-empty-catch): it may come back
} catch (const std::exception& error) {
  log_.error(fmt::format("cannot inject: {}", error.what()));
  if (stop.stop_possible()) sleep_for(stop, kRetryPause);
}

}  // namespace profpack
