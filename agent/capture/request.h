#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "agent/capture/rates.h"
#include "collectors/base/clock.h"
#include "collectors/inject/inject_settings.h"
#include "collectors/profiles/collector.h"

namespace profpack {

// One capture, checked and ready for the pipeline.
struct Request {
  std::vector<const Collector*> collectors;
  Duration cpu_window{};
  Duration trace_window{};
  CpuSettings cpu;
  bool may_signal_threads = false;
  std::optional<Duration> timeout;
  bool allows_stops = false;
  bool forbids_stops = false;  // even those that an agent was started to make
  bool with_children = true;
  bool with_args = false;
  bool anonymizes = false;
  bool reads_heap_first = false;  // for a target that may not outlive the CPU window
  std::set<pid_t> just_died;      // descendants whose heap is wanted as it stood
  bool names_collectors = false;
  bool observes = true;  // for findings and system/, which only a bundle has room for
  std::map<std::string, std::string> tags;
  std::optional<InjectSettings> injection;
  std::function<void(const Obstacle&)> on_not_injected;  // for the root, before any window
};

// The same as it was typed. Every way in fills one of these, so all take the same values.
struct RequestOptions {
  std::optional<std::string> cpu;
  std::optional<std::string> cpu_hz;
  std::optional<std::string> cpu_source;
  std::optional<std::string> timeout;
  std::vector<std::string> only;  // each a list with commas
  std::vector<std::string> skip;
  std::vector<std::string> tags;  // each key=value
  bool stop = false;
  bool no_stop = false;
  bool no_children = false;
  std::optional<std::string> trace;
  bool signal_threads = false;
  bool with_args = false;
  bool anonymize = false;
  std::optional<std::string> inject;
  bool stay = false;
  RateOptions inject_rates;
};

inline constexpr Duration kDefaultCpuWindow = 10s;

// Throws BadInput.
Request make_request(const RequestOptions& options, Duration default_cpu_window = kDefaultCpuWindow,
                     Duration default_trace_window = {});

}  // namespace profpack
