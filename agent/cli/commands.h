// The commands, each with its options as they were typed. They return the exit status, and throw
// BadInput for wrong usage and any other exception for a failure.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "listeners.h"
#include "rates.h"
#include "request.h"
#include "routes.h"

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

struct CaptureOptions {
  TargetSpec target;
  std::optional<std::string> agent;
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
  ListenOptions listen;
  bool with_args = false;
};
int run_command(const RunOptions& options);

struct ServeOptions {
  TargetSpec target;
  ListenOptions listen;
  AgentPolicy policy;
  bool quiet = false;
};
int serve_command(const ServeOptions& options);

struct RatesOptions {
  TargetSpec target;
  std::optional<std::string> agent;
  RateOptions rates;
  bool no_children = false;
};
int rates_command(const RatesOptions& options);

int doctor_command(const TargetSpec& target);

}  // namespace profpack
