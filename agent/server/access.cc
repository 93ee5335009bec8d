#include "agent/server/access.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <nettle/base64.h>
#include <nettle/memops.h>
#include <strings.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "agent/capture/followed_target.h"
#include "collectors/base/io.h"

namespace profpack {
namespace {

// Capabilities count only in the namespace that they were given in.
bool shares_user_namespace(const Process& process) {
  const auto self = Process::open(getpid());
  const auto theirs = read_link_at(process.folder(), process.path_of("ns/user"));
  return self && theirs && theirs == read_link_at(self->folder(), "ns/user");
}

// Only ambient capabilities count, since the peer could borrow others by an exec after connecting.
std::uint64_t capabilities_of(const ucred& peer) try {
  const auto process = peer.uid != 0 ? Process::open(peer.pid) : nullptr;
  const auto has = process ? process->credentials() : std::nullopt;
  const bool has_any = has && has->user == peer.uid && has->ambient_capabilities != 0 &&
                       shares_user_namespace(*process);
  return has_any ? has->ambient_capabilities : 0;
} catch (const std::system_error&) {
  return 0;  // running out of descriptors must not end the loop that accepts
}

std::string address_of_peer(int socket) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  std::array<char, NI_MAXHOST> host{};
  if (getpeername(socket, address, &size) != 0) return {};
  getnameinfo(address, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  return host.data();
}

// By inode, since in another mount namespace one path is another file.
std::optional<std::pair<dev_t, ino_t>> program_of(const Process& process) {
  struct stat file{};
  if (fstatat(process.folder(), process.path_of("exe").c_str(), &file, 0) != 0) return std::nullopt;
  return std::pair{file.st_dev, file.st_ino};
}

bool runs_interpreter(const Process& process) {
  constexpr std::array<std::string_view, 22> kInterpreters{
      "bash", "beam.smp", "busybox", "bun",  "dash",   "deno", "dotnet", "java",
      "ksh",  "lua",      "luajit",  "node", "nodejs", "perl", "php",    "platform-python",
      "pypy", "python",   "ruby",    "sh",   "tclsh",  "zsh"};
  const std::string path = read_link_at(process.folder(), process.path_of("exe")).value_or("");
  const std::string_view name = file_name_of(without_deleted_suffix(path));
  const std::string_view stem = name.substr(0, name.find_first_of("0123456789"));
  return std::ranges::count(kInterpreters, stem) > 0;
}

std::string decode_base64(std::string_view text) {
  base64_decode_ctx context{};
  base64_decode_init(&context);
  std::string bytes(BASE64_DECODE_LENGTH(text.size()), '\0');
  std::size_t size = 0;
  const int is_valid = base64_decode_update(
      &context, &size, reinterpret_cast<std::uint8_t*>(bytes.data()), text.size(), text.data());
  bytes.resize(is_valid != 0 ? size : 0);
  return bytes;
}

// pprof cannot send a bearer token, but does send a password that is in its URL.
std::string secret_in(std::string_view authorization) {
  const std::string scheme{take_word(authorization)};
  const std::string_view value = take_word(authorization);
  if (strcasecmp(scheme.c_str(), "Bearer") == 0) return std::string{value};
  if (strcasecmp(scheme.c_str(), "Basic") != 0) return {};
  const std::string pair = decode_base64(value);
  return pair.substr(pair.find(':') + 1);
}

// Guards against DNS rebinding: such a page still sends its own name as the Host.
bool is_address_or_localhost(std::string_view host) {
  const bool is_v6 = host.starts_with('[');
  const std::string name{is_v6 ? host.substr(1, host.find(']') - 1)
                               : host.substr(0, host.find(':'))};
  in6_addr address{};
  return inet_pton(is_v6 ? AF_INET6 : AF_INET, name.c_str(), &address) == 1 ||
         strcasecmp(name.c_str(), "localhost") == 0;
}

}  // namespace

Caller identify_caller(int socket) {
  const auto peer = peer_of(socket);
  if (!peer) return {.address = address_of_peer(socket)};
  return {peer->uid, capabilities_of(*peer)};
}

ProcessFilter own_processes_of(const Caller& caller) {
  return [caller](const Process& process) {
    return caller.user &&
           (*caller.user == 0 || is_within(process, *caller.user, caller.capabilities, true));
  };
}

ProcessFilter own_programs_of(const Process& target) {
  // An interpreter's program is its script, which only a fork is known to share.
  const auto image = runs_interpreter(target) ? std::optional{target.image_mark()} : std::nullopt;
  return [pid = target.pid(), program = program_of(target), image](const Process& process) {
    if (process.pid() == pid || is_within(process, 0, ~std::uint64_t{0}, false)) return true;
    return program && program_of(process) == program && (!image || process.image_mark() == image);
  };
}

void check_network_request(const HttpRequest& request, const std::optional<std::string>& token) {
  if (token) {
    const std::string secret = secret_in(request.authorization);
    if (secret.size() != token->size() ||
        memeql_sec(secret.data(), token->data(), secret.size()) == 0) {
      throw HttpError{
          401,
          "this agent needs its token; send the header Authorization: Bearer TOKEN",
          {{"WWW-Authenticate", "Bearer realm=\"profpack\", Basic realm=\"profpack\""}}};
    }
  } else if (!is_address_or_localhost(request.host)) {
    throw HttpError{403, "without a token, the Host header must be an address or localhost"};
  }
  if (!request.origin.empty() && request.method != "GET" && request.method != "HEAD") {
    throw HttpError{403, "a web page may not send this request"};
  }
}

}  // namespace profpack
