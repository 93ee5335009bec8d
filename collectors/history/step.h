// collectors/history: what --history keeps of a target's past, and how that is recorded.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "collectors/history/delay_counters.h"
#include "collectors/model/raw_profile.h"
#include "collectors/model/wall.h"

namespace profpack {

// Who, besides root, could ask about a process.
struct Audience {
  bool is_public = false;          // any caller, if it belongs to the agent's own target
  std::optional<uid_t> user;       // this one,
  std::uint64_t capabilities = 0;  // with these capabilities

  // Those who are in both.
  [[nodiscard]] Audience and_also(const Audience& other) const {
    return {is_public && other.is_public, user == other.user ? user : std::nullopt,
            capabilities | other.capabilities};
  }

  auto operator<=>(const Audience&) const = default;
};

// The whole tree's figures for some time.
struct Readings {
  struct Levels {
    std::uint64_t resident_bytes = 0;
    std::uint64_t threads = 0;
    std::uint64_t descriptors = 0;
  };

  Duration length{};             // less than that time, at the start or the end of a recording
  std::optional<Levels> levels;  // at its end
  Delays delays;

  void append(const Readings& later) {
    length += later.length;
    if (later.levels) levels = later.levels;
    for (std::size_t index = 0; index < delays.size(); ++index) {
      if (const auto& more = later.delays.at(index)) {
        delays.at(index) = delays.at(index).value_or(0ns) + *more;
      }
    }
  }
};

// Of a sample in the wall profile's form.
inline Duration cpu_in(const RawSample& sample) {
  const bool is_running = std::get<std::string>(sample.labels.front().value) == wall::kRunning;
  return Duration{is_running ? sample.values[0] : 0};
}

// One whole second of the monotonic clock, as it was recorded.
struct RawStep {
  std::int64_t second = 0;
  Readings readings;
  std::vector<RawSample> samples;       // as the wall profile has them
  std::map<pid_t, Audience> audiences;  // under pid 0, of all processes together
  Audience of_others;                   // processes that no reading saw
  std::vector<Obstacle> gaps;

  [[nodiscard]] const Audience& audience_of(pid_t pid) const {
    const auto found = audiences.find(pid);
    return found != audiences.end() ? found->second : of_others;
  }
};

}  // namespace profpack
