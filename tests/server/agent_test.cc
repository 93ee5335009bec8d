#include "agent.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <list>

#include "collectors/linux/process.h"
#include "unit_cgroup.h"

namespace profpack::test {
namespace {

const std::string kLongWindow = "/debug/pprof/all?cpu=10m";

void await_captures(double count) {
  wait_until("the captures", [&] { return metric("active_captures") == count; });
}

// The kernel takes a caller's user from the moment at which it connects.
UniqueFd send_as(uid_t user, const std::string& bytes) {
  const uid_t own = geteuid();
  REQUIRE(seteuid(user) == 0);
  UniqueFd connection = send_raw(bytes);
  REQUIRE(seteuid(own) == 0);
  return connection;
}

// Leaves the whole reply unread.
int peek_status(const UniqueFd& connection) {
  std::string start(12, ' ');
  REQUIRE(recv(connection.get(), start.data(), start.size(), MSG_PEEK) == 12);
  return std::stoi(start.substr(9));
}

UniqueFd bound_socket(const std::string& path, int type) {
  UniqueFd bound{socket(AF_UNIX, type, 0)};
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  if (!bound || bind(bound.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) {
    throw_errno("bind");
  }
  return bound;
}

void make_mixed_requests(int count) {
  const std::vector<std::string> answered{request_for("/debug/pprof/heap"),
                                          request_for("/debug/pprof/goroutine?debug=2"),
                                          request_for("/debug/pprof/all"),
                                          request_for("/debug/pprof/nothing"),
                                          request_for("/v1/status"),
                                          "GET / HTTP/9\r\n\r\n",
                                          std::string{"\x16\x03\x01\0\r\n\r\n", 8}};
  const std::vector<std::string> abandoned{
      request_for("/debug/pprof/heap?seconds=600"), request_for("/debug/pprof/all"),
      "GET /debug/pprof/he", "POST /debug/pprof/symbol HTTP/1.1\r\nContent-Length: 99\r\n\r\n0x"};
  std::vector<UniqueFd> stalled(20);
  int unanswered = 0;
  for (int index = 0; index < count; ++index) {
    if (index % 100 == 0) {
      send_raw(request_for(kLongWindow));
    } else if (index % 3 == 0) {
      stalled[index % stalled.size()] = send_raw(abandoned[index % abandoned.size()]);
    } else if (read_reply(send_raw(answered[index % answered.size()])).status == 0) {
      ++unanswered;
    }
  }
  CHECK(unanswered == 0);
}

}  // namespace

TEST_SUITE_BEGIN("agent");

TEST_CASE("64 overlapping windows share one sampler, and each gets its own window's samples") {
  const std::string source = each_cpu_source();
  Target busy{with_probe({target("busy")}), host_with(source)};
  const Agent agent{{busy.id()}, host_with(source)};
  const UniqueFd early = send_raw(request_for(kLongWindow));
  await_sampling(agent);
  busy.command("late");
  const std::size_t events = perf_events_of(agent);

  busy.signal(SIGSTOP);
  std::vector<UniqueFd> requests(63);
  for (UniqueFd& request : requests) request = send_raw(request_for(kLongWindow));
  await_sampling(agent, 64);
  CHECK(perf_events_of(agent) <= events);
  const double before = cpu_ns_of(busy.pid());
  busy.signal(SIGCONT);
  wait_until("the work", [&] { return cpu_ns_of(busy.pid()) > before + 1e9; });
  busy.signal(SIGSTOP);
  const double used = cpu_ns_of(busy.pid()) - before;
  agent.signal(SIGTERM);

  CHECK(OpenedBundle{read_reply(early).body}.profile("cpu").under("late_work").total() > 0);
  for (const UniqueFd& request : requests) {
    const OpenedProfile cpu = OpenedBundle{read_reply(request).body}.profile("cpu");
    CHECK_NEAR(cpu.under("work_forever").total(), used, 0.1 * used);
    CHECK(cpu.under("late_work").total() == 0);
  }
}

TEST_CASE("a client that goes away cancels its own request only") {
  const Target busy{with_probe({target("busy")})};
  Agent agent{{busy.id()}};
  const UniqueFd stays = send_raw(request_for(kLongWindow));
  {
    const UniqueFd leaves = send_raw(request_for(kLongWindow));
    await_sampling(agent, 2);
    CHECK(write(leaves.get(), "\r\n", 2) == 2);
  }
  await_captures(1);
  CHECK(OpenedBundle{get("/debug/pprof/all?cpu=100ms").body}["cpu"].status == "ok");
  CHECK(metric("active_captures") == 1);

  agent.signal(SIGTERM);
  const OpenedBundle bundle{read_reply(stays).body};
  CHECK(bundle.is_cancelled);
  CHECK(bundle.paths.at(6) == "profiles/threadcreate.pb.gz");
  CHECK(agent.finish().status == 0);
  CHECK(files_here().empty());
}

TEST_CASE("limits are refused at once, and stalled clients crowd nobody out") {
  const Target program{with_probe({target("heap")})};
  const Agent agent{{program.id()}};
  CHECK(read_reply(send_raw("GET / HTTP/1.1\r\nX: " + std::string(70'000, 'x') + "\r\n\r\n"))
            .status == 431);
  CHECK(read_reply(send_raw("POST /debug/pprof/symbol HTTP/1.1\r\nContent-Length: 2000000\r\n\r\n"))
            .status == 413);
  CHECK(read_reply(send_raw("what is this\r\n\r\n")).status == 400);

  std::vector<UniqueFd> clients(128);
  for (UniqueFd& client : clients) client = send_raw(request_for("/debug/pprof/heap?seconds=600"));
  await_captures(128);
  CHECK(get("/debug/pprof/heap").status == 429);
  clients.pop_back();
  await_captures(127);
  for (int count = 0; count < 600; ++count) clients.push_back(send_raw("GET /debug/pp"));
  CHECK(get("/debug/pprof/heap").status == 200);
  CHECK(metric("active_captures") == 127);
}

TEST_CASE("slow readers are refused past a limit on unread bytes, and others are still served") {
  SKIP_UNLESS(is_root(), "root");
  Target family{{target("family")}};
  family.command("name");
  const Agent agent{{family.id(), "--socket-mode", "666"}};
  std::string addresses;
  while (addresses.size() < 700'000) {
    addresses += std::to_string(std::lround(family.fact("address"))) + "+";
  }
  // Each reply has 45 MiB, so the third crosses a caller's limit.
  const std::string large =
      "POST /debug/pprof/symbol HTTP/1.1\r\nConnection: close\r\nContent-Length: " +
      std::to_string(addresses.size()) + "\r\n\r\n" + addresses;
  const std::string profile = request_for("/debug/pprof/goroutine");

  std::vector<UniqueFd> unread(60);
  for (UniqueFd& connection : unread) connection = send_as(61'001, large);
  std::erase_if(unread, [](const UniqueFd& connection) { return peek_status(connection) == 429; });
  CHECK(unread.size() == 3);
  // All 60 at once would take 2.7 GiB.
  const auto status = read_file_at(AT_FDCWD, "/proc/" + agent.id() + "/status").value_or("");
  CHECK(number_after(status, "VmHWM:").value_or(0) / 1024 < 900);
  const Reply refusal = read_reply(send_as(61'001, request_for(kLongWindow)));
  CHECK(refusal.status == 429);
  CHECK_CONTAINS(refusal.body, "the limit is 128 MiB");
  CHECK(read_reply(send_as(61'001, request_for("/healthz"))).status == 200);
  CHECK(read_reply(send_as(61'002, large)).body.size() > 43 << 20);

  for (uid_t count = 0; count < 9; ++count) {
    CHECK(peek_status(unread.emplace_back(send_as(61'002 + count / 3, large))) == 200);
  }
  CHECK(read_reply(send_as(61'005, profile)).status == 503);
  CHECK(read_reply(send_as(0, large)).status == 200);

  CHECK(read_reply(unread.front()).body.size() > 43 << 20);
  CHECK(read_reply(send_as(61'001, profile)).status == 200);
}

TEST_CASE("a slow reader over TCP costs others at its address only their large replies") {
  Target family{{target("family")}};
  family.command("name");
  const Agent agent{{family.id(), "--listen", ":0"}};
  {
    std::ofstream addresses{"addresses"};
    while (addresses.tellp() < 700'000) addresses << std::lround(family.fact("address")) << '+';
  }
  const std::string url = agent.url + "/debug/pprof/symbol";
  std::list<Child> readers;
  while (readers.size() < 3) {
    readers
        .emplace_back(
            Arguments{"curl", "-s", "--noproxy", "*", "-H", "Expect:", "-d", "@addresses", url})
        .read_until("num_symbols");
  }
  CHECK(get_url(url, {"-H", "Expect:", "-d", "@addresses"}).status == 429);
  CHECK(get_url(agent.url + "/debug/pprof/goroutine").status == 200);
}

TEST_CASE("the first snapshots of deltas are limited in size, and others are still served") {
  Target family{with_probe({target("family")}, {"--heap-rate", "1"})};
  family.command("stacks 4000");
  const Agent agent{{family.id()}};
  const std::string delta = "/debug/pprof/heap?seconds=600";
  std::vector<UniqueFd> clients(40);
  for (UniqueFd& client : clients) client = send_raw(request_for(delta));
  wait_until("a refusal", [] { return contains(get("/metrics").body, R"(code="429")"); });
  CHECK_CONTAINS(get(delta).body, "first snapshots of deltas, and the limit is 128 MiB");
  CHECK(get("/debug/pprof/goroutine").status == 200);
  clients.clear();
  await_captures(0);
  CHECK(get("/debug/pprof/heap?seconds=1").status == 200);
}

TEST_CASE("with no terminal, SIGHUP reads the token file again and the watching goes on") {
  const bool takes_bundle = each_of({"alone", "with --on-signal HUP"}) != "alone";
  const Target program{with_probe({target("heap")})};
  std::ofstream{"token"} << "old\n";
  Agent agent{Arguments{program.id(), "--listen", ":0", "--token-file", "token", "--dir", "kept",
                        "--only", "heap"} +
              (takes_bundle ? Arguments{"--on-signal", "HUP"} : Arguments{})};
  const auto status_with = [&](const std::string& token) {
    return get_url(agent.url + "/v1/status", {"-u", "any:" + token}).status;
  };
  agent.read_until("watching pid");
  std::ofstream{"token"} << "new\n";
  CHECK(status_with("old") == 200);
  agent.signal(SIGHUP);
  agent.read_until(takes_bundle ? "signal, SIGHUP: wrote" : "SIGHUP: reloaded");
  CHECK(status_with("old") == 401);
  CHECK(status_with("new") == 200);

  std::ofstream{"token"} << "\n";
  agent.signal(SIGHUP);
  agent.read_until("not reloaded: the old token stays");
  CHECK(status_with("") == 401);
  CHECK(status_with("new") == 200);
  program.signal(SIGKILL);
  agent.read_until("killed by SIGKILL: wrote");
}

TEST_CASE("SIGHUP also reads the token of a URL again") {
  const Target program{{target("heap")}};
  std::ofstream{"token"} << "right\n";
  const Agent server{{program.id(), "--listen", ":0", "--token-file", "token"}};
  std::ofstream{"sent"} << "wrong\n";
  Child client{
      with_messages({profpack(), "serve", server.url, "--url-token-file", "sent", "--socket",
                     "client.sock", "--dir", "kept", "--every", "100ms", "--only", "thread"})};
  wait_until("a refusal", [] { return contains(get("/metrics").body, R"(code="401")"); });
  std::ofstream{"sent"} << "right\n";
  client.signal(SIGHUP);
  CHECK_NOTHROW(wait_until("a profile", [] {
    return metric(R"(requests_total{route="/debug/pprof/*",code="200"})") > 0;
  }));
}

TEST_CASE("on a terminal, a hang-up ends the agent") {
  Child agent{{profpack(), "serve", "--socket", "agent.sock"}, {.on_terminal = true}};
  agent.read_until("listening on");
  agent.signal(SIGHUP);
  CHECK(agent.finish().status == 0);
  CHECK(files_here().empty());
}

TEST_CASE("an idle agent is small, and 10,000 mixed requests leave it level") {
  const Target program{with_probe({target("heap")})};
  const Agent agent{{program.id()}};
  CHECK(get("/healthz").status == 200);
  CHECK(footprint_of(agent).resident_mib < 20);

  const auto settle = [&](std::size_t most_descriptors) {
    await_captures(0);
    wait_until("the agent to settle", [&] {
      const Footprint now = footprint_of(agent);
      return now.threads == 2 && now.descriptors <= most_descriptors;
    });
    return footprint_of(agent);
  };
  make_mixed_requests(1000);
  const Footprint warm = settle(40);
  make_mixed_requests(9000);
  settle(warm.descriptors + 4);
  CHECK_NOTHROW(wait_until("memory to be level", [&] {
    return footprint_of(agent).resident_mib < warm.resident_mib + 8;
  }));
}

TEST_CASE("a name or a pidfile is followed across restarts, and a pid is not") {
  const std::string name = "svc-" + std::to_string(getpid());
  fs::copy_file(target("heap"), name);
  const std::string kind = each_of({"name", "pidfile", "pid"});
  const auto start = [&] {
    auto service = std::make_unique<Target>(Arguments{"./" + name});
    std::ofstream{"svc.pid"} << "\xef\xbb\xbf " << service->pid() << "\r\nmore lines";
    return service;
  };
  auto service = start();
  const Agent agent{kind == "pidfile" ? Arguments{"--pidfile", "svc.pid"}
                                      : Arguments{kind == "name" ? name : service->id()}};
  CHECK(OpenedBundle{get("/debug/pprof/all").body}.pids.at(0) == service->pid());
  service.reset();
  CHECK(get("/debug/pprof/goroutine").status == 503);
  service = start();
  const Reply reply = get("/debug/pprof/all");
  CHECK(reply.status == (kind == "pid" ? 503 : 200));
  if (kind != "pid") CHECK(OpenedBundle{reply.body}.pids.at(0) == service->pid());
}

TEST_CASE("a pidfile that is rewritten is followed, though the old process lives on") {
  const std::string name = "svc-" + std::to_string(getpid());
  fs::copy_file(target("heap"), name);
  const Target orphan{{"./" + name}};
  auto master = std::make_unique<Target>(Arguments{"./" + name});
  std::ofstream{"svc.pid"} << master->pid();
  const Agent agent{{"--pidfile", "svc.pid"}};
  const auto served = [] { return OpenedBundle{get("/debug/pprof/all").body}.pids.at(0); };
  CHECK(served() == master->pid());
  std::ofstream{"svc.pid"} << orphan.pid();
  CHECK(served() == orphan.pid());
}

TEST_CASE("a unit means all the processes in its cgroup, also after a restart") {
  SKIP_UNLESS(is_root(), "root");
  const std::string unit = "svc-" + std::to_string(getpid());
  Target hierarchy{unit_cgroup(unit)};
  const Agent agent{{"--unit", unit}};
  for (int life = 0; life < 2; ++life) {
    CHECK(get("/debug/pprof/all").status == 503);
    const Target first{{target("heap")}};
    const Target second{{target("heap")}};
    hierarchy.command(first.id());
    hierarchy.command(second.id());
    CHECK(OpenedBundle{get("/debug/pprof/all").body}.pids ==
          std::vector{first.pid(), second.pid()});
    const Result local =
        run({profpack(), "capture", "--cgroup", unit + ".service/", "--cpu", "0", "-o", "-"});
    CHECK(OpenedBundle{local.out}.pids.size() == 2);
  }
  CHECK(hierarchy.finish().status == 0);
}

TEST_CASE("a stale socket is replaced, and a live one or another file is refused") {
  bound_socket("agent.sock", SOCK_STREAM);
  const Agent agent{{}};
  CHECK(fs::status("agent.sock").permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  std::ofstream{"precious"} << "data";
  for (const char* path : {"agent.sock", "precious"}) {
    CHECK(run({profpack(), "serve", "--socket", path}).status == 1);
  }
  CHECK(get("/healthz").status == 200);
  CHECK(fs::file_size("precious") == 4);
}

TEST_CASE("systemd can pass the socket, and hears when the agent is ready") {
  const UniqueFd notices = bound_socket("notify.sock", SOCK_DGRAM | SOCK_CLOEXEC);
  const Target program{{target("heap")}};
  Child agent{{"systemd-socket-activate", "-l", fs::absolute("agent.sock"), "-E",
               "NOTIFY_SOCKET=notify.sock", profpack(), "serve", program.id()}};
  wait_until("the socket", [] { return static_cast<bool>(connect_to("agent.sock")); });
  CHECK(get("/debug/pprof/goroutine").status == 200);
  std::string notice(64, '\0');
  CHECK(recv(notices.get(), notice.data(), notice.size(), MSG_DONTWAIT) == 7);
  CHECK(notice.starts_with("READY=1"));
  agent.signal(SIGTERM);
  CHECK(agent.finish().status == 0);
  CHECK(fs::exists("agent.sock"));
}

TEST_CASE("capture --agent gives the same result, Ctrl-C and errors") {
  const Target busy{with_probe({target("busy")})};
  const Agent agent{{}};
  const Arguments ask{profpack(), "capture", "--agent", "agent.sock"};
  Child client{ask + Arguments{busy.id(), "--cpu", "10m", "--cpu-hz", "200", "--skip", "block",
                               "--tag", "a=b&c"}};
  await_sampling(agent);
  client.signal(SIGINT);
  const Result result = client.finish();
  REQUIRE_MESSAGE(result.status == 0, result.err);
  CHECK(result.out.starts_with("profpack-busy-"));
  CHECK(result.err.starts_with("cpu          partial"));
  const OpenedBundle bundle = OpenedBundle::from_file(result.out.substr(0, result.out.size() - 1));
  CHECK(bundle.is_cancelled);
  CHECK(bundle.paths.at(5) == "profiles/threadcreate.pb.gz");
  CHECK(bundle.profile("cpu").period == 5'000'000);
  CHECK(bundle.tags.at("a") == "b&c");

  CHECK(run(ask + Arguments{busy.id(), "--cpu", "2h"}).status == 2);
  CHECK_CONTAINS(run(ask + Arguments{"99999999"}).err, "no such process");
  CHECK_CONTAINS(run(ask).err, "no target of its own");
  CHECK_CONTAINS(run({profpack(), "capture", "1", "--agent", "none.sock"}).err,
                 "cannot reach the agent");

  Child orphan{ask + Arguments{busy.id(), "--cpu", "10m", "-o", "cut.tar"}};
  await_sampling(agent);
  agent.signal(SIGKILL);
  CHECK(orphan.finish().status == 1);
  CHECK(!fs::exists("cut.tar"));
}

TEST_CASE("run serves for as long as its command lives") {
  Child child{with_messages({profpack(), "run", "--socket", "agent.sock", "--listen", ":0",
                             "--heap-rate", "1", "-o", "b.tar", "--", target("heap")})};
  child.read_until("listening on ");
  std::string url = child.read_until("\n");
  url.pop_back();
  child.await_ready();
  child.command("large");
  CHECK(OpenedProfile{get_url(url + "/debug/pprof/heap").body}.under("keep_large").total() ==
        300'000'100);
  const UniqueFd open = send_raw(request_for(kLongWindow));
  await_sampling(child, 2);
  CHECK(child.finish().status == 0);
  CHECK(OpenedBundle{read_reply(open).body}.profile("heap").under("keep_large").total() ==
        300'000'100);
  CHECK(files_here() == std::vector<std::string>{"b.tar"});
}

TEST_SUITE_END();

}  // namespace profpack::test
