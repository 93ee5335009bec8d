// agent/server: the HTTP server of `profpack serve`: its routes, access rules, limits and client.
#pragma once

#include <stop_token>
#include <string>
#include <vector>

#include "agent/net/listeners.h"
#include "agent/server/routes.h"

namespace profpack {

// The agent: listening sockets, and the routes behind them.
class Server {
 public:
  // Connections queue up from here on. Make it while this process has one thread.
  Server(const ListenOptions& options, const TargetSpec& target, AgentPolicy policy,
         bool is_service);

  // Where it listens and what it serves, one line each.
  std::vector<std::string> describe();

  // Until `stop`, which ends open windows early; their replies are still delivered.
  void run(const std::stop_token& stop);

  [[nodiscard]] Agent& agent() { return agent_; }

  // For an exit that skips destructors.
  void remove_socket_file() const { listeners_.remove_socket_file(); }

 private:
  Listeners listeners_;
  Agent agent_;
};

}  // namespace profpack
