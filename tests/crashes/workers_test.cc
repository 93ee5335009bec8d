// Crashes of descendants, crash loops, and real servers that recover from one.
#include <fcntl.h>

#include "caught.h"
#include "collectors/linux/process.h"
#include "shell.h"

namespace profpack::test {
namespace {

using Counts = std::map<std::string, std::multiset<unsigned>>;

std::string text_of(const std::string& path) { return read_file_at(AT_FDCWD, path).value_or(""); }

void await_in_file(const std::string& path, const std::string& text) {
  wait_until(text, [&] { return contains(text_of(path), text); });
}

}  // namespace

TEST_SUITE_BEGIN("crash-workers");

TEST_CASE("a crash loop of short-lived children gives one bundle for each place, and a count") {
  const std::string how = each_of({"fork", "exec"});
  Target program{with_probe({target("dying")})};
  Watcher agent{{program.id()}};
  program.command(how + " 1 among_others");
  const std::string child = tid_of(program, "child");
  const WrittenBundle first = await_bundle(agent);
  CHECK(first.manifest.cause().kind() == "death");
  CHECK(first.manifest.cause().text() == "its descendant, pid " + child + ", crashed with SIGSEGV");
  CHECK(!first.manifest.has_death());
  CHECK(first.profile("goroutine").where("pid", child).total() == 4);
  CHECK(first.profile("threadcreate").where("pid", child).total() >= 3);

  program.command(how + " 20 among_others");
  program.command(how + " 1 null_read");
  await_bundle(agent);
  CHECK(counts_in_folder() == Counts{{"null_read", {1}}, {"wild_write", {1}}});
  agent.signal(SIGTERM);
  CHECK(agent.finish().status == 0);
  CHECK(counts_in_folder() == Counts{{"null_read", {1}}, {"wild_write", {1, 20}}});
}

TEST_CASE("under a scheduled run, counted crashes are written when their cooldown ends") {
  Target life{with_messages({profpack(), "run", "--dir", "kept", "--every", "1h", "--cooldown",
                             "1s", "--", target("dying")})};
  life.send("exec 5 null_write\n");
  unsigned crashes = 0;
  while (crashes < 5) crashes += crash_in(await_bundle(life)).crash().count();
  CHECK(crashes == 5);
  life.send("null_read\n");
  CHECK(life.finish().status == -SIGSEGV);
  CHECK(counts_in_folder().at("null_read") == std::multiset{1U});
}

TEST_CASE("a service that crashes in each life is counted too") {
  const std::string name = "dying" + std::to_string(getpid());
  fs::copy_file(target("dying"), name);
  Agent agent{{name, "--dir", "kept"}};
  for (int life = 0; life < 3; ++life) {
    Target program{with_probe({"./" + name})};
    agent.read_until("watching pid " + program.id());
    program.send("null_write\n");
    CHECK(program.finish().status == -SIGSEGV);
    if (life == 0) CHECK(await_bundle(agent).manifest.death().has_last_seen());
  }
  const Target last{with_probe({"./" + name})};
  agent.read_until("watching pid " + last.id());
  agent.signal(SIGTERM);
  agent.finish();
  CHECK(counts_in_folder() == Counts{{"null_write", {1, 2}}});
}

TEST_CASE("under a plain run and in a capture's window, a child's crash is a finding") {
  const bool is_run = each_of({"run", "capture"}) == "run";
  Target program{is_run ? under_plain_run({target("dying")}) : with_probe({target("dying")})};
  const auto window = is_run ? nullptr : std::make_unique<OpenCapture>(program, Arguments{});
  program.command("exec 3 null_write");
  program.command("fork 1 abort");
  if (is_run) CHECK(program.finish().status == 0);
  const Found found{is_run ? OpenedBundle::from_file("b.tar") : window->end()};
  REQUIRE(found.all("crash").size() == 2);
  CHECK_CONTAINS(found.texts(), "crash, 3 times");
  CHECK_CONTAINS(found.texts(), "(SIGABRT) (pid " + tid_of(program, "child"));
}

TEST_CASE("a folder counts a crash once, also if a window was open") {
  Target program{with_probe({target("dying")})};
  Watcher agent{{program.id()}};
  program.command("fork 2 null_write");
  OpenCapture window{program, {}};
  program.command("fork 4 null_write");
  window.signal(SIGINT);
  write_file("kept/window.tar.gz", window.finish().out);
  REQUIRE(crash_in(OpenedBundle::from_file("kept/window.tar.gz")).crash().count() == 4);
  program.command("fork 1 null_write");
  agent.signal(SIGTERM);
  agent.finish();
  CHECK_CONTAINS(run({profpack(), "show", "kept"}).out, "crash, 7 times");
}

TEST_CASE("a crash outside the target, or in a child that is left out, is not reported") {
  Target program{with_probe({target("dying")})};
  Watcher agent{{program.id(), "--no-children"}};
  program.command("fork 1 null_write");
  CHECK(run(with_probe({target("dying"), "null_write"})).status == -SIGSEGV);
  program.finish();
  CHECK(!Found{await_bundle(agent)}.has("crash"));
  CHECK(names_in("kept").size() == 1);
}

TEST_CASE("a caller sees no crash of a process that they may not ask about") {
  SKIP_UNLESS(is_root(), "root");
  const std::string script = R"(echo ready; read -r go
      setpriv --reuid 64037 --regid 64037 --clear-groups "$0" null_write; echo ready; read -r go)";
  Target program{with_probe({"sh", "-c", script, target("dying")})};
  const Agent agent{{program.id(), "--socket-mode", "0666"}};
  const std::string path = "/debug/pprof/all?cpu=10m&only=cpu";
  Child stranger{curl_over_socket(path), {.as_ordinary_user = true}};
  Child root{curl_over_socket(path)};
  await_sampling(agent, 2);
  program.command("go");
  program.finish();
  CHECK(Found{OpenedBundle{Reply{root.finish().out}.body}}.has("crash"));
  CHECK(!Found{OpenedBundle{Reply{stranger.finish().out}.body}}.has("crash"));
}

