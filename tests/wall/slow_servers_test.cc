// Debian's servers, slowed by something other than their own code.
#include <fstream>

#include "waiting.h"

namespace profpack::test {
namespace {

const Confinement kUser{.as_ordinary_user = true};

void await_socket(const std::string& path) {
  wait_until(path, [&] { return static_cast<bool>(connect_to(path)); });
}

}  // namespace

TEST_SUITE_BEGIN("slow-servers");

TEST_CASE("redis with appendfsync always waits for the disk") {
  SKIP_UNLESS(is_on_disk(), "a temporary folder on a disk");
  const Child redis{maybe_with_probe({"redis-server", "--port", "0", "--unixsocket", "server.sock",
                                      "--appendonly", "yes", "--appendfsync", "always"})};
  await_socket("server.sock");
  const Child load{
      {"redis-benchmark", "-s", "server.sock", "-t", "set", "-c", "4", "-n", "2000000000", "-q"}};
  make_urgent(redis);
  make_urgent(load);
  const Found found{capture(redis, {"--cpu", "1500ms"})};
  CHECK_MESSAGE(leads_with(found, {"the disk", "in fdatasync, under flushAppendOnlyFile"}),
                found.texts());
}

TEST_CASE("nginx before a slow upstream waits for replies, and is idle without requests") {
  const std::string family = each_of({"tcp", "unix"});
  Target upstream{{target("waiter")}, kUser};
  upstream.command("upstream " + family);
  const std::string place =
      family == "tcp" ? "127.0.0.1:" + tid_of(upstream, "port") : "unix:upstream.sock";
  std::ofstream{"nginx.conf"} << R"(
      daemon off; worker_processes 1; pid nginx.pid; events {}
      http { access_log off; client_body_temp_path .; proxy_temp_path .;
             fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
             server { listen unix:server.sock; location / { proxy_pass http://)"
                              << place << "; } } }";
  const Child nginx{
      {"/usr/sbin/nginx", "-p", fs::current_path(), "-c", "nginx.conf", "-e", "stderr"}, kUser};
  await_socket("server.sock");
  const OpenedProfile quiet = capture(nginx, {"--cpu", "300ms"}, kUser).profile("wall");
  CHECK(quiet.where("state", "blocked").where("kind", "network").total() == 0);
  CHECK(quiet.where("kind", "poll").where("state", "idle").total() > 0);

  const Child load{{target("flood"), "server.sock", "GET / HTTP/1.1\r\nHost: x\r\n\r\n"}};
  const Found found{capture(nginx, {"--cpu", "2s"}, kUser)};
  CHECK_MESSAGE(leads_with(found, {"replies on outgoing connections", "in epoll_"}), found.texts());
  CHECK(found.alarms() == "");
}

TEST_CASE("PostgreSQL's clients wait for each other's rows, and its daemons are not blamed") {
  const fs::path bin = fs::directory_iterator{"/usr/lib/postgresql"} -> path() / "bin";
  const std::string here = fs::current_path();
  const Result made =
      run({bin / "initdb", "--no-sync", "--no-locale", "-U", "tester", "data"}, kUser);
  REQUIRE_MESSAGE(made.status == 0, made.err);
  Child postgres{maybe_with_probe({bin / "postgres", "-D", "data", "-k", here, "-h", ""}), kUser};
  const Arguments bench{bin / "pgbench", "-h", here, "-U", "tester", "postgres"};
  wait_until("the tables", [&] { return run(bench + Arguments{"-i", "-q"}, kUser).status == 0; });
  {
    const Child load{bench + Arguments{"-n", "-c", "12", "-T", "600"}, kUser};
    const Found found{capture(postgres, {"--cpu", "3s"}, kUser)};
    CHECK_MESSAGE(leads_with(found, {"in the middle of work", "under ProcSleep"}), found.texts());
    const OpenedProfile polls =
        found.bundle.profile("wall").where("state", "blocked").where("kind", "poll");
    CHECK(polls.under("ProcSleep").total() > 0.99 * polls.total());
  }
  postgres.signal(SIGQUIT);  // so that it removes its shared memory
  postgres.finish();
}

TEST_SUITE_END();

}  // namespace profpack::test
