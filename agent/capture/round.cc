#include "agent/capture/round.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "collectors/base/task.h"
#include "collectors/linux/exit_notice.h"

namespace profpack {
namespace {

constexpr Duration kFirstExecCheck = 20ms;
constexpr Duration kLongestExecCheck = 200ms;         // and for the exit, where there is no pidfd
constexpr Duration kLongestWindow = 24h * 365 * 100;  // a longer one would overflow the clock

std::string cure_for(const std::exception& error, std::string_view profile) {
  // Leaving one profile out would not help the others.
  const auto* failure = dynamic_cast<const std::system_error*>(&error);
  if (failure != nullptr && failure->code() == std::errc::too_many_files_open) {
    return "capture again with a higher hard limit, which under systemd is LimitNOFILE";
  }
  return fmt::format("capture again; if it recurs, leave it out with --skip {}", profile);
}

// Keeps the tree up to date, so that sources follow new processes, and ends `over` at the exit.
void follow_target(const Context& context, const std::stop_source& over) {
  Subscription refreshes{context.session->feed(), [](const Event&) {}, over.get_token()};
  refreshes.add(tree_usage(context.session));
  Member& root = context.tree().root();
  const auto process = root.process();
  const ExitNotice exit{process ? process : Process::gone(root.pid())};
  // The first checks are quick, since a command is about to exec.
  for (Duration rest = kFirstExecCheck; !root.has_ended() && !over.stop_requested();
       rest = std::min(2 * rest, kLongestExecCheck)) {
    try {
      std::ignore = exit.await(rest, over.get_token());
      root.refresh();
    } catch (const std::system_error&) {
      sleep_for(over.get_token(), kFirstExecCheck);  // descriptors may be free again then
    }
  }
  over.request_stop();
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

void Round::complete(Duration at_least, std::vector<Outcome>& outcomes) {
  if (at_least == 0ns) {
    const auto waiting =
        std::ranges::find_if(jobs_, [](const Job& job) { return job.wanted() > 0ns; });
    finish({std::move_iterator{jobs_.begin()}, std::move_iterator{waiting}}, outcomes);
    jobs_.erase(jobs_.begin(), waiting);
  }
  wait_out(at_least);
  finish(outcomes);
}

// The one place that sleeps out a window. Another thread follows the target, since that can hang.
void Round::wait_out(Duration at_least) {
  std::multimap<Clock::time_point, std::shared_ptr<Window>> deadlines;
  const auto add = [&](const std::shared_ptr<Window>& window, Duration length) {
    if (length > 0ns) deadlines.emplace(window->start + std::min(length, kLongestWindow), window);
  };
  add(std::make_shared<Window>(), at_least);
  for (const Job& job : jobs_) add(job.window, job.wanted());
  if (deadlines.empty()) return;
  const std::stop_source over;
  const std::stop_callback on_cancel{context_.stop, [&] { over.request_stop(); }};
  const auto follower =
      start_task<void>("window", [context = context_, over] { follow_target(context, over); });
  Member& root = context_.tree().root();
  for (const auto& [deadline, window] : deadlines) {
    while (Clock::now() < deadline && !root.has_ended() &&
           sleep_for(over.get_token(), std::min<Duration>(1s, deadline - Clock::now()))) {
      if (follower.wait_for(0s) == std::future_status::ready) root.refresh();  // it has failed
    }
    window->close();
  }
  over.request_stop();

  const bool has_ended = root.has_ended();
  bool is_counted = false;  // in the time of some profile
  for (Job& job : jobs_) {
    if (job.wanted() == 0ns) continue;
    const Duration length = job.window->length();
    if (!std::exchange(is_counted, true) || job.kind->has_window()) job.outcome.elapsed += length;
    if (length < job.wanted() && !(has_ended && context_.is_command())) {
      job.window->early_end = early_end(length, has_ended);
    }
  }
}

void Round::finish(std::vector<Job> jobs, std::vector<Outcome>& outcomes) {
  const auto after = std::make_shared<Snapshot>(context_, dump_);
  for (const Job& job : jobs) job.window->close();
  for (Job& job : jobs) {
    if (const auto collector = std::move(job.collector)) {
      if (!context_.request.names_collectors && !collector->applies()) continue;
      job.outcome.profile = run<RawProfile>(job, [=] { return collector->finish(*after); });
    }
    outcomes.push_back(std::move(job.outcome));
  }
  dump_ = after->threads_if_read();
}

}  // namespace profpack
