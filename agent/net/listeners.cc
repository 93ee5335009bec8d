#include "agent/net/listeners.h"

#include <fmt/format.h>
#include <grp.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>

#include "collectors/base/obstacle.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

constexpr int kFirstPassedDescriptor = 3;

std::string environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets any
  return value != nullptr ? value : "";
}

std::string default_socket() {
  const std::string folder = geteuid() == 0 ? "/run" : environment("XDG_RUNTIME_DIR");
  if (folder.empty()) {
    throw BadInput{"XDG_RUNTIME_DIR is not set, so there is no default socket; give --socket PATH"};
  }
  return folder + "/profpack.sock";
}

mode_t mode_of(const ListenOptions& options) {
  if (!options.socket_mode) return options.socket_group ? 0660 : 0600;
  const auto mode = parse_number<mode_t>(*options.socket_mode, 8);
  if (!mode || *mode > 0777) {
    throw BadInput{fmt::format("--socket-mode: '{}' is not an octal mode; write one like 0660",
                               *options.socket_mode)};
  }
  return *mode;
}

gid_t group_named(const std::string& name) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread yet
  if (const group* found = getgrnam(name.c_str())) return found->gr_gid;
  if (const auto number = parse_number<gid_t>(name)) return *number;
  throw BadInput{fmt::format("--socket-group: there is no group '{}'; see getent group", name)};
}

