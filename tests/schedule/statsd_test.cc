#include <fmt/format.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

#include "agent/net/listeners.h"
#include "unattended.h"

namespace profpack::test {
namespace {

class Listener {
 public:
  explicit Listener(const std::string& kind)
      : is_stream_(kind == "unixstream"),
        socket_(
            socket(kind == "udp" ? AF_INET : AF_UNIX, is_stream_ ? SOCK_STREAM : SOCK_DGRAM, 0)) {
    const timeval patience{.tv_sec = 60};
    setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    if (kind == "udp") {
      sockaddr_in place{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
      socklen_t size = sizeof place;
      REQUIRE(bind(socket_.get(), reinterpret_cast<sockaddr*>(&place), size) == 0);
      getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&place), &size);
      address = fmt::format("127.0.0.1:{}", ntohs(place.sin_port));
      return;
    }
    const sockaddr_un place = unix_address("statsd.sock");
    REQUIRE(bind(socket_.get(), reinterpret_cast<const sockaddr*>(&place), sizeof place) == 0);
    listen(socket_.get(), 0);
  }

  [[nodiscard]] std::string receive() const {
    const UniqueFd line{is_stream_ ? accept(socket_.get(), nullptr, nullptr) : dup(socket_.get())};
    std::array<char, 8192> buffer{};
    std::uint32_t size = buffer.size();
    if (is_stream_) REQUIRE(recv(line.get(), &size, sizeof size, 0) == sizeof size);
    const ssize_t count =
        recv(line.get(), buffer.data(), std::min<std::size_t>(size, buffer.size()), 0);
    REQUIRE(count > 0);
    CHECK(count <= 1432);
    return {buffer.data(), static_cast<std::size_t>(count)};
  }

  std::string address = "unix://" + fs::absolute("statsd.sock").string();

 private:
  bool is_stream_;
  UniqueFd socket_;
};

TEST_SUITE("statsd") {
  TEST_CASE("a listener gets each profile's time with the user's tags, and the counts") {
    const Listener listener{each_of({"udp", "unixgram", "unixstream"})};
    const Target grower{{target("grower")}};
    const Arguments command{profpack(), "capture",  "--cpu",          "100ms", "--dir",
                            "kept",     "--statsd", listener.address, "--tag", "env=a,b|c\nd"};
    REQUIRE(run(command + Arguments{grower.id()}).status == 0);
    const std::string lines = listener.receive();
    const manifest::Manifest manifest = only_bundle_in("kept").manifest;
    for (const manifest::Profile& profile : manifest.profiles()) {
      CHECK_CONTAINS(
          lines,
          profile.has_path()
              ? fmt::format("profpack.collect_time:{}.000000|ms|#profile_type:{},env:a_b_c_d\n",
                            profile.collect_ms(), profile.name())
              : fmt::format("profpack.missing_profiles:1|c|#profile_type:{},status:unavailable,",
                            profile.name()));
    }
    CHECK(manifest.profiles(0).collect_ms() >= 100);
    CHECK(lines.ends_with("profpack.bundles:1|c|#cause:request,env:a_b_c_d\n"));

    REQUIRE(run(command + Arguments{"5000000"}).status == 1);
    CHECK(listener.receive() == "profpack.failures:1|c|#cause:request,env:a_b_c_d\n");
  }

  TEST_CASE("an agent tells of its own bundles and of its callers'") {
    const Listener listener{"udp"};
    const Target grower{{target("grower")}};
    Watcher agent{{grower.id(), "--statsd", listener.address, "--on-signal", "USR1", "--cpu", "0"}};
    agent.signal(SIGUSR1);
    CHECK_CONTAINS(listener.receive(), "profpack.bundles:1|c|#cause:signal\n");
    REQUIRE(get("/debug/pprof/all").status == 200);
    CHECK_CONTAINS(listener.receive(), "|ms|#profile_type:goroutine\n");
    CHECK(listener.receive() == "profpack.bundles:1|c|#cause:request\n");
  }

  TEST_CASE("a listener gets each alarm") {
    const Listener listener{"udp"};
    const Target grower{{target("grower")}};
    grower.signal(SIGSTOP);
    const Arguments statsd{grower.id(), "--statsd", listener.address};
    const std::string alarm = "profpack.alarms:1|c|#kind:stopped,severity:warning\n";
    REQUIRE(run(Arguments{profpack(), "capture", "--cpu", "0"} + statsd).status == 0);
    CHECK_CONTAINS(listener.receive(), alarm);
    const Agent agent{statsd};
    REQUIRE(get("/debug/pprof/all").status == 200);
    CHECK_CONTAINS(listener.receive() + listener.receive() + listener.receive(), alarm);
  }

  TEST_CASE("a statsd that never reads, or is not there, holds nothing up") {
    const std::string kind = each_of({"unixgram", "unixstream", "absent"});
    const Listener listener{kind};
    if (kind == "absent") fs::remove("statsd.sock");
    const Target grower{with_probe({target("grower")})};
    Watcher agent{
        {grower.id(), "--statsd", listener.address, "--every", "10ms", "--only", "block"}};
    for (int count = 0; count < 15; ++count) CHECK(await_bundle(agent)["block"].status == "ok");
  }
}

}  // namespace
}  // namespace profpack::test
