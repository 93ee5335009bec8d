#pragma once

#include <stop_token>
#include <string>

#include "agent/bundle/bundle.h"
#include "agent/capture/rates.h"
#include "agent/capture/request.h"
#include "agent/server/http.h"
#include "collectors/target/process_search.h"

namespace profpack {

// Asks an agent over its socket. Throws what the same work would throw locally: BadInput for wrong
// usage, and otherwise std::runtime_error with the agent's own words.
class AgentClient {
 public:
  explicit AgentClient(std::string socket_path) : socket_path_(std::move(socket_path)) {}

  // An empty `target` means the agent's own. After `cancel`, the bundle still comes.
  [[nodiscard]] Bundle capture(const TargetSpec& target, RequestOptions options,
                               const std::stop_token& cancel) const;

  [[nodiscard]] api::Rates change_rates(const TargetSpec& target, RateOptions change,
                                        bool with_children) const;

 private:
  [[nodiscard]] HttpResponse ask(std::string_view method, const std::string& url) const;

  std::string socket_path_;
};

}  // namespace profpack
