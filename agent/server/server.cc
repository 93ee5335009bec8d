#include "agent/server/server.h"

#include <fmt/format.h>
#include <malloc.h>

#include "agent/server/http.h"

namespace profpack {

Server::Server(const ListenOptions& options, const TargetSpec& target, AgentPolicy policy,
               bool is_service)
    : listeners_(options, target.is_given(), is_service),
      agent_(target, std::move(policy), listeners_.token()) {}

std::vector<std::string> Server::describe() {
  std::vector<std::string> lines;
  try {
    lines.push_back(agent_.targets.has_served_target()
                        ? fmt::format("serving pid {}", agent_.targets.served().root->pid())
                        : "serving each caller's own processes, under /pid/PID/debug/pprof/");
  } catch (const HttpError& error) {
    lines.push_back(fmt::format("{}. Requests fail until it runs", error.what()));
  }
  for (const std::string& address : listeners_.addresses()) {
    lines.push_back("listening on " + address);
  }
  return lines;
}

void Server::run(const std::stop_token& stop) {
  const std::stop_callback on_stop{stop, [this] { remove_socket_file(); }};
  const auto free_memory = [this] {
    agent_.symbols.trim();
    malloc_trim(0);
  };
  serve_http(listeners_.sockets(),
             {std::bind_front(route, std::ref(agent_)), free_memory, SymbolCache::kMaxIdleTime},
             stop);
}

}  // namespace profpack
