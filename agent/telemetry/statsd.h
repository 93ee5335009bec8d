#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "collectors/base/clock.h"
#include "proto/manifest.pb.h"

namespace profpack {

struct Capture;

// Sends DogStatsD lines, and drops them rather than wait for the server. Thread-safe.
class Statsd {
 public:
  Statsd() = default;  // sends nothing

  // Throws BadInput.
  Statsd(const std::optional<std::string>& address, const std::map<std::string, std::string>& tags);

  // Of a bundle that was written: itself, its profiles and its alarms.
  void count_bundle(const manifest::Manifest& manifest) const;
  void count_failure(std::string_view cause) const;

  // Of a request over HTTP.
  void count_profiles(const Capture& capture) const;
  void count_bundle_reply() const;
  void count_alarms(const manifest::Manifest& manifest) const;

 private:
  class Endpoint;

  [[nodiscard]] std::string line(std::string_view metric, std::string_view value,
                                 std::string_view tag) const;
  [[nodiscard]] std::string profile_lines(std::string_view name, std::string_view status,
                                          Duration elapsed) const;
  [[nodiscard]] std::string alarm_lines(const manifest::Manifest& manifest) const;
  void send(std::string_view lines) const;

  std::shared_ptr<Endpoint> endpoint_;
  std::string tags_;
};

}  // namespace profpack
