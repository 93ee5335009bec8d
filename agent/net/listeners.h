#pragma once

#include <sys/stat.h>
#include <sys/un.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "collectors/base/io.h"

namespace profpack {

// The options as they were typed, not yet checked.
struct ListenOptions {
  std::optional<std::string> socket;
  std::optional<std::string> socket_group;
  std::optional<std::string> socket_mode;
  std::optional<std::string> address;
  std::optional<std::string> token_file;
  bool no_token = false;
  std::optional<std::string> token;  // given by the library, instead of a file

  [[nodiscard]] bool names_a_place() const { return socket || address; }
  [[nodiscard]] bool has_details() const {
    return socket_group || socket_mode || token_file || no_token;
  }
};

// The agent's listening sockets. A socket file that it made is removed with it.
class Listeners {
 public:
  // Opens those that the options name, and with `is_service` takes those that systemd passed and
  // otherwise falls back on the default socket. Call it while this process has one thread.
  // Throws BadInput for options that make no sense or are unsafe, and std::runtime_error otherwise.
  Listeners(const ListenOptions& options, bool has_target, bool is_service);
  Listeners(const Listeners&) = delete;
  Listeners& operator=(const Listeners&) = delete;
  ~Listeners() { remove_socket_file(); }

  [[nodiscard]] std::vector<UniqueFd>& sockets() { return sockets_; }
  [[nodiscard]] const std::vector<std::string>& addresses() const { return addresses_; }
  [[nodiscard]] const std::optional<std::string>& token() const { return token_; }

  void remove_socket_file() const;

 private:
  void open_unix(const std::string& path, const ListenOptions& options);
  void adopt(UniqueFd socket, const ListenOptions& options, bool has_target);

  std::vector<UniqueFd> sockets_;
  std::vector<std::string> addresses_;
  std::optional<std::string> token_;
  std::string socket_path_;
  struct stat socket_file_{};
};

// Throws unless the file holds exactly one token.
std::string read_token(const std::string& path);

// Throws BadInput if the path is too long for a socket.
sockaddr_un unix_address(const std::string& path);

// Tells systemd, if it started this process. Never fails.
void notify_service_manager(std::string_view state);

}  // namespace profpack
