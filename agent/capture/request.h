// agent/capture: turns a request into profiles, and those into the contents of a bundle.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/capture/rates.h"
#include "collectors/profiles/request.h"

namespace profpack {

// A request as it was typed. The command line and the API both fill one, so they take like values.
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
  bool with_data = false;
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
