#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "collectors/model/event.h"

namespace profpack {

// A target's figures at one poll, over all its processes. Each is empty where it is unknown.
struct Gauges {
  std::optional<double> resident_bytes;
  std::optional<double> resident_percent;  // of its cgroup's limit, or else of the machine's memory
  std::optional<double> cpu_percent;       // of one core
  std::optional<double> threads;
  std::optional<double> descriptors;
  std::optional<double> stalled_seconds;  // of its longest stall
  bool is_percent_of_machine = false;
};
using Gauge = std::optional<double> Gauges::*;

class GaugeReader {
 public:
  // `resident` is from a MemoryGauge, or 0 if no trigger needs it.
  Gauges read(const TreeUsage& usage, double resident, std::optional<std::uint64_t> memory_limit);

 private:
  void update_cpu(const TreeUsage& usage);

  std::map<pid_t, Duration> cpu_times_;
  Clock::time_point cpu_read_at_;
  std::optional<double> cpu_percent_;
};

// One --when, such as "rss>2GiB for 30s".
class Trigger {
 public:
  // Throws BadInput.
  explicit Trigger(std::string_view text);

  [[nodiscard]] Gauge gauge() const { return gauge_; }
  [[nodiscard]] const std::string& text() const { return text_; }
  [[nodiscard]] bool is_about_memory() const {
    return gauge_ == &Gauges::resident_bytes || gauge_ == &Gauges::resident_percent;
  }

  // Empty unless it is "stalled for ...".
  [[nodiscard]] std::optional<Duration> stall_length() const { return stall_length_; }

  // Call it at every poll. Describes the reading if it has held long enough and has cooled down.
  std::optional<std::string> check(const Gauges& gauges, Clock::time_point now);
  void cool_down_until(Clock::time_point time) { cool_at_ = time; }

 private:
  void parse_stall();
  void parse_threshold(std::string_view name, std::string_view value);
  [[nodiscard]] std::string describe(double value, const Gauges& gauges) const;

  std::string text_;
  Gauge gauge_ = nullptr;
  bool fires_above_ = true;
  bool includes_threshold_ = false;
  double threshold_ = 0;
  Duration must_hold_for_{};
  std::optional<Duration> stall_length_;

  std::optional<Clock::time_point> holds_since_;
  Clock::time_point cool_at_;
};

}  // namespace profpack
