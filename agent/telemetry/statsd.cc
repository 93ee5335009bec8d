#include "agent/telemetry/statsd.h"

#include <fmt/format.h>
#include <netdb.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <mutex>

#include "agent/capture/pipeline.h"
#include "agent/net/listeners.h"
#include "agent/report/alarms.h"
#include "collectors/base/obstacle.h"
#include "collectors/base/task.h"

namespace profpack {
namespace {

constexpr std::size_t kMostDatagramBytes = 1432;
constexpr Duration kFirstLookupPatience = 100ms;
constexpr Duration kLookupInterval = 1min;

struct Address {
  sockaddr_storage storage{};
  socklen_t size = 0;
};

// Prefers IPv4, which is where statsd servers listen.
Address look_up(const std::string& host, const std::string& port) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_DGRAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), port.c_str(), &hints, &found) != 0 || found == nullptr) return {};
  const addrinfo* best = found;
  while (best != nullptr && best->ai_family != AF_INET) best = best->ai_next;
  if (best == nullptr) best = found;
  Address address{.size = best->ai_addrlen};
  std::memcpy(&address.storage, best->ai_addr, address.size);
  freeaddrinfo(found);
  return address;
}

UniqueFd connect_to(const Address& address, int type) {
  UniqueFd line{socket(address.storage.ss_family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)};
  const auto* place = reinterpret_cast<const sockaddr*>(&address.storage);
  return line && connect(line.get(), place, address.size) == 0 ? std::move(line) : UniqueFd{};
}

// The format has no way to escape its own punctuation.
std::string as_tag(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char letter) { return letter < ' ' || letter == ',' || letter == '|'; },
      '_');
  return text;
}

}  // namespace

class Statsd::Endpoint {
 public:
  explicit Endpoint(const std::string& typed) {
    std::string_view rest = typed;
    bool is_path = rest.find('/') != std::string_view::npos;
    for (const std::string_view scheme :
         {"udp://", "unix://", "unixgram://", "unixstream://", "unix:"}) {
      if (!rest.starts_with(scheme)) continue;
      rest.remove_prefix(scheme.size());
      is_path = scheme != "udp://";
    }
    if (rest.empty() || rest.find("://") != std::string_view::npos ||
        !(is_path ? take_path(rest) : take_host(rest))) {
      throw BadInput{
          fmt::format("--statsd: '{}' is not an address; write one like 127.0.0.1:8125 or "
                      "unix:///run/statsd.sock",
                      typed)};
    }
  }

  void send(std::string_view lines) {
    const Address address = current_address();
    UniqueFd line = connect_to(address, SOCK_DGRAM);
    const bool is_stream = !line && errno == EPROTOTYPE;
    if (is_stream) line = connect_to(address, SOCK_STREAM);
    while (line && !lines.empty()) {
      const std::size_t last =
          lines.rfind('\n', std::max(kMostDatagramBytes - 1, lines.find('\n')));
      const auto size = static_cast<std::uint32_t>(last + 1);
      std::string payload{reinterpret_cast<const char*>(&size), is_stream ? sizeof size : 0};
      payload += lines.substr(0, size);
      lines.remove_prefix(size);
      if (::send(line.get(), payload.data(), payload.size(), MSG_NOSIGNAL) != std::ssize(payload))
        return;
    }
  }

 private:
  bool take_path(std::string_view path) {
    const sockaddr_un address = unix_address(std::string{path});
    std::memcpy(&address_.storage, &address, sizeof address);
    address_.size = sizeof address;
    return true;
  }

  bool take_host(std::string_view text) {
    const std::size_t colon = text.ends_with(']') ? std::string_view::npos : text.rfind(':');
    if (colon != std::string_view::npos) port_ = text.substr(colon + 1);
    text = text.substr(0, colon);
    if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
    if (parse_number<std::uint16_t>(text)) port_ = std::exchange(text, {});
    host_ = text.empty() ? "127.0.0.1" : text;
    return parse_number<std::uint16_t>(port_).value_or(0) != 0;
  }

  // A name server can take as long as it likes, so it is asked on a thread that may be left behind.
  Address current_address() {
    const std::scoped_lock lock{mutex_};
    const bool is_first = looked_up_at_ == Clock::time_point{};
    if (!host_.empty() && !lookup_.valid() &&
        (is_first || Clock::now() - looked_up_at_ > kLookupInterval)) {
      lookup_ = start_task<Address>("statsd-lookup", std::bind_front(look_up, host_, port_));
      looked_up_at_ = Clock::now();
    }
    if (lookup_.valid() &&
        lookup_.wait_for(is_first ? kFirstLookupPatience : 0ns) == std::future_status::ready) {
      if (const Address found = lookup_.get(); found.size != 0) address_ = found;
    }
    return address_;
  }

  std::string host_;  // empty for a Unix socket
  std::string port_ = "8125";
  std::mutex mutex_;
  Address address_;
  std::future<Address> lookup_;
  Clock::time_point looked_up_at_;
};

Statsd::Statsd(const std::optional<std::string>& address,
               const std::map<std::string, std::string>& tags)
    : endpoint_(address ? std::make_shared<Endpoint>(*address) : nullptr) {
  for (const auto& [key, value] : tags) tags_ += fmt::format(",{}:{}", as_tag(key), as_tag(value));
}

void Statsd::count_bundle(const manifest::Manifest& manifest) const {
  std::string lines;
  for (const manifest::Profile& profile : manifest.profiles()) {
    lines += profile_lines(profile.name(), profile.status(), profile.collect_ms() * 1ms);
  }
  send(lines + alarm_lines(manifest) + line("bundles", "1|c", "cause:" + manifest.cause().kind()));
}

void Statsd::count_failure(std::string_view cause) const {
  send(line("failures", "1|c", fmt::format("cause:{}", cause)));
}

void Statsd::count_profiles(const Capture& capture) const {
  std::string lines;
  for (const Outcome& outcome : capture.outcomes) {
    lines += profile_lines(outcome.name, outcome.status(), outcome.elapsed);
  }
  send(lines);
}

void Statsd::count_bundle_reply() const { send(line("bundles", "1|c", "cause:request")); }

void Statsd::count_alarms(const manifest::Manifest& manifest) const {
  if (const std::string lines = alarm_lines(manifest); !lines.empty()) send(lines);
}

std::string Statsd::alarm_lines(const manifest::Manifest& manifest) const {
  std::string lines;
  for (const Alarm& alarm : alarms_in(manifest)) {
    lines += line("alarms", "1|c",
                  fmt::format("kind:{},severity:{}", as_tag(alarm.kind), name_of(alarm.severity)));
  }
  return lines;
}

std::string Statsd::line(std::string_view metric, std::string_view value,
                         std::string_view tag) const {
  return fmt::format("profpack.{}:{}|#{}{}\n", metric, value, tag, tags_);
}

// A profile that was not collected has no time, which would only pull the average down.
std::string Statsd::profile_lines(std::string_view name, std::string_view status,
                                  Duration elapsed) const {
  const std::string tag = "profile_type:" + as_tag(std::string{name});
  if (status == "failed" || status == "unavailable") {
    return line("missing_profiles", "1|c", fmt::format("{},status:{}", tag, status));
  }
  return line("collect_time", fmt::format("{:.6f}|ms", elapsed / 1.0ms), tag);
}

void Statsd::send(std::string_view lines) const {
  try {
    if (endpoint_) endpoint_->send(lines);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): no thread, so no lines
  }
}

}  // namespace profpack
