// Asks an agent over its socket. Throws what the same work would throw locally: BadInput for wrong
// usage, and otherwise std::runtime_error with the agent's own words.
#pragma once

#include <stop_token>
#include <string>

#include "agent/bundle/bundle.h"
#include "agent/capture/rates.h"
#include "agent/capture/request.h"
#include "collectors/target/process_search.h"

namespace profpack {

// An empty `target` means the agent's own. After `cancel`, the bundle still comes.
Bundle capture_by_agent(const std::string& socket_path, const TargetSpec& target,
                        RequestOptions options, const std::stop_token& cancel);

api::Rates change_rates_by_agent(const std::string& socket_path, const TargetSpec& target,
                                 RateOptions change, bool with_children);

}  // namespace profpack