TEST_CASE("a target in namespaces of its own gives every thread") {
  SKIP_UNLESS(is_root(), "root");
  Target outer{Arguments{"unshare", "--pid", "--fork", "--net", "--mount-proc", "--kill-child"} +
               with_probe({target("dying")})};
  const pid_t pid = std::stoi(text_of("/proc/" + outer.id() + "/task/" + outer.id() + "/children"));
  Watcher agent{{std::to_string(pid)}};
  outer.command("exec 1 among_others");
  const WrittenBundle bundle = await_bundle(agent);
  CHECK_CONTAINS(crash_in(bundle).text(), "in wild_write");
  CHECK(bundle["goroutine"].status == "ok");
  CHECK(bundle.profile("goroutine").total() == 4);
}

TEST_CASE("redis writes its own report of DEBUG SEGFAULT, and leaves a bundle") {
  Child redis{with_probe({"redis-server", "--port", "0", "--unixsocket", "server.sock", "--save",
                          "", "--enable-debug-command", "yes", "--crash-memcheck-enabled", "no"})};
  wait_until("redis", [] { return static_cast<bool>(connect_to("server.sock")); });
  Watcher agent{{redis.id()}};
  run({"redis-cli", "-s", "server.sock", "debug", "segfault"});
  const Result result = redis.finish();
  CHECK(result.status == -SIGSEGV);
  CHECK_CONTAINS(result.out, "REDIS BUG REPORT END");
  const WrittenBundle bundle = await_bundle(agent);
  CHECK_CONTAINS(crash_in(bundle).text(), "in debugCommand");
  CHECK_CONTAINS(crash_in(bundle).text(), "a write to read-only memory");
  CHECK(bundle.profile("goroutine").under("processCommand").total() == 1);
}

TEST_CASE("an nginx worker leaves a bundle, and is replaced") {
  write_file("nginx.conf", R"(
      daemon off; worker_processes 1; pid nginx.pid; error_log log notice; events {}
      http { access_log off; client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
             uwsgi_temp_path .; scgi_temp_path .;
             server { listen unix:server.sock; return 200 $pid; } })");
  const Child nginx{
      with_probe({"/usr/sbin/nginx", "-p", fs::current_path(), "-c", "nginx.conf", "-e", "log"})};
  wait_until("nginx", [] { return static_cast<bool>(connect_to("server.sock")); });
  const auto worker = [] {
    return shell("curl -qs --noproxy '*' --unix-socket server.sock http://x/");
  };
  const std::string first = worker();
  Watcher agent{{nginx.id()}};
  kill(std::stoi(first), SIGSEGV);
  const WrittenBundle bundle = await_bundle(agent);
  CHECK_CONTAINS(crash_in(bundle).text(), "a signal from another process");
  CHECK(bundle.profile("goroutine").under("ngx_process_events_and_timers").total() == 1);
  await_in_file("log", "worker process " + first + " exited on signal 11");
  CHECK(worker() != first);
}

TEST_CASE("a PostgreSQL backend leaves a bundle, and the server recovers") {
  const Confinement user{.as_ordinary_user = true};
  const std::string bin = shell("printf %s $(ls -d /usr/lib/postgresql/*/bin | tail -n 1)");
  REQUIRE(run({bin + "/initdb", "--no-sync", "--no-locale", "-U", "tester", "-A", "trust", "data"},
              user)
              .status == 0);
  Child server{with_messages(with_probe(
                   {bin + "/postgres", "-D", "data", "-k", fs::current_path(), "-h", "", "-F"})),
               user};
  server.read_until("ready to accept connections");
  Watcher agent{{server.id()}};
  const Arguments client{bin + "/psql", "-XAt",   "-h",      fs::current_path(),
                         "-U",          "tester", "postgres"};
  // A C function that is declared with the wrong type takes the number for a pointer.
  run(client + Arguments{"-c",
                         "CREATE FUNCTION wrong(int) RETURNS int LANGUAGE internal AS 'textlen'",
                         "-c", "SELECT wrong(8)"});
  server.read_until("was terminated by signal 11");
  const WrittenBundle bundle = await_bundle(agent);
  CHECK_CONTAINS(crash_in(bundle).text(), "a null pointer (SIGSEGV at address 0x8)");
  CHECK_CONTAINS(evidence_of(crash_in(bundle)), "textlen");
  server.read_until("ready to accept connections");
  CHECK(run(client + Arguments{"-c", "SELECT 6 * 7"}).out == "42\n");
  server.signal(SIGINT);
  CHECK(server.finish().status == 0);
}

TEST_SUITE_END();

}  // namespace profpack::test
