#include <poll.h>
#include <sys/socket.h>

#include <thread>

#include "agent/library/sidecar_protocol.h"
#include "agent/sidecar/service.h"
#include "collectors/base/obstacle.h"

namespace profpack {
namespace {

void receive(const UniqueFd& socket, void* out, std::size_t size) {
  for (std::size_t done = 0; done < size;) {
    const ssize_t count = recv(socket.get(), static_cast<char*>(out) + done, size - done, 0);
    if (count <= 0) throw BadInput{"the request was cut short"};
    done += count;
  }
}

Words read_request(const UniqueFd& socket) {
  protocol::MessageHeader header{};
  receive(socket, &header, sizeof header);
  if (header.size > protocol::kMaxRequestBytes) throw BadInput{"the request is too long"};
  std::string bytes(header.size, '\0');
  receive(socket, bytes.data(), bytes.size());
  Words words;
  for (std::size_t at = 0; at < bytes.size(); at += words.back().size() + 1) {
    words.emplace_back(&bytes[at]);
  }
  return words;
}

void reply(const UniqueFd& socket, profpack_status status, std::string_view body) {
  const protocol::MessageHeader header{body.size(), status};
  const std::string_view head{reinterpret_cast<const char*>(&header), sizeof header};
  for (std::string_view part : {head, body}) {
    while (!part.empty()) {
      const ssize_t count = send(socket.get(), part.data(), part.size(), MSG_NOSIGNAL);
      if (count < 0) return;
      part.remove_prefix(count);
    }
  }
}

// Requests a stop when the library shuts down its side.
class CancelWatch {
 public:
  explicit CancelWatch(const UniqueFd& socket)
      : socket_(socket.get()), watcher_([this] {
          pollfd event{socket_, POLLRDHUP};
          while (poll(&event, 1, -1) < 0 && errno == EINTR) {
          }
          source_.request_stop();
        }) {}
  CancelWatch(const CancelWatch&) = delete;
  CancelWatch& operator=(const CancelWatch&) = delete;
  ~CancelWatch() { shutdown(socket_, SHUT_RD); }

  [[nodiscard]] std::stop_token token() const { return source_.get_token(); }

 private:
  int socket_;
  std::stop_source source_;
  std::jthread watcher_;
};

}  // namespace

void answer_call(const UniqueFd& socket, Service& service) noexcept {
  try {
    const Words request = read_request(socket);
    const CancelWatch cancel{socket};
    reply(socket, PROFPACK_OK, service.answer(request, cancel.token()));
  } catch (const CallFailure& error) {
    reply(socket, error.status, error.what());
  } catch (const BadInput& error) {
    reply(socket, PROFPACK_BAD_INPUT, error.what());
  } catch (const Unavailable& error) {
    reply(socket, PROFPACK_UNAVAILABLE, error.what());
  } catch (const std::exception& error) {
    reply(socket, PROFPACK_FAILED, error.what());
  }
}

}  // namespace profpack
