// agent/telemetry: counts of what the agent does, for Prometheus and for statsd.
#pragma once

#include <cstddef>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include "collectors/base/clock.h"
#include "proto/manifest.pb.h"

namespace profpack {

struct Capture;

// Counts what the agent does, with no label that names a caller or a target. Thread-safe.
class Metrics {
 public:
  // `route` is one of a fixed few, never the client's own text.
  void count_request(std::string_view route, unsigned status);
  void count_capture(const Capture& capture);
  void count_profiles(const manifest::Manifest& manifest);
  void count_alarms(const manifest::Manifest& manifest);

  // In Prometheus's text format.
  [[nodiscard]] std::string render(std::size_t active_captures, std::size_t cache_bytes) const;

 private:
  using Series = std::map<std::string, double>;  // by labels

  void count_profile(std::string_view name, std::string_view status, Duration elapsed);

  mutable std::mutex mutex_;
  Series requests_;
  Series profiles_;
  Series collect_seconds_;
  Series alarms_;
  double stops_ = 0;
};

}  // namespace profpack
