#include "agent/sidecar/host_server.h"

#include <profpack/c_api.h>

#include <array>

#include "collectors/base/obstacle.h"

namespace profpack {
namespace {

// The server's messages name the options of `profpack serve`.
std::string in_library_terms(std::string message) {
  using Terms = std::pair<std::string_view, std::string_view>;
  constexpr std::array<Terms, 2> kTerms{
      {{"--listen", "-pprof"},
       {"add --token-file FILE, or --no-token", "set the option token, or no_token"}}};
  for (const auto& [theirs, ours] : kTerms) {
    if (const std::size_t at = message.find(theirs); at != std::string::npos) {
      message.replace(at, theirs.size(), ours);
    }
  }
  return message;
}

// After an exec of the host, the sidecar of its last image may hold the port for a moment more.
std::unique_ptr<Server> bind_patiently(const ListenOptions& options, const TargetSpec& host,
                                       const AgentPolicy& policy) {
  for (const auto deadline = Clock::now() + 4 * kHostCheckInterval;;) {
    try {
      return std::make_unique<Server>(options, host, policy, false);
    } catch (const BadInput& error) {
      throw BadInput{in_library_terms(error.what())};
    } catch (const std::runtime_error& error) {
      if (Clock::now() > deadline) throw std::runtime_error{in_library_terms(error.what())};
      std::this_thread::sleep_for(kHostCheckInterval / 4);
    }
  }
}

}  // namespace

HostServer::HostServer(const TargetSpec& host, const std::string& address, const std::string& token,
                       std::uint64_t flags) {
  ListenOptions options{.address = address, .no_token = (flags & PROFPACK_NO_TOKEN) != 0};
  if (token.find_first_of(" \t\r\n") != std::string::npos) {
    throw BadInput{"the token has white space in it; take that out"};
  }
  if (!token.empty()) options.token = token;
  server_ = bind_patiently(
      options, host, {.with_children = false, .with_args = (flags & PROFPACK_WITH_ARGS) != 0});
  const std::string listening_on = server_->describe().back();
  address_ = listening_on.substr(listening_on.rfind('/') + 1);
  thread_ = std::jthread{[this](const std::stop_token& stop) { server_->run(stop); }};
}

}  // namespace profpack
