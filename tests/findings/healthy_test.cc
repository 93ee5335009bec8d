// Debian's servers, idle and under load, raise no alarm.
#include <fstream>

#include "found.h"

namespace profpack::test {
namespace {

// The load arrives within the second window, which is the harder case: connections and memory rise.
void check_healthy(const Child& server, const Arguments& client, const Confinement& user = {}) {
  const Arguments command{profpack(), "capture", server.id(), "--cpu", "1s",
                          "--cpu-hz", "500",     "-o",        "-"};
  CHECK(Found{OpenedBundle{run(command).out}}.alarms() == "");
  Child agent{command};
  await_sampling(agent);
  const Child load{client, user};
  CHECK(Found{OpenedBundle{agent.finish().out}}.alarms() == "");
  const Found loaded{OpenedBundle{run(command).out}};
  CHECK(loaded.alarms() == "");
  CHECK(loaded.bundle.profile("cpu").total() > 0);
}

void await_socket(const std::string& path) {
  wait_until(path, [&] { return static_cast<bool>(connect_to(path)); });
}

// Many connections, each sending the request over and over.
Arguments flood(const std::string& request) { return {target("flood"), "server.sock", request}; }

}  // namespace

TEST_SUITE_BEGIN("healthy");

TEST_CASE("redis raises no alarm") {
  const Child redis{
      with_probe({"redis-server", "--port", "0", "--unixsocket", "server.sock", "--save", ""})};
  await_socket("server.sock");
  check_healthy(redis, {"redis-benchmark", "-s", "server.sock", "-t", "set", "-r", "1000000", "-P",
                        "16", "-n", "2000000000", "-q"});
}

TEST_CASE("memcached raises no alarm, even with one hot key") {
  const Confinement user{.as_ordinary_user = true};
  const Child memcached{with_probe({"memcached", "-s", "server.sock", "-t", "4"}), user};
  await_socket("server.sock");
  check_healthy(memcached, flood("set hot 0 0 5 noreply\r\nvalue\r\nget hot\r\n"));
}

TEST_CASE("nginx raises no alarm") {
  std::ofstream{"nginx.conf"} << R"(
      daemon off; worker_processes 2; pid nginx.pid; events {}
      http { access_log off; keepalive_requests 2000000000; client_body_temp_path .; proxy_temp_path .;
             fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
             server { listen unix:server.sock; return 200 "END"; } })";
  const Child nginx{
      {"/usr/sbin/nginx", "-p", fs::current_path(), "-c", "nginx.conf", "-e", "stderr"},
      {.as_ordinary_user = true}};
  await_socket("server.sock");
  check_healthy(nginx, flood("GET / HTTP/1.1\r\nHost: x\r\n\r\n"));
}

TEST_CASE("PostgreSQL raises no alarm") {
  const Confinement user{.as_ordinary_user = true};
  const fs::path bin = fs::directory_iterator{"/usr/lib/postgresql"} -> path() / "bin";
  const std::string here = fs::current_path();
  const Result made =
      run({bin / "initdb", "--no-sync", "--no-locale", "-U", "tester", "data"}, user);
  REQUIRE_MESSAGE(made.status == 0, made.err);
  // Without fsync, since a slow disk under the tests would truly leave it stuck in the kernel.
  Child postgres{{bin / "postgres", "-D", "data", "-k", here, "-h", "", "-F"}, user};
  const Arguments bench{bin / "pgbench", "-h", here, "-U", "tester", "postgres"};
  wait_until("the tables", [&] { return run(bench + Arguments{"-i", "-q"}, user).status == 0; });
  check_healthy(postgres, bench + Arguments{"-n", "-c", "8", "-T", "600"}, user);
  postgres.signal(SIGQUIT);  // so that it removes its shared memory
  postgres.finish();
}

TEST_SUITE_END();

}  // namespace profpack::test
