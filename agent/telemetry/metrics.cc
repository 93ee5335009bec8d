#include "agent/telemetry/metrics.h"

#include <fmt/format.h>

#include "agent/bundle/bundle.h"
#include "agent/capture/pipeline.h"
#include "agent/report/alarms.h"

namespace profpack {

void Metrics::count_request(std::string_view route, unsigned status) {
  const std::scoped_lock lock{mutex_};
  ++requests_[fmt::format(R"({{route="{}",code="{}"}})", route, status)];
}

void Metrics::count_capture(const Capture& capture) {
  const std::scoped_lock lock{mutex_};
  for (const Outcome& outcome : capture.outcomes) {
    count_profile(outcome.name, outcome.status(), outcome.elapsed);
  }
  stops_ += capture.stops.count;
}

void Metrics::count_profiles(const manifest::Manifest& manifest) {
  const std::scoped_lock lock{mutex_};
  for (const manifest::Profile& profile : manifest.profiles()) {
    count_profile(profile.name(), profile.status(), profile.collect_ms() * 1ms);
  }
  stops_ += manifest.stops().count();
}

void Metrics::count_alarms(const manifest::Manifest& manifest) {
  const std::scoped_lock lock{mutex_};
  for (const Alarm& alarm : alarms_in(manifest)) {
    ++alarms_[fmt::format(R"({{kind="{}",severity="{}"}})", alarm.kind, name_of(alarm.severity))];
  }
}

void Metrics::count_profile(std::string_view name, std::string_view status, Duration elapsed) {
  ++profiles_[fmt::format(R"({{profile="{}",status="{}"}})", name, status)];
  collect_seconds_[fmt::format(R"({{profile="{}"}})", name)] +=
      std::chrono::duration<double>{elapsed}.count();
}

std::string Metrics::render(std::size_t active_captures, std::size_t cache_bytes) const {
  std::string text;
  const auto family = [&](std::string_view name, std::string_view help, const Series& series) {
    text += fmt::format("# HELP profpack_{0} {1}\n# TYPE profpack_{0} {2}\n", name, help,
                        name.ends_with("_total") ? "counter" : "gauge");
    for (const auto& [labels, value] : series) {
      text += fmt::format("profpack_{}{} {}\n", name, labels, value);
    }
  };
  const std::scoped_lock lock{mutex_};
  family("build_info", "The agent's version.",
         {{fmt::format(R"({{version="{}"}})", profpack_version()), 1}});
  family("requests_total", "Requests that have been answered.", requests_);
  family("profiles_total", "Profiles that were asked for, by outcome.", profiles_);
  family("alarms_total", "Alarms in the bundles of the agent's own targets.", alarms_);
  family("collect_seconds_total", "Time spent collecting, windows included.", collect_seconds_);
  family("ptrace_stops_total", "Threads of targets that were stopped for a moment.",
         {{"", stops_}});
  family("active_captures", "Requests that are reading a target now.",
         {{"", static_cast<double>(active_captures)}});
  family("symbol_cache_bytes", "Symbol and unwind tables kept between requests.",
         {{"", static_cast<double>(cache_bytes)}});
  return text;
}

}  // namespace profpack
