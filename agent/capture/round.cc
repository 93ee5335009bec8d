#include "agent/capture/round.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "collectors/base/task.h"

namespace profpack {
namespace {

constexpr Duration kExitCheckInterval = 40ms;
constexpr Duration kLongestWindow = 24h * 365 * 100;  // a longer one would overflow the clock

std::string cure_for(const std::exception& error, std::string_view profile) {
  // Leaving one profile out would not help the others.
  const auto* failure = dynamic_cast<const std::system_error*>(&error);
  if (failure != nullptr && failure->code() == std::errc::too_many_files_open) {
    return "capture again with a higher hard limit, which under systemd is LimitNOFILE";
  }
  return fmt::format("capture again; if it recurs, leave it out with --skip {}", profile);
}

using Deadlines = std::multimap<Clock::time_point, std::shared_ptr<Window>>;

// The one place that sleeps out a window.
void close_in_turn(const Context& context, const Deadlines& deadlines) {
  std::stop_source done;
  // For the source's sake: it finds new processes, which the other sources then follow.
  Subscription refreshes{context.session->feed(), [](const Event&) {}, done.get_token()};
  refreshes.add(tree_usage(context.session));
  Member& root = context.tree().root();
  for (const auto& [deadline, window] : deadlines) {
    while (Clock::now() < deadline && !root.has_ended() &&
           sleep_for(context.stop, std::min(kExitCheckInterval, deadline - Clock::now()))) {
      root.refresh();
    }
    if (&window == &deadlines.rbegin()->second) done.request_stop();
    window->close();
  }
  refreshes.drain();
}

}  // namespace

template <typename Result>
std::optional<Result> Round::run(Job& job, std::function<Result()> step) {
  const auto start = Clock::now();
  std::optional<Result> result;
  try {
    result = Supervisor{context_.stop, limit_}.get(
        start_task(fmt::format("collect-{}", job.kind->name), std::move(step)));
  } catch (const Unavailable& error) {
    job.outcome.why_not = error.obstacle();
  } catch (const std::exception& error) {
    job.outcome.why_not = {error.what(), cure_for(error, job.kind->name)};
    job.outcome.has_failed = true;
  }
  job.outcome.elapsed += Clock::now() - start;
  job.outcome.end = std::chrono::system_clock::now();
  return result;
}

// Backwards, so that the first, which is the most sensitive to timing, begins last and ends first.
void Round::begin(std::span<const ProfileKind* const> kinds, const Round* previous) {
  const std::size_t first = jobs_.size();
  for (const ProfileKind* kind : kinds) jobs_.push_back({kind});
  for (const std::size_t index : std::views::iota(first, jobs_.size()) | std::views::reverse) {
    Job& job = jobs_[index];
    if (previous != nullptr) job.window->follows = previous->jobs_.at(index).window->end();
    Context context = context_;
    context.window = job.window;
    const auto step = [context, begin = job.kind->begin] { return begin(context); };
    job.collector = run<std::shared_ptr<Collector>>(job, step).value_or(nullptr);
    job.window->start = Clock::now();
  }
}

bool Round::has_refusal() const { return std::ranges::count(jobs_, nullptr, &Job::collector) > 0; }

void Round::wait_out(Duration at_least) {
  Deadlines deadlines;
  const auto add = [&](const std::shared_ptr<Window>& window, Duration length) {
    if (length > 0ns) deadlines.emplace(window->start + std::min(length, kLongestWindow), window);
  };
  add(std::make_shared<Window>(), at_least);
  for (const Job& job : jobs_) add(job.window, job.wanted());
  if (deadlines.empty()) return;
  try {
    Supervisor{context_.stop, deadlines.rbegin()->first - Clock::now() + kGrace}.get(
        start_task<void>("window",
                         [context = context_, deadlines] { close_in_turn(context, deadlines); }));
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the collectors meet it too
  }

  const bool has_ended = context_.tree().root().has_ended();
  bool is_counted = false;  // in the time of some profile
  for (Job& job : jobs_) {
    if (job.wanted() == 0ns) continue;
    job.window->close();
    const Duration length = job.window->length();
    if (!std::exchange(is_counted, true) || job.kind->has_window()) job.outcome.elapsed += length;
    if (length < job.wanted() && !(has_ended && context_.is_command())) {
      job.window->early_end = early_end(length, has_ended);
    }
  }
}

Snapshot::Threads Round::finish(std::vector<Outcome>& outcomes) {
  const auto after = std::make_shared<Snapshot>(context_);
  for (const Job& job : jobs_) job.window->close();
  for (Job& job : std::exchange(jobs_, {})) {
    if (const auto collector = std::move(job.collector)) {
      if (!context_.request.names_collectors && !collector->applies()) continue;
      job.outcome.profile = run<RawProfile>(job, [=] { return collector->finish(*after); });
    }
    outcomes.push_back(std::move(job.outcome));
  }
  return after->threads_if_read();
}

Obstacle early_end(Duration length, bool has_target_ended) {
  const double seconds = std::chrono::duration<double>{length}.count();
  if (!has_target_ended) {
    return {fmt::format("cancelled after {:.1f}s", seconds),
            "let the capture finish for a whole window"};
  }
  return {fmt::format("the target exited after {:.1f}s", seconds),
          "profile its whole life with: profpack run -- COMMAND"};
}

RawProfile only_profile(std::vector<Outcome>& outcomes) {
  Outcome& outcome = outcomes.front();
  if (!outcome.profile) throw Unavailable{outcome.why_not};
  return std::move(*outcome.profile);
}

}  // namespace profpack
