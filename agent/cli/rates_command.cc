#include <fmt/format.h>

#include "agent/cli/common_options.h"
#include "agent/cli/console.h"
#include "agent/cli/interrupts.h"
#include "agent/server/agent_client.h"
#include "collectors/base/text.h"
#include "collectors/base/units.h"
#include "collectors/feed/session.h"
#include "proto/api.pb.h"

namespace profpack {
namespace {

constexpr auto kExamples = R"(Examples:
  profpack rates redis-server
  profpack rates redis-server --heap-rate 64KiB
  profpack rates 812 --off)";

struct RatesOptions {
  TargetSpec target;
  std::optional<std::string> agent;
  RateOptions rates;
  bool no_children = false;
};

api::Rates change_here(const RatesOptions& options) {
  Session session{await_target(options.target), {.with_children = !options.no_children}};
  return change_rates(session.tree(), options.rates);
}

std::uint64_t whole(double number) {
  return static_cast<std::uint64_t>(std::clamp(number, 0.0, 9e18));
}

int show_or_set(const RatesOptions& options) {
  check_target(options.target, !options.agent);
  std::ignore = options.rates.applied_to({});  // a bad value is refused before anything changes
  prepare_agent_process();
  const api::Rates rates = options.agent
                               ? change_rates_by_agent(*options.agent, options.target,
                                                       options.rates, !options.no_children)
                               : change_here(options);

  constexpr std::string_view kRow = "{:<9}{:<17}{:<11}{:<12}{}\n";
  fmt::print(kRow, "pid", "process", "heap-rate", "block-rate", "mutex-fraction");
  for (const api::Rates::Process& process : rates.processes()) {
    fmt::print(kRow, process.pid(), printable(process.name()),
               exact_size(whole(process.heap_rate_bytes())),
               exact_duration(Duration{whole(process.block_rate_ns())}),
               whole(process.mutex_fraction()));
  }
  for (const std::string& message : rates.missing()) print_message(message);
  return kSuccess;
}

}  // namespace

Command rates_command() {
  const auto options = std::make_shared<RatesOptions>();
  const Options switches{
      {"off", &options->rates.off, "", "Set all three rates to 0", 0, "switch"},
      {"on", &options->rates.on, "", "Restore the rates from before --off", 0, "switch"}};
  return {.name = "rates",
          .summary = "Show or set the sampling rates of a process with the probe",
          .examples = kExamples,
          .options = options_of(options->target) + Options{agent_option(options->agent)} +
                     options_of(options->rates) + switches +
                     Options{{"no-children", &options->no_children, "",
                              "Leave out the target's descendants"}},
          .run = [options] { return show_or_set(*options); }};
}

}  // namespace profpack
