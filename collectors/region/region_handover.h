// How a probe hands its region to `profpack run`, so that it outlasts even a process that dies at
// once: the probe connects to an abstract socket, and sends a token with the region's descriptor.
// Datagrams would be simpler, but in a container their queue holds only ten.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <cstdint>
#include <string_view>

namespace profpack::region {

class AgentAddress {
 public:
  static AgentAddress of_inbox(std::uint64_t inbox) { return {"profpack-run-", inbox}; }

  // For crashes: see crash_layout.h. `watched` is a pid in its own namespace.
  static AgentAddress of_watcher(std::uint64_t watched, unsigned slot) {
    return {"profpack-watch-", watched << 4 | slot};
  }

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&address_); }
  [[nodiscard]] socklen_t size() const { return size_; }

 private:
  AgentAddress(std::string_view prefix, std::uint64_t number) {
    char* out = &address_.sun_path[1];
    for (const char letter : prefix) *out++ = letter;
    for (int shift = 60; shift >= 0; shift -= 4) *out++ = "0123456789abcdef"[number >> shift & 15];
    size_ = static_cast<socklen_t>(out - reinterpret_cast<char*>(&address_));
  }

  sockaddr_un address_{.sun_family = AF_UNIX};
  socklen_t size_;
};

}  // namespace profpack::region
