// The commands, each with its options as they were typed. They return the exit status, and throw
// BadInput for wrong usage and any other exception for a failure.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "region_layout.h"
#include "request.h"

namespace profpack {

enum ExitStatus : std::uint8_t {
  kSuccess = 0,
  kFailure = 1,
  kWrongUsage = 2,
  kIncomplete = 3,  // with --strict
};

struct OutputOptions {
  std::optional<std::string> file;
  bool force = false;
  bool strict = false;
  bool quiet = false;
};

struct RateOptions {
  std::optional<std::string> heap;
  std::optional<std::string> block;
  std::optional<std::string> mutex;

  [[nodiscard]] bool any() const { return heap || block || mutex; }

  // `rates`, with those that were given changed.
  [[nodiscard]] region::Rates applied_to(region::Rates rates) const;
};

struct CaptureOptions {
  std::string target;
  RequestOptions request;
  OutputOptions output;
};
int capture_command(const CaptureOptions& options);

struct RunOptions {
  std::vector<std::string> command;
  bool exec = false;
  RequestOptions request;
  OutputOptions output;
  RateOptions rates;
};
int run_command(const RunOptions& options);

struct RatesOptions {
  std::string target;
  RateOptions rates;
  bool on = false;
  bool off = false;
  bool no_children = false;
};
int rates_command(const RatesOptions& options);

}  // namespace profpack
