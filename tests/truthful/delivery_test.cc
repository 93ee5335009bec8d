// A bundle arrives whole, or its failure is plain.
#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <list>
#include <set>
#include <thread>

#include "agent.h"
#include "agent/server/server_limits.h"
#include "repeats.h"
#include "shell.h"
#include "sources.h"

namespace profpack::test {
namespace {

Arguments cron_run(const Child& program, const std::string& window) {
  return {profpack(), "capture", program.id(), "--dir", "kept", "--cpu", window};
}

std::string path_from(const Result& result) {
  REQUIRE_MESSAGE(result.status == 0, result.err);
  return result.out.substr(0, result.out.find('\n'));
}

}  // namespace

TEST_SUITE_BEGIN("delivery");

TEST_CASE("captures of namesakes in the same second all survive, each under a name of its own") {
  const Target one{{target("heap")}};
  const Target two{{target("heap")}};
  std::map<std::string, pid_t> written;
  const int rounds = repeats(2, 30);
  for (int round = 0; round < rounds; ++round) {
    Child first{cron_run(one, "0")};
    Child second{cron_run(two, "0")};
    Child loose{{profpack(), "capture", one.id(), "--cpu", "0"}};
    Child twin{{profpack(), "capture", one.id(), "--cpu", "0"}};
    for (Child* agent : {&first, &loose, &twin}) written[path_from(agent->finish())] = one.pid();
    written[path_from(second.finish())] = two.pid();
  }
  CHECK(written.size() == 4 * rounds);
  for (const auto& [path, pid] : written) {
    CHECK(OpenedBundle::from_file(path).pids == std::vector{pid});
    CHECK(fs::status(path).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  }
}

TEST_CASE("a bundle is what its name says, by socket, by cron and after an interrupt") {
  const Target busy{with_probe({target("busy")})};
  const Agent agent{{busy.id()}};
  CHECK(fs::status("agent.sock").permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  const Arguments by_socket{profpack(), "capture", "--agent", "agent.sock", "--cpu", "0", "-o"};
  path_from(run(by_socket + Arguments{"b.tar.zst"}));
  path_from(run(by_socket + Arguments{"b.tar"}));
  Child cron{cron_run(busy, "10m")};
  await_sampling(cron);
  cron.signal(SIGINT);
  const std::string interrupted = path_from(cron.finish());
  const std::string served = shell(
      "curl -qsOJ -w '%{filename_effective}' --noproxy '*' --unix-socket agent.sock "
      "http://localhost/debug/pprof/all");

  for (const std::string& name : Arguments{"b.tar.zst", "b.tar", interrupted, served}) {
    const std::string unpack = name.ends_with(".zst")  ? "zstd -dc --format=zstd"
                               : name.ends_with(".gz") ? "gzip -dc"
                                                       : "cat";
    CHECK(shell(fmt::format("{} <{} | tar t", unpack, name)).ends_with("\nmanifest.json\n"));
  }
  const Result too_large =
      run(by_socket + Arguments{"c.tar"}, {.limits = {{RLIMIT_FSIZE, 20'000}}});
  CHECK(too_large.status == 1);
  CHECK(!fs::exists("c.tar"));
}

TEST_CASE("a bundle on standard output holds no message, even if standard error is closed") {
  const Target program{{target("heap")}};
  const std::string command = profpack() + " capture " + program.id() + " --cpu 50ms -o - ";
  const bool has_messages = each_of({"open", "closed"}) == "open";
  const Result result = run({"sh", "-c", command + (has_messages ? ">b.tar" : ">b.tar 2>&- <&-")});
  CHECK(result.status == 0);
  CHECK(contains(result.err, "no probe in this process") == has_messages);
  CHECK(OpenedBundle::from_file("b.tar")["heap"].status == "unavailable");
  CHECK(fs::file_size("b.tar") % 512 == 0);
  CHECK(shell("tar tf b.tar --ignore-zeros 2>&1").ends_with("\nmanifest.json\n"));
  CHECK(run({"sh", "-c", command + ">/dev/full"}).status == 1);
}

TEST_CASE("a reply that breaks off is an error, and leaves no file") {
  const Target program{{target("heap")}};
  const std::string bundle =
      run({profpack(), "capture", program.id(), "--cpu", "0", "-o", "-"}).out;
  const UniqueFd listener{socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  const sockaddr_un address{AF_UNIX, "agent.sock"};
  REQUIRE(bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0);
  REQUIRE(listen(listener.get(), 1) == 0);
  Child client{{profpack(), "capture", "--agent", "agent.sock", "--cpu", "0", "-o", "b.tar"}};
  const UniqueFd connection{accept(listener.get(), nullptr, nullptr)};
  const std::string half = "HTTP/1.1 200 OK\r\nContent-Length: " + std::to_string(bundle.size()) +
                           "\r\n\r\n" + bundle.substr(0, bundle.size() / 1024 * 512);
  REQUIRE(write(connection.get(), half.data(), half.size()) == std::ssize(half));
  shutdown(connection.get(), SHUT_WR);
  const Result result = client.finish();
  CHECK(result.status == 1);
  CHECK_CONTAINS(result.err, "broke off");
  CHECK(!fs::exists("b.tar"));
}

TEST_CASE("a window outlasts every timeout, beside a client that stops reading") {
  Target program{with_probe({target("stuck")})};
  program.command("crowd");  // for a reply that fills the socket's buffer
  const Agent agent{{program.id()}};
  CHECK(get("/debug/pprof/profile?seconds=3601").status == 400);

  const UniqueFd stalled = send_raw(request_for("/debug/pprof/all"));
  const Duration window = is_long_form() ? limits::kIdleConnection + 3s : 1s;
  const UniqueFd patient =
      send_raw(request_for("/debug/pprof/heap?seconds=" + std::to_string(window / 1s)));
  const timeval forever{};
  setsockopt(patient.get(), SOL_SOCKET, SO_RCVTIMEO, &forever, sizeof forever);
  CHECK(OpenedProfile{read_reply(patient).body}.duration_ns >= window / 1ns);

  const Reply late = read_reply(stalled);
  const std::size_t promised = std::stoul(late.headers.at("Content-Length"));
  if (is_long_form()) {
    CHECK(late.body.size() < promised);
  } else {
    CHECK(late.body.size() == promised);
    CHECK(OpenedBundle{late.body}.profile("goroutine").under("crowd_member").total() == 2000);
  }
}

TEST_CASE("cron overlaps two requests, of which one leaves, and the rest get their samples") {
  const std::string source = each_way_or_only("timer");
  Target program{with_probe({target("unseen")})};
  Agent agent{{program.id()}};
  const Arguments request{profpack(), "capture",      "--agent", "agent.sock", "--cpu",
                          "10m",      "--cpu-source", source,    "-o",         "-"};
  Child stays{request};
  Child cron{cron_run(program, "10m") + dense_samples(source)};
  {
    const Child leaves{request};
    await_sampling(agent, 2);
    await_sampling(cron);
    program.command("work");
  }
  program.command("work");
  for (const Child* client : {&stays, &cron}) client->signal(SIGINT);
  for (const OpenedBundle& bundle :
       {OpenedBundle{stays.finish().out}, OpenedBundle::from_file(path_from(cron.finish()))}) {
    CHECK_NEAR(bundle.profile("cpu").under("own_work").total(), 300e6, 90e6);
  }
  CHECK(OpenedBundle{get("/debug/pprof/all?cpu=20ms").body}["cpu"].status == "ok");
}

TEST_SUITE_END();

}  // namespace profpack::test