void remove_if_stale(const std::string& path, const sockaddr_un& address) {
  struct stat file{};
  if (lstat(path.c_str(), &file) != 0) return;
  if (!S_ISSOCK(file.st_mode)) {
    throw std::runtime_error{
        fmt::format("{} exists and is not a socket; choose another --socket", path)};
  }
  const UniqueFd trial{socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
  if (!trial) throw_errno("cannot open a socket");
  if (connect(trial.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 ||
      errno != ECONNREFUSED) {
    throw std::runtime_error{fmt::format(
        "{} is in use by a running program; stop that, or choose another --socket", path)};
  }
  unlink(path.c_str());
}

UniqueFd bind_tcp(const std::string& text) {
  const std::size_t colon = text.rfind(':');
  std::string host = colon == std::string::npos ? "" : text.substr(0, colon);
  const std::string port = text.substr(colon + 1);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  if (host.empty() || host == "localhost") host = "127.0.0.1";
  const addrinfo hints{.ai_flags = AI_NUMERICSERV | AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (!parse_number<std::uint16_t>(port) ||
      getaddrinfo(host.c_str(), port.c_str(), &hints, &found) != 0) {
    throw BadInput{fmt::format(
        "--listen: '{}' is not an IP address and port; write one like :6060 or 127.0.0.1:6060",
        text)};
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> address{found, &freeaddrinfo};
  UniqueFd listener{socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  const int on = 1;
  if (!listener || setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      bind(listener.get(), address->ai_addr, address->ai_addrlen) != 0) {
    throw std::runtime_error{
        fmt::format("cannot listen on {}: {}; choose another --listen", text, error_text(errno))};
  }
  return listener;
}

}  // namespace

std::string read_token(const std::string& path) { return read_one_word(path, "the token file"); }

sockaddr_un unix_address(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.empty() || path.size() >= sizeof address.sun_path) {
    throw BadInput{fmt::format("a socket's path must have 1 to {} bytes; choose another than '{}'",
                               sizeof address.sun_path - 1, path)};
  }
  path.copy(address.sun_path, path.size());
  return address;
}

Listeners::Listeners(const ListenOptions& options, bool has_target, bool is_service) {
  token_ = options.token_file ? read_token(*options.token_file) : options.token;
  if (is_service && environment("LISTEN_PID") == std::to_string(getpid())) {
    const int count = parse_number<int>(environment("LISTEN_FDS")).value_or(0);
    for (int index = 0; index < count; ++index) {
      adopt(UniqueFd{kFirstPassedDescriptor + index}, options, has_target);
    }
  }
  if (options.address) adopt(bind_tcp(*options.address), options, has_target);
  if (options.token_file && std::ranges::none_of(addresses_, [](const std::string& at) {
        return at.starts_with("http:");
      })) {
    throw BadInput{"--token-file guards only --listen; a socket is guarded by its mode and group"};
  }
  if (options.socket || sockets_.empty() || options.socket_group || options.socket_mode) {
    open_unix(options.socket ? *options.socket : default_socket(), options);
  }
}

// The group is set before `listen`, so nobody can connect under the wrong permissions.
void Listeners::open_unix(const std::string& path, const ListenOptions& options) {
  const sockaddr_un address = unix_address(path);
  const mode_t mode = mode_of(options);
  const gid_t group =
      options.socket_group ? group_named(*options.socket_group) : static_cast<gid_t>(-1);
  remove_if_stale(path, address);

  UniqueFd listener{socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  const mode_t mask = umask(~mode & 0777);
  const bool is_bound =
      listener &&
      bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
  umask(mask);
  if (!is_bound) {
    throw std::runtime_error{fmt::format("cannot make the socket {}: {}; choose another --socket",
                                         path, error_text(errno))};
  }
  if (lstat(path.c_str(), &socket_file_) == 0) socket_path_ = path;
  if (lchown(path.c_str(), static_cast<uid_t>(-1), group) != 0) {
    const std::string cause = error_text(errno);
    remove_socket_file();
    throw std::runtime_error{
        fmt::format("cannot give {} to that group: {}; choose one that you are in", path, cause)};
  }
  adopt(std::move(listener), options, true);
}

void Listeners::adopt(UniqueFd socket, const ListenOptions& options, bool has_target) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  if (getsockname(socket.get(), address, &size) != 0) {
    throw_errno("cannot use a socket that systemd passed");
  }
  std::string name = reinterpret_cast<const sockaddr_un*>(address)->sun_path;

  if (address->sa_family != AF_UNIX) {
    std::array<char, NI_MAXHOST> host{};
    std::array<char, NI_MAXSERV> port{};
    getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
                NI_NUMERICHOST | NI_NUMERICSERV);
    const std::string_view ip = host.data();
    name = fmt::format("http://{}:{}",
                       address->sa_family == AF_INET6 ? fmt::format("[{}]", ip) : host.data(),
                       port.data());
    if (!has_target) {
      throw BadInput{
          "--listen serves only a TARGET, since TCP does not say who is asking; give one"};
    }
    if (!ip.starts_with("127.") && ip != "::1" && !token_ && !options.no_token) {
      throw BadInput{fmt::format(
          "{} can be reached from other hosts; add --token-file FILE, or --no-token", name)};
    }
  }
  if (listen(socket.get(), SOMAXCONN) != 0) throw_errno("cannot listen on " + name);
  sockets_.push_back(std::move(socket));
  addresses_.push_back(std::move(name));
}

// Only if it is still ours: a newer agent may have put its own socket at that path.
void Listeners::remove_socket_file() const {
  struct stat file{};
  if (!socket_path_.empty() && lstat(socket_path_.c_str(), &file) == 0 &&
      file.st_ino == socket_file_.st_ino && file.st_mtim.tv_nsec == socket_file_.st_mtim.tv_nsec) {
    unlink(socket_path_.c_str());
  }
}

void notify_service_manager(std::string_view state) {
  const std::string path = environment("NOTIFY_SOCKET");
  const UniqueFd sender{socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
  if (!sender || path.empty() || path.size() >= sizeof(sockaddr_un::sun_path)) return;
  sockaddr_un address = unix_address(path);
  if (path.front() == '@') address.sun_path[0] = '\0';
  sendto(sender.get(), state.data(), state.size(), MSG_NOSIGNAL,
         reinterpret_cast<const sockaddr*>(&address),
         static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size()));
}

}  // namespace profpack
