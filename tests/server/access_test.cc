#include <sys/stat.h>

#include <fstream>

#include "agent.h"

namespace profpack::test {
namespace {

const Confinement kAlice{.as_ordinary_user = true, .user = 61'001};
const Confinement kBob{.as_ordinary_user = true, .user = 61'002};
const Arguments kOpenToAll{"--socket-mode", "666"};
const Arguments kPost{"-X", "POST"};

std::string path_of(const Child& process, const std::string& rest) {
  return "/pid/" + process.id() + "/debug/pprof/" + rest;
}

}  // namespace

TEST_SUITE_BEGIN("access");

TEST_CASE("TCP serves only the target, to callers that a web page cannot be") {
  const Target served{with_probe({target("heap")})};
  const Target other{{target("heap")}};
  const Agent agent{{served.id(), "--listen", ":0"}};
  CHECK(agent.url.starts_with("http://127.0.0.1:"));
  const std::string heap = agent.url + "/debug/pprof/heap";
  for (const char* host : {"Host: localhost:1", "Host: [::1]:1", "Host: 127.0.0.1"}) {
    CHECK(get_url(heap, {"-H", host}).status == 200);
  }
  for (const char* host :
       {"Host: page.example", "Host: localhost.page.example", "Host: 127.0.0.1.page.example"}) {
    CHECK(get_url(heap, {"-H", host}).status == 403);
  }
  CHECK(get_url(agent.url + "/v1/rates?off", kPost).status == 403);
  CHECK(get_url(agent.url + "/v1/captures?cpu=0",
                kPost + Arguments{"-H", "Origin: http://page.example"})
            .status == 403);
  CHECK(get_url(agent.url + path_of(other, "goroutine")).status == 403);
  CHECK(get_url(agent.url + "/v1/captures?cpu=0&target=" + other.id(), kPost).status == 403);
  CHECK(get(path_of(other, "goroutine")).status == 200);
}

TEST_CASE("with a token file, TCP needs the token") {
  const Target served{with_probe({target("heap")})};
  std::ofstream{"token"} << "\xef\xbb\xbfsesame\r\n";
  const Agent agent{{served.id(), "--listen", ":0", "--token-file", "token"}};
  const std::string heap = agent.url + "/debug/pprof/heap";
  CHECK(get_url(heap).status == 401);
  CHECK(get_url(agent.url + "/metrics").status == 401);
  for (const char* wrong :
       {"Authorization: Bearer sesam", "Authorization: Bearer sesamE", "Authorization: Basic !"}) {
    CHECK(get_url(heap, {"-H", wrong}).status == 401);
  }
  CHECK(get_url(heap, {"-H", "Authorization: Bearer sesame", "-H", "Host: db1.example"}).status ==
        200);
  CHECK(get_url(heap, {"-u", "anyone:sesame"}).status == 200);
  CHECK(get_url(agent.url + "/healthz").status == 200);
}

TEST_CASE("an unsafe or senseless way of listening is refused") {
  const Target served{{target("heap")}};
  std::ofstream{"empty"} << "\n";
  const std::map<std::string, Arguments> refusals{
      {"serves only a TARGET", {"--listen", ":0"}},
      {"--no-token", {served.id(), "--listen", "0.0.0.0:0"}},
      {"is empty", {served.id(), "--listen", ":0", "--token-file", "empty"}},
      {"address and port", {served.id(), "--listen", ":http"}},
      {"octal", {"--socket", "agent.sock", "--socket-mode", "rw"}},
      {"no group", {"--socket", "agent.sock", "--socket-group", "no-such-group"}}};
  for (const auto& entry : refusals) {
    const Result result = run(Arguments{profpack(), "serve"} + entry.second);
    CHECK(result.status == 2);
    CHECK_CONTAINS(result.err, entry.first);
  }
}

TEST_CASE("the socket lets in its owner and its group") {
  SKIP_UNLESS(is_root(), "root");
  const Agent agent{{"--socket-group", "61001"}};
  CHECK(get("/healthz", {}, kAlice).status == 200);
  CHECK(get("/healthz", {}, kBob).status == 0);
}

TEST_CASE("two users get their own processes from a root agent, and nothing of the other's") {
  SKIP_UNLESS(is_root(), "root");
  fs::copy_file(target("busy"), "alices-app");
  const Target alices{with_probe({"./alices-app", "kernel"}), kAlice};
  const Target bobs{with_probe({target("heap")}), kBob};
  const Agent agent{kOpenToAll + Arguments{"--with-args"}};

  Child window{curl_over_socket("/v1/captures?cpu=10m&id=mine&target=alices-app", kPost), kAlice};
  await_sampling(agent);
  std::vector<Reply> replies;
  for (const std::string rest :
       {"", "all", "cmdline", "profile", "trace", "symbol?0x1000", "goroutine?debug=2", "block",
        "mutex", "heap?seconds=1", "allocs", "threadcreate"}) {
    CAPTURE(rest);
    CHECK(replies.emplace_back(get(path_of(alices, rest), {}, kBob)).status == 403);
    CHECK(get(path_of(bobs, rest), {}, kAlice).status == 403);
  }
  CHECK(replies.emplace_back(get("/v1/captures?target=" + alices.id(), kPost, kBob)).status == 403);
  CHECK(replies.emplace_back(get("/v1/rates?off&target=" + alices.id(), kPost, kBob)).status ==
        403);
  CHECK(get("/v1/captures?target=alices-app", kPost, kBob).status == 404);
  CHECK(get("/v1/captures/mine", {"-X", "DELETE"}, kBob).status == 404);
  for (const char* path : {"/v1/status", "/metrics", "/debug/pprof/"}) {
    replies.push_back(get(path, {}, kBob));
  }
  for (const Reply& reply : replies) CHECK(!contains(reply.body, "alices-app"));

  CHECK(get("/v1/captures/mine", {"-X", "DELETE"}, kAlice).status == 200);
  const OpenedBundle bundle{Reply{window.finish().out}.body};
  CHECK(bundle["cpu"].source == "perf");
  CHECK(bundle["heap"].status == "ok");
  const OpenedProfile in_kernel = bundle.profile("cpu").under("vfs_read");
  CHECK(in_kernel.total() > 0);
  for (const OpenedSample& sample : in_kernel.samples) CHECK(!contains(sample.identity, " ffff"));
}

TEST_CASE("a process that is not dumpable, or has gained privileges, is not the caller's") {
  SKIP_UNLESS(is_root(), "root");
  fs::copy_file(target("parked"), "privileged");
  chmod("privileged", 04755);
  const Agent agent{kOpenToAll};

  SUBCASE("not dumpable") {
    Target program{{target("heap")}, kAlice};
    program.command("hide");
    CHECK(get(path_of(program, "goroutine"), {}, kAlice).status == 403);
  }
  SUBCASE("with a capability that the caller lacks") {
    const Arguments capable{"setpriv",        "--reuid=61001",       "--regid=61001",
                            "--clear-groups", "--inh-caps=+net_raw", "--ambient-caps=+net_raw"};
    const Target program{capable + Arguments{target("heap")}};
    CHECK(get(path_of(program, "goroutine"), {}, kAlice).status == 403);
    CHECK(Reply{run(capable + curl_over_socket(path_of(program, "goroutine"))).out}.status == 200);
  }
  SUBCASE("the root, by an exec during the window") {
    Target program{{target("heap")}, kAlice};
    Child window{curl_over_socket(path_of(program, "all?cpu=10m")), kAlice};
    await_sampling(agent);
    program.command("exec ./privileged");
    CHECK(Reply{window.finish().out}.status == 403);
  }
  SUBCASE("a child") {
    const Target shell{{"sh", "-c", "./privileged; true"}, kAlice};
    const OpenedBundle bundle{get(path_of(shell, "all"), {}, kAlice).body};
    CHECK(bundle.pids == std::vector{shell.pid()});
    CHECK(bundle["goroutine"].status == "partial");
    CHECK(bundle.profile("goroutine").total() == 1);
    CHECK(OpenedBundle{get(path_of(shell, "all")).body}.profile("goroutine").total() == 7);
  }
}

TEST_CASE("the target is for every caller, and stays pinned to its user") {
  SKIP_UNLESS(is_root(), "root");
  const std::string name = "svc-" + std::to_string(getpid());
  fs::copy_file(target("heap"), name);
  auto service = std::make_unique<Target>(Arguments{"./" + name}, kAlice);
  std::ofstream{"svc.pid"} << service->pid();
  const bool is_by_name = each_of({"name", "pidfile"}) == "name";
  const Agent agent{kOpenToAll + (is_by_name ? Arguments{name, "--user", "61001"}
                                             : Arguments{"--pidfile", "svc.pid"})};
  CHECK(run({profpack(), "capture", service->id(), "--agent", "agent.sock", "--cpu", "0"}, kBob)
            .status == 0);

  service = std::make_unique<Target>(Arguments{"./" + name}, kBob);
  std::ofstream{"svc.pid"} << service->pid();
  CHECK(get("/debug/pprof/goroutine", {}, kAlice).status == 503);
}

TEST_CASE("--user pins a target that has yet to start, and root gets it whatever it does") {
  SKIP_UNLESS(is_root(), "root");
  const std::string name = "svc-" + std::to_string(getpid());
  fs::copy_file(target("heap"), name);
  const Agent agent{kOpenToAll + Arguments{name, "--user", "61001"}};
  const Target impostor{{"./" + name}, kBob};
  CHECK_CONTAINS(get("/debug/pprof/goroutine", {}, kAlice).body,
                 "among the processes of uid 61001");
  Target service{{"./" + name}, kAlice};
  CHECK(get("/debug/pprof/goroutine", {}, kBob).status == 200);
  service.command("hide");
  CHECK(get("/debug/pprof/goroutine", {}, kBob).status == 403);
  CHECK(get("/debug/pprof/goroutine").status == 200);
}

TEST_CASE("a path that the target chose is opened with the target's rights") {
  SKIP_UNLESS(is_root(), "root");
  fs::copy_file(target("parked"), "app");
  REQUIRE(run({"sh", "-ec",
               "objcopy --only-keep-debug app app.debug; strip app; objcopy "
               "--add-gnu-debuglink=app.debug app"})
              .status == 0);
  const bool is_readable = each_of({"readable", "root's alone"}) == "readable";
  chmod("app.debug", is_readable ? 0644 : 0600);
  const Target app{{"./app"}, kAlice};
  const Agent agent{kOpenToAll};
  CHECK(contains(get(path_of(app, "goroutine?debug=2"), {}, kAlice).body, "parked.cc") ==
        is_readable);
}

TEST_SUITE_END();

}  // namespace profpack::test
