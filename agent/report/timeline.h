// A history as its readers need it: the steps of a `recent` profile, each with its gauges and its
// samples. Whatever a bundle holds, the steps are in order and apart, and the figures in range.
#pragma once

#include <limits>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "agent/bundle/times.h"
#include "agent/report/stacks.h"

namespace profpack {

struct Timeline {
  static constexpr std::size_t kWallColumn = 0;
  static constexpr std::size_t kCpuColumn = 1;
  static constexpr std::size_t kBusyColumn = 2;
  static constexpr double kUnknown = std::numeric_limits<double>::quiet_NaN();

  struct Step {
    std::uint32_t ago = 0;  // when it began, in seconds before the end
    std::uint32_t seconds = 0;
    double length = 0;  // in seconds that were recorded: the first and the last differ
    std::vector<std::uint32_t> samples;  // indexes into the profile's

    // How many threads, on average, ran, waited for a CPU, and waited in the middle of their work.
    double running = 0;
    double runnable = 0;
    double blocked = 0;
    // At its end.
    double resident_bytes = kUnknown;
    double threads = kUnknown;
    double descriptors = kUnknown;
    // Shares of its length.
    double throttled = kUnknown;
    double cpu_pressure = kUnknown;
    double memory_pressure = kUnknown;
    double io_pressure = kUnknown;
  };

  std::vector<Step> steps;    // oldest first; never empty
  std::optional<Moment> end;  // if the bundle has the gauges
};

// Whether a profile has the columns of `recent`. A sum of histories has them, but no timeline.
bool is_history(const Stacks& stacks);

// Empty unless `stacks` is one history, whose samples all tell their time. Without a readable
// system/history.json, it has only what the samples show.
std::optional<Timeline> timeline_of(const Contents& contents, const Stacks& stacks);

// Whether a sample is a wait in the middle of work. A single long wait for a lock is one too,
// though its state is "blocked" only if it repeats.
bool is_blocked(const Stacks& stacks, const Stacks::Sample& sample);

// "190%", of one core.
std::string cores_text(double cores);

// A gauge as a line of text, for a terminal.
struct Chart {
  std::string name;
  std::string line;  // "___.:|:.____  at most 190%"
};
// CPU, and memory if that changed.
std::vector<Chart> charts_of(const Timeline& timeline);

// TimelineData of web/types.d.ts. Steps are joined until it fits `most_bytes`.
std::string timeline_json(Timeline timeline, const Stacks& stacks,
                          std::span<const std::uint32_t> row_of_sample, std::size_t most_bytes);

}  // namespace profpack
