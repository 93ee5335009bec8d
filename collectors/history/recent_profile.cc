// A history in the form that a bundle has. docs/unattended.md describes it.
#include <fmt/format.h>

#include "collectors/base/text.h"
#include "collectors/history/history.h"
#include "collectors/model/wall.h"

namespace profpack {
namespace {

using Step = History::Step;

double seconds(Duration duration) { return std::chrono::duration<double>{duration}.count(); }

// A part of a second that is too short for a rate joins its neighbour, within that one's times.
void absorb_slivers(std::vector<Step>& steps) {
  const auto is_sliver = [](const Step& step) { return step.readings.length < 500ms; };
  if (steps.size() > 1 && is_sliver(steps.back()) && steps.end()[-2].end == steps.back().start) {
    const std::int64_t end = steps.back().start;
    steps.end()[-2].append(steps.back());
    steps.pop_back();
    steps.back().end = end;
  }
  if (steps.size() > 1 && is_sliver(steps.front())) {
    steps[0].append(steps[1]);
    steps[0].start = steps[1].start;
    steps.erase(steps.begin() + 1);
  }
}

std::string json_of(const Step& step, std::int64_t ago, Duration cpu) {
  const Readings& readings = step.readings;
  std::string json = fmt::format(
      R"({{"ago": {}, "seconds": {}, "recorded_seconds": {:.3f}, "cpu_seconds": {:.4f})", ago,
      step.end - step.start, seconds(readings.length), seconds(cpu));
  if (const auto& levels = readings.levels) {
    json += fmt::format(R"(, "resident_bytes": {}, "threads": {}, "descriptors": {})",
                        levels->resident_bytes, levels->threads, levels->descriptors);
  }
  for (std::size_t index = 0; index < kDelayNames.size(); ++index) {
    const auto& delay = readings.delays.at(index);
    if (!delay || readings.length <= 0ns) continue;
    json += fmt::format(R"(, "{}": {:.3f})", kDelayNames.at(index),
                        std::min(1.0, seconds(*delay) / seconds(readings.length)));
  }
  return json + "}";
}

// Returns the step's CPU time.
Duration add_samples(const Step& step, std::int64_t ago, RawProfile& profile) {
  Duration cpu{};
  std::map<std::vector<Label>, SharedVector<Label>> dated;
  for (const auto& [owner, kept, time] : step.entries) {
    SharedVector<Label>& labels = dated[owner->labels];
    if (labels.empty()) (labels = owner->labels).push_back({std::string{wall::kAgoLabel}, ago});
    const std::int64_t all = time.count();
    profile.samples.push_back({owner->thread,
                               kept->stack,
                               {all, owner->is_running ? all : 0, owner->is_busy ? all : 0},
                               labels});
    profile.modules.insert(kept->modules.begin(), kept->modules.end());
    if (owner->is_running) cpu += time;
  }
  return cpu;
}

// Its last step ends the profile.
RawProfile recent_profile(std::vector<Step> steps) {
  absorb_slivers(steps);
  const ValueType all{std::string{wall::kAllColumn}, "nanoseconds"};
  RawProfile profile{.shape = {.sample_types = {all,
                                                {"cpu", "nanoseconds"},
                                                {std::string{wall::kBusyColumn}, "nanoseconds"}},
                               .period_type = all,
                               .default_sample_type = "cpu"},
                     .source = "sampled",
                     .covers = "window",
                     .is_estimate = true};
  const std::int64_t end = steps.back().end;
  std::vector<std::string> lines;
  for (const Step& step : steps) {
    const std::int64_t ago = end - step.start;
    lines.push_back(json_of(step, ago, add_samples(step, ago, profile)));
    profile.shape.duration += step.readings.length;
  }
  const auto end_time = profile.shape.time - (Clock::now() - Clock::time_point{end * 1s});
  profile.shape.time = end_time - (end - steps.front().start) * 1s;
  profile.attachments[std::string{wall::kHistoryPath}] =
      fmt::format("{{\"end_unix_seconds\": {}, \"steps\": [\n{}\n]}}\n",
                  std::chrono::round<std::chrono::seconds>(end_time.time_since_epoch()).count(),
                  join(lines, ",\n"));
  return profile;
}

}  // namespace

RawProfile History::Copy::profile(const HistoryFilter& may_see) && {
  if (steps.empty()) throw no_history_yet();
  bool hides = false;
  const auto is_hidden = [&](const Audience& audience) {
    const bool is_denied = !may_see(root, audience);
    hides |= is_denied;
    return is_denied;
  };
  std::erase_if(steps, [&](const Step& step) { return is_hidden(step.of_root); });
  for (Step& step : steps) {
    if (!may_see(root, step.of_all)) step.readings.levels.reset();
    std::erase_if(step.entries, [&](const Entry& entry) {
      const Owner& owner = *entry.owner;
      return is_hidden(owner.audience) || !may_see(owner.thread.process.pid, owner.audience);
    });
  }
  if (steps.empty()) throw Unavailable{history_withheld()};
  const std::int64_t first = steps.front().start;
  RawProfile result = recent_profile(std::move(steps));
  if (hides) add_gap(result, history_withheld());
  for (const auto& [gap, second] : gaps) {
    if (second >= first) add_gap(result, gap);
  }
  return result;
}

}  // namespace profpack
