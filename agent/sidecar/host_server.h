#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <thread>

#include "agent/server/server.h"

namespace profpack {

// How long a sidecar may take to notice that its host has called exec.
inline constexpr Duration kHostCheckInterval = 200ms;

// The agent's HTTP server for the host, on a thread of its own, for as long as this lives.
class HostServer {
 public:
  // `flags` are those of profpack_options. Throws BadInput, or std::runtime_error.
  HostServer(const TargetSpec& host, const std::string& address, const std::string& token,
             std::uint64_t flags);

  // HOST:PORT, as it was bound.
  [[nodiscard]] const std::string& address() const { return address_; }

 private:
  std::unique_ptr<Server> server_;
  std::string address_;
  std::jthread thread_;
};

}  // namespace profpack
