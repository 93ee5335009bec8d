#include "agent/findings/episode.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace profpack {
namespace {

constexpr double kLeastUsualSeconds = 3;
constexpr double kLongestRhythm = 10;  // seconds of quiet between its episodes

double median_of(std::vector<double> values) {
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

// The usual level, and how far a step must be above it.
struct Baseline {
  Baseline(std::vector<double> usual_rates, double least) : level(median_of(usual_rates)) {
    for (double& rate : usual_rates) rate = std::abs(rate - level);
    noise = std::max(level / 4, 6 * median_of(usual_rates));
    least_rise = least;
  }

  // A long step waters a short episode down.
  [[nodiscard]] double margin(const Timeline::Step& step) const {
    return std::max(noise, least_rise / step.seconds);
  }

  double level;
  double noise = 0;
  double least_rise = 0;
};

// Each run of steps that are well above the baseline, with its lesser neighbours.
std::vector<Episode> episodes_above(const Baseline& baseline, const Timeline& timeline,
                                    std::span<const double> rates) {
  const auto height = [&](std::size_t at) {
    return (rates[at] - baseline.level) / baseline.margin(timeline.steps[at]);
  };
  std::vector<Episode> episodes;
  for (std::size_t at = 0; at < rates.size(); ++at) {
    Episode run{.first = at, .usual = baseline.level};
    double peak = 0;
    for (; at < rates.size() && height(at) > 0.5; ++at) {
      peak = std::max(peak, height(at));
      run.last = at;
      run.length += timeline.steps[at].length;
      run.level += rates[at] * timeline.steps[at].length;
    }
    if (peak <= 1) continue;
    run.level /= run.length;
    episodes.push_back(run);
  }
  return episodes;
}

bool is_rhythm(std::span<const Episode> episodes, const Timeline& timeline) {
  double quiet_since = timeline.steps.front().ago;
  for (const Episode& each : episodes) {
    if (quiet_since - timeline.steps[each.first].ago >= kLongestRhythm) return false;
    quiet_since = timeline.steps[each.last].ago - timeline.steps[each.last].seconds;
  }
  return episodes.size() >= 3 && quiet_since < kLongestRhythm;
}

std::optional<Episode> largest_above(const Baseline& baseline, const Timeline& timeline,
                                     std::span<const double> rates) {
  std::vector<Episode> episodes = episodes_above(baseline, timeline, rates);
  std::vector<bool> is_usual(rates.size());
  double usual_sum = 0;
  double usual_length = 0;
  for (std::size_t at = 0; at < rates.size(); ++at) {
    const auto next = std::ranges::lower_bound(episodes, at, {}, &Episode::last);
    if (next != episodes.end() && next->has(at)) continue;
    is_usual[at] = true;
    usual_sum += rates[at] * timeline.steps[at].length;
    usual_length += timeline.steps[at].length;
  }
  const auto later = std::ranges::find_if(episodes, [](auto& each) { return each.first > 0; });
  if (later == episodes.end() || usual_length < kLeastUsualSeconds) return std::nullopt;

  Episode largest = *std::ranges::max_element(later, episodes.end(), {}, &Episode::excess);
  const double half = largest.excess() / 2;
  std::erase_if(episodes, [&](const Episode& each) { return each.excess() < half; });
  if (is_rhythm(episodes, timeline)) return std::nullopt;
  largest.others = static_cast<int>(episodes.size()) - (episodes.front().first == 0 ? 2 : 1);
  largest.usual = usual_sum / usual_length;
  largest.is_usual = std::move(is_usual);
  return largest;
}

}  // namespace

std::optional<Episode> largest_episode(const Timeline& timeline, std::span<const double> rates,
                                       const Unusual& unusual) {
  std::vector<double> sorted{rates.begin(), rates.end()};
  std::ranges::sort(sorted);
  auto episode = largest_above({sorted, unusual.least_rise}, timeline, rates);

  // One that fills most of the history is itself the median, and must be set against the rest.
  sorted.resize((sorted.size() + 4) / 5);
  const auto long_one = largest_above({sorted, unusual.least_rise}, timeline, rates);
  if (long_one && long_one->others == 0 && long_one->length > timeline.steps.front().ago / 2.0) {
    episode = long_one;
  }
  return episode && episode->excess() >= unusual.least_excess ? episode : std::nullopt;
}

std::string period_of(const Timeline& timeline, const Episode& episode) {
  const Timeline::Step& last = timeline.steps[episode.last];
  const std::uint32_t from = timeline.steps[episode.first].ago;
  const std::uint32_t to = last.ago - last.seconds;
  return to == 0 ? fmt::format("in the last {} s", from)
                 : fmt::format("from {} to {} s ago", from, to);
}

}  // namespace profpack
