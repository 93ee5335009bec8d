// Debian's servers are injected into under load, and answer every request.
#include <sys/socket.h>

#include <atomic>
#include <fstream>
#include <thread>

#include "fixtures.h"
#include "repeats.h"
#include "shell.h"

namespace profpack::test::inject {
namespace {

using namespace std::string_literals;

struct Server {
  Arguments command;
  std::string request;
  std::string reply_end;
  std::string socket = "server.sock";
  std::string greeting;  // sent once, and answered like a request
};

const Confinement kUser{.as_ordinary_user = true};

Server nginx() {
  std::ofstream{"nginx.conf"} << R"(daemon off; worker_processes 2; pid nginx.pid; events {}
    http { access_log off; keepalive_requests 100000000; client_body_temp_path .;
           proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
           server { listen unix:server.sock; return 200 "all is well"; } })";
  return {{"/usr/sbin/nginx", "-p", fs::current_path(), "-c", "nginx.conf", "-e", "log"},
          "GET / HTTP/1.1\r\nHost: test\r\n\r\n",
          "all is well"};
}

Server postgresql() {
  const std::string bin = shell("printf %s /usr/lib/postgresql/*/bin");
  REQUIRE(
      run({bin + "/initdb", "--no-sync", "--no-locale", "-U", "u", "-A", "trust", "data"}, kUser)
          .status == 0);
  const std::string query = "select md5(string_agg(n::text, '')) from generate_series(1, 99) n\0"s;
  const std::string login = "\0\3\0\0user\0u\0database\0postgres\0\0"s;
  const auto with_length = [](const std::string& text) {
    return "\0\0\0"s + static_cast<char>(text.size() + 4) + text;
  };
  return {{bin + "/postgres", "-D", "data", "-k", fs::current_path(), "-h", "", "-F", "-B", "64"},
          "Q" + with_length(query),
          "SELECT 1\0Z\0\0\0\5I"s,
          ".s.PGSQL.5432",
          with_length(login)};
}

Server server_named(const std::string& name) {
  if (name == "nginx") return nginx();
  if (name == "postgresql") return postgresql();
  if (name == "python") return {{"/usr/bin/python3", "server.py"}, "go\n", "1200\n"};
  if (name == "memcached") {
    return {{"memcached", "-s", "server.sock", "-t", "4"},
            "set k 0 0 2\r\nok\r\nget k\r\n",
            "ok\r\nEND\r\n"};
  }
  return {{"redis-server", "--port", "0", "--unixsocket", "server.sock", "--save", ""},
          "RPUSH list value\r\nLPOP list\r\n",
          "value\r\n"};
}

bool ask(const UniqueFd& connection, const std::string& request, const std::string& reply_end) {
  if (send(connection.get(), request.data(), request.size(), MSG_NOSIGNAL) <= 0) return false;
  std::array<char, 4096> buffer;
  for (std::string reply; !reply.ends_with(reply_end);) {
    const ssize_t count = read(connection.get(), buffer.data(), buffer.size());
    if (count <= 0) return false;
    reply.append(buffer.data(), count);
  }
  return true;
}

// Invalid until the server is ready.
UniqueFd log_in(const Server& server) {
  UniqueFd connection = connect_to(server.socket);
  const timeval patience{.tv_sec = 20};
  setsockopt(connection.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  const bool is_in = server.greeting.empty() || ask(connection, server.greeting, "Z\0\0\0\5I"s);
  return is_in ? std::move(connection) : UniqueFd{};
}

void inject_under_load(const Server& server) {
  fs::remove(server.socket);
  Child running{server.command, kUser};
  UniqueFd connection;
  wait_until("the server", [&] { return static_cast<bool>(connection = log_in(server)); });
  std::atomic<long> answers = 0;
  std::atomic<bool> has_failed = false;
  std::jthread load{[&](const std::stop_token& stop) {
    while (!stop.stop_requested() && !has_failed) {
      has_failed = !ask(connection, server.request, server.reply_end);
      ++answers;
    }
  }};
  const auto await_answers = [&] {
    wait_until("answers", [&, goal = answers + 20] { return answers >= goal || has_failed; });
  };
  await_answers();
  const OpenedBundle bundle =
      inject(running, {"--stay", "--heap-rate", "1", "--block-rate", "1ns"});
  CHECK_MESSAGE(!contains(bundle["heap"].reason, "not injected: no thread"), bundle["heap"].reason);
  await_answers();
  CHECK(ask(log_in(server), server.request, server.reply_end));
  load = {};
  REQUIRE(!has_failed);
  connection = {};
  running.signal(SIGTERM);
  const Result end = running.finish();
  CHECK_MESSAGE((end.status == 0 || end.status == -SIGTERM), end.err);
  CHECK_MESSAGE(!contains(end.err, "terminated by"), end.err);
}

}  // namespace

TEST_SUITE_BEGIN("inject-servers");

TEST_CASE("a loaded server answers every request, before, during and after its injection") {
  fs::copy_file(source_file("tests/inject/server.py"), "server.py");
  const Server server =
      server_named(each_of({"redis", "memcached", "nginx", "postgresql", "python"}));
  for (int instance = 0; instance < repeats(1, 100); ++instance) {
    CAPTURE(instance);
    inject_under_load(server);
  }
}

TEST_SUITE_END();

}  // namespace profpack::test::inject
