// Finds the stretch of a history in which one figure was unusually high.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "agent/report/timeline.h"

namespace profpack {

struct Episode {
  std::size_t first = 0;  // steps
  std::size_t last = 0;
  double length = 0;           // in seconds
  double level = 0;            // the figure's mean in it,
  double usual = 0;            // and outside all episodes
  int others = 0;              // that were at least half as large
  std::vector<bool> is_usual;  // for each step, whether it lies outside all episodes

  [[nodiscard]] double excess() const { return (level - usual) * length; }
  [[nodiscard]] bool has(std::size_t step) const { return step >= first && step <= last; }
};

struct Unusual {
  double least_rise;    // above the usual level, in one second
  double least_excess;  // the rise, summed over the episode's seconds
};

// `rates` has a value for each step. Empty if nothing stands out, or if such episodes come so often
// that they are the program's rhythm. One that the history begins with has nothing before it to
// differ from, and is most often a start-up.
std::optional<Episode> largest_episode(const Timeline& timeline, std::span<const double> rates,
                                       const Unusual& unusual);

// "from 41 to 39 s ago", or "in the last 3 s".
std::string period_of(const Timeline& timeline, const Episode& episode);

}  // namespace profpack
