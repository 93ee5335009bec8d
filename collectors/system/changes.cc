#include "collectors/system/changes.h"

#include <algorithm>

#include "collectors/feed/sources.h"

namespace profpack {
namespace {

constexpr Duration kShortestRest = 50ms;
constexpr int kReadingsInWindow = 64;

Runner totals_of(const Process& process, pid_t tid, const ThreadMark& mark) {
  const std::string times = process.read_thread(tid, "schedstat").value_or("");
  const std::string io = process.read_thread(tid, "io").value_or("");
  std::string_view words = times;
  const Duration on_cpu{parse_number<std::int64_t>(take_word(words)).value_or(0)};
  const Duration queued{parse_number<std::int64_t>(take_word(words)).value_or(0)};
  return {.on_cpu = on_cpu,
          .runnable = on_cpu + queued,
          .sleeps = mark.sleeps,
          .bytes_moved =
              number_after(io, "rchar:").value_or(0) + number_after(io, "wchar:").value_or(0)};
}

std::vector<Suspect> threads_in(const ProcessTree& tree, std::string_view states) {
  const auto is_wanted = [&](char state) { return states.find(state) != std::string_view::npos; };
  std::vector<Suspect> suspects;
  for (const auto& live : tree.live_members()) {
    const Process& process = *live.process;
    for (const pid_t tid : process.threads()) {
      if (!is_wanted(process.thread_stat(tid).value_or(TaskStat{}).state)) continue;
      const auto mark = ThreadMark::of(process, tid);
      if (!mark || !is_wanted(mark->state)) continue;
      suspects.push_back({live.process,
                          {live.member->label(), tid, mark->name},
                          *mark,
                          mark->state == 'R' ? totals_of(process, tid, *mark) : Runner{}});
    }
  }
  return suspects;
}

std::optional<Immobile> as_immobile(const Suspect& suspect) {
  const auto now = ThreadMark::of(*suspect.process, suspect.label.tid);
  if (!now || !now->is_same_sleep_as(suspect.mark)) return std::nullopt;
  std::string function = suspect.process->read_thread(suspect.label.tid, "wchan").value_or("");
  // Without the symbol, old kernels give the address.
  if (function.find_first_not_of("0123456789") == std::string::npos) function.clear();
  return Immobile{suspect.label, suspect.mark, now->time - suspect.mark.time, std::move(function)};
}

std::optional<Runner> as_runner(const Suspect& suspect) {
  const auto now = ThreadMark::of(*suspect.process, suspect.label.tid);
  // A sampler may have it in a ptrace stop just now.
  if (suspect.mark.state != 'R' || !now || (now->state != 'R' && now->state != 't'))
    return std::nullopt;
  const Runner totals = totals_of(*suspect.process, suspect.label.tid, *now);
  const Runner& before = suspect.totals;
  return Runner{suspect.label,
                now->time - suspect.mark.time,
                totals.on_cpu - before.on_cpu,
                totals.runnable - before.runnable,
                totals.sleeps - before.sleeps,
                totals.bytes_moved - before.bytes_moved};
}

void add_thread_ages(Trend& trend, const Process& process) {
  const auto& readings = trend.readings;
  if (readings.back().threads < readings.front().threads + Trend::kLeastNewThreads) return;
  const auto now = std::chrono::system_clock::now();
  for (const pid_t tid : process.threads()) {
    if (const auto stat = process.thread_stat(tid)) {
      trend.thread_ages.push_back(now - process_start_time(stat->start_ticks));
    }
  }
}

std::vector<Throttling> throttling_now(const ProcessTree& tree) {
  const auto root = tree.root().process();
  return root ? throttling_of(*root) : std::vector<Throttling>{};
}

// Empty if the process has moved to another cgroup, or the quotas have changed.
std::vector<Throttling> difference(std::vector<Throttling> after,
                                   const std::vector<Throttling>& before) {
  if (after.size() != before.size()) return {};
  for (std::size_t level = 0; level < after.size(); ++level) {
    if (after[level].periods < before[level].periods ||
        after[level].throttled_periods < before[level].throttled_periods) {
      return {};
    }
    after[level].periods -= before[level].periods;
    after[level].throttled_periods -= before[level].throttled_periods;
    after[level].throttled -= before[level].throttled;
  }
  return after;
}

}  // namespace

ChangeTracker::ChangeTracker(std::shared_ptr<Session> session)
    : session_(std::move(session)),
      usage_(session_->feed(), [this](const Event& event) { fold(event); }, end_.get_token()) {
  usage_.start(tree_usage(session_));
  throttling_ = throttling_now(session_->tree());
  suspects_ = threads_in(session_->tree(), "RDT");
}

void ChangeTracker::fold(const Event& event) {
  // The steps grow with the window, so that even a day of it keeps under a thousand readings.
  const Duration step = (event.time - start_) / kReadingsInWindow;
  for (const TreeUsage::Process& process : std::get<TreeUsage>(event.what).processes) {
    Trend& trend = changes_.trends[process.label.pid];
    trend.label = process.label;
    auto& readings = trend.readings;
    if (readings.size() > 1 && readings.back().time - readings.end()[-2].time < step) {
      readings.pop_back();
    }
    readings.push_back({event.time, process.threads, process.descriptors, process.anonymous_bytes});
  }
}

Changes ChangeTracker::finish() {
  end_.request_stop();
  usage_.drain();
  changes_.length = Clock::now() - start_;
  changes_.throttling = difference(throttling_now(session_->tree()), throttling_);
  for (const Suspect& suspect : suspects_) {
    if (auto runner = as_runner(suspect)) changes_.runners.push_back(std::move(*runner));
    if (auto immobile = as_immobile(suspect)) changes_.immobile.push_back(std::move(*immobile));
  }
  for (const auto& [member, process] : session_->tree().live_members()) {
    const auto trend = changes_.trends.find(member->pid());
    if (trend != changes_.trends.end()) add_thread_ages(trend->second, *process);
  }
  return std::move(changes_);
}

std::vector<Immobile> find_immobile(const ProcessTree& tree, const std::vector<Immobile>& known,
                                    const std::stop_token& stop) {
  std::map<pid_t, ThreadMark> earlier;
  for (const Immobile& thread : known) earlier[thread.label.tid] = thread.since;
  std::vector<Suspect> suspects = threads_in(tree, "DT");
  for (Suspect& suspect : suspects) {
    const ThreadMark& first = earlier[suspect.label.tid];
    if (suspect.mark.is_same_sleep_as(first)) suspect.mark = first;
  }
  const auto due = [](const Suspect& suspect) {
    return suspect.mark.time + (suspect.mark.state == 'D' ? kStuckAfter : kShortestRest);
  };
  // Only the suspect with the latest deadline decides how long to wait, so only it is polled.
  std::ranges::sort(suspects, {}, due);
  while (!suspects.empty() && Clock::now() < due(suspects.back()) &&
         sleep_for(stop, kShortestRest)) {
    while (!suspects.empty() && !as_immobile(suspects.back())) suspects.pop_back();
  }
  std::vector<Immobile> all;
  for (const Suspect& suspect : suspects) {
    if (Clock::now() < due(suspect)) break;
    if (auto immobile = as_immobile(suspect)) all.push_back(std::move(*immobile));
  }
  return all;
}

}  // namespace profpack
