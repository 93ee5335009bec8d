#pragma once

#include <stop_token>
#include <string>

#include "bundle.h"
#include "http.h"
#include "process_search.h"
#include "rates.h"
#include "request.h"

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
