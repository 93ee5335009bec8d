#include "agent/library/client.h"

#include <poll.h>

#include <algorithm>
#include <cstring>

#include "agent/library/descriptor.h"
#include "agent/library/kernel.h"
#include "agent/library/launch.h"
#include "agent/library/sidecar_protocol.h"
#include "agent/library/text.h"

namespace profpack::library {
namespace {

// How long a sidecar may be silent before it counts as hung: before its greeting, after the window,
// and after a cancel. Naming the frames of a very large program can take minutes.
constexpr std::int64_t kGreetingPatience = 30 * kSecond;
constexpr std::int64_t kAnswerPatience = 600 * kSecond;
constexpr std::int64_t kCancelPatience = 30 * kSecond;

// A cancel token is a polled flag, so a signal handler can set it and it needs no descriptor.
constexpr int kCancelCheckMs = 10;
constexpr int kDeadlineCheckMs = 1000;

constinit Futex lock{};
constinit pid_t host = 0;  // the process that started the sidecar; a forked child needs its own
constinit Sidecar sidecar{};

class Connection {
 public:
  // False, with `errno` set, unless the sidecar itself has answered. Once it is dead, anyone may
  // take its address.
  bool open(const Sidecar& peer) {
    socket_.reset(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (socket_.get() < 0) return false;
    ucred credentials{};
    socklen_t size = sizeof credentials;
    if (connect(socket_.get(), reinterpret_cast<const sockaddr*>(&peer.address),
                peer.address_size) != 0 ||
        getsockopt(socket_.get(), SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0) {
      return false;
    }
    errno = ECONNREFUSED;
    deadline_ = monotonic_ns() + kGreetingPatience;
    char greeting = 0;
    return credentials.pid == peer.pid && receive(&greeting, 1) && greeting == protocol::kGreeting;
  }

  bool put(const Question& question, std::size_t size) {
    deadline_ = saturated_sum(monotonic_ns() + kAnswerPatience, question.window_ns);
    const protocol::MessageHeader header{size};
    const bool is_sent =
        send(&header, sizeof header) && std::ranges::all_of(question.words, [&](const char* word) {
          return send(word, std::strlen(word) + 1);
        });
    cancel_ = question.cancel;
    return is_sent;
  }

  bool receive(void* out, std::size_t size) {
    return transfer(POLLIN, size, [&](std::size_t done) {
      return recv(socket_.get(), static_cast<char*>(out) + done, size - done, 0);
    });
  }

 private:
  bool send(const void* bytes, std::size_t size) {
    return transfer(POLLOUT, size, [&](std::size_t done) {
      return ::send(socket_.get(), static_cast<const char*>(bytes) + done, size - done,
                    MSG_NOSIGNAL);
    });
  }

  bool transfer(short event, std::size_t size, auto move_some) {
    for (std::size_t done = 0; done < size;) {
      const ssize_t count = move_some(done);
      if (count == 0) errno = ECONNRESET;
      if (count > 0) {
        done += count;
      } else if ((errno != EAGAIN && errno != EINTR) || !wait_for(event)) {
        return false;
      }
    }
    return true;
  }

  bool wait_for(short event) {
    const std::int64_t now = monotonic_ns();
    if (cancel_ != nullptr && cancel_->is_requested) {
      shutdown(socket_.get(), SHUT_WR);
      deadline_ = std::min(deadline_, now + kCancelPatience);
      cancel_ = nullptr;
    }
    pollfd wanted{socket_.get(), event};
    const int ready = poll(&wanted, 1, cancel_ != nullptr ? kCancelCheckMs : kDeadlineCheckMs);
    errno = ETIMEDOUT;
    return ready > 0 || now < deadline_;
  }

  Descriptor socket_;
  std::int64_t deadline_ = 0;
  const profpack_cancel* cancel_ = nullptr;
};

bool has_peer_ended() { return errno == ECONNREFUSED || errno == ECONNRESET || errno == EPIPE; }

Status broken(const char* if_ended) {
  if (has_peer_ended()) return fail(PROFPACK_NO_SIDECAR, "%s", if_ended);
  if (errno == ETIMEDOUT) {
    return fail(PROFPACK_NO_SIDECAR,
                "the sidecar does not answer; kill it, and the next call starts another");
  }
  if (errno == EBADF) {
    return fail(PROFPACK_FAILED, "the program closed the call's descriptor; call again");
  }
  return fail(PROFPACK_NO_SIDECAR, "cannot talk to the sidecar: %m");
}

Status reach_sidecar(Connection& connection, bool may_start) {
  const Hold hold{lock};
  if (host != getpid()) {
    sidecar = {};
    host = getpid();
  }
  if (sidecar.pid != 0) {
    if (connection.open(sidecar)) return PROFPACK_OK;
    if (!has_peer_ended()) return broken("");
    forget(sidecar);
  }
  if (!may_start) return fail(PROFPACK_NO_SIDECAR, "no sidecar is running");
  if (const Status status = launch(sidecar)) return status;
  if (connection.open(sidecar)) return PROFPACK_OK;
  return broken("the sidecar ended as soon as it started; see whether `profpack --version` runs");
}

}  // namespace

Status ask(const Question& question, profpack_buffer& result) {
  constexpr const char* kDied = "the sidecar died during the call; the next call starts another";
  const Uncancelable uncancelable;
  result = {};
  std::size_t size = 0;
  for (const char* word : question.words) size += std::strlen(word) + 1;
  if (size > protocol::kMaxRequestBytes) {
    return fail(PROFPACK_BAD_INPUT, "a name, an address or a token is longer than 64 KiB");
  }

  Connection connection;
  if (const Status status = reach_sidecar(connection, question.starts_sidecar)) return status;
  protocol::MessageHeader reply{};
  if (!connection.put(question, size) || !connection.receive(&reply, sizeof reply)) {
    return broken(kDied);
  }
  Text body{static_cast<char*>(reply.size < SIZE_MAX ? std::malloc(reply.size + 1) : nullptr)};
  if (!body) return out_of_memory();
  if (!connection.receive(body.get(), reply.size)) return broken(kDied);
  body.get()[reply.size] = '\0';
  if (reply.status != PROFPACK_OK) {
    const bool is_known = reply.status <= PROFPACK_CANNOT_WRITE;
    return fail(is_known ? static_cast<Status>(reply.status) : PROFPACK_FAILED, "%s", body.get());
  }
  result = {body.release(), reply.size};
  return PROFPACK_OK;
}

Status ask(const Question& question) {
  Buffer unwanted;
  return ask(question, unwanted);
}

}  // namespace profpack::library
