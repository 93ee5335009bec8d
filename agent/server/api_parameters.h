// The parameters of the /v1 routes. The agent reads them and its client writes them from these
// same lists, so the two cannot drift apart.
#pragma once

#include "agent/capture/rates.h"
#include "agent/capture/request.h"
#include "collectors/target/process_search.h"

namespace profpack {

// A pidfile is not among them: the agent would open it with its own rights. The client reads it.
void for_each_parameter(TargetSpec& target, auto visit) {
  visit("target", target.pid_or_name);
  visit("unit", target.unit);
  visit("cgroup", target.cgroup);
  visit("uid", target.user);
  visit("service", target.is_service);
}

void for_each_parameter(RequestOptions& options, auto visit) {
  visit("cpu", options.cpu);
  visit("cpu_hz", options.cpu_hz);
  visit("cpu_source", options.cpu_source);
  visit("trace", options.trace);
  visit("signal_threads", options.signal_threads);
  visit("timeout", options.timeout);
  visit("only", options.only);
  visit("skip", options.skip);
  visit("tag", options.tags);
  visit("stop", options.stop);
  visit("no_stop", options.no_stop);
  visit("no_children", options.no_children);
  visit("with_args", options.with_args);
  visit("with_data", options.with_data);
  visit("anonymize", options.anonymize);
  visit("inject", options.inject);
  visit("stay", options.stay);
  visit("heap_rate", options.inject_rates.heap);
  visit("block_rate", options.inject_rates.block);
  visit("mutex_fraction", options.inject_rates.mutex);
}

void for_each_parameter(RateOptions& options, auto visit) {
  visit("heap_rate", options.heap);
  visit("block_rate", options.block);
  visit("mutex_fraction", options.mutex);
  visit("on", options.on);
  visit("off", options.off);
}

}  // namespace profpack
