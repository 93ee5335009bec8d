#include <fmt/format.h>

#include <future>

#include "agent/formats/json.h"
#include "agent/remote/url_target.h"
#include "collectors/base/obstacle.h"
#include "servers.h"

namespace profpack::test {
namespace {

constexpr const char* kSnapshots =
    "goroutine:ok block:ok mutex:ok heap:ok allocs:ok threadcreate:ok";

Contents fetch(const UrlTarget& target, const RequestOptions& options = {.cpu = "0"},
               const std::stop_token& stop = {}) {
  return capture_url(target, make_request(options), stop);
}

std::string refusal_to_fetch(const UrlTarget& target) {
  try {
    return "it was fetched, as " + statuses(fetch(target));
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

// Cancels a long window, or whatever else is under way, when the server says `word`.
Contents fetch_until(Child& server, const std::string& word, const UrlTarget& target,
                     const RequestOptions& options) {
  const std::stop_source stop;
  auto contents = std::async([&] { return fetch(target, options, stop.get_token()); });
  server.read_until(word);
  stop.request_stop();
  return contents.get();
}

}  // namespace

TEST_SUITE_BEGIN("url-targets");

TEST_CASE("influxd yields all seven profiles and a report") {
  const Influxd influxd;
  const Result result = run({profpack(), "capture", influxd.url, "--cpu", "1", "--strict"});
  REQUIRE_MESSAGE(result.status == 0, result.err);
  const std::string file = result.out.substr(0, result.out.find('\n'));
  CHECK_CONTAINS(file, "profpack-127.0.0.1_");
  const Reading reading = read_contents(file);
  CHECK(reading.damage.empty());
  CHECK(statuses(reading.contents) == "cpu:ok " + std::string{kSnapshots});
  CHECK(total_under(message_of(reading.contents, "goroutine"), "main.main") == 1);
  CHECK_CONTAINS(shell("tar -xOf " + file + " report.html"), "<html");
  CHECK_CONTAINS(shell("tar -xOf " + file + " summary.txt"), "goroutine");
}

TEST_CASE("a Go server's profiles give its known answers") {
  const ProfilingServer server = go_server({"--password=marker-secret", "--jobs=3"});
  const Contents contents =
      fetch({server.url()}, {.cpu = "200ms", .tags = {"env=test"}, .trace = "10ms"});
  REQUIRE(statuses(contents) == fmt::format("cpu:ok {} trace:ok", kSnapshots));
  CHECK(total_under(message_of(contents, "cpu"), "main.spin") > 0);
  CHECK(total_under(message_of(contents, "goroutine"), "main.park") == 7);
  CHECK(total_under(message_of(contents, "block"), "main.contend") > 0);
  CHECK_NEAR(total_in(message_of(contents, "heap"), "main.keepBlocks"), 8 << 20, 20'000);
  CHECK(contents.profiles.at("trace").opaque.starts_with("go 1."));
  CHECK(entry_of(contents, "cpu").covers() == "window");
  CHECK(entry_of(contents, "heap").unit() == "bytes");
  CHECK(contents.manifest.processes(0).name() == server.address());
  CHECK(contents.manifest.processes(0).args().empty());
  CHECK(contents.manifest.tags().at("env") == "test");
  CHECK(!contents.manifest.findings().empty());

  const std::string told = to_json(fetch({server.url()}, {.cpu = "0", .with_args = true}).manifest);
  CHECK_CONTAINS(told, "--jobs=3");
  CHECK(!contains(told, "marker"));
}

TEST_CASE("the routes are found from any URL near them, over TLS and over a Unix socket") {
  const ProfilingServer server = go_server();
  for (const std::string path : {"/", "/debug/pprof", "/debug/pprof/heap?debug=1&seconds=9#x"}) {
    CHECK(statuses(fetch({server.url() + path})) == kSnapshots);
  }
  CHECK(statuses(fetch({.url = "http://localhost", .unix_socket = "go.sock"})) == kSnapshots);
  const std::string secure = "https://" + server.address("tls_port");
  CHECK(statuses(fetch({.url = secure, .ca_file = "ca.pem"})) == kSnapshots);
  CHECK_CONTAINS(refusal_to_fetch({secure}), "--url-ca-file");
  CHECK_CONTAINS(
      refusal_to_fetch({.url = fmt::format("https://localhost:{}", server.fact("tls_port")),
                        .ca_file = "ca.pem"}),
      "certificate subject name");
}

TEST_CASE("credentials reach the server, and not the bundle") {
  const ProfilingServer server = go_server();
  const Contents refused = fetch({server.url() + "/guarded"});
  CHECK(refused.profiles.empty());
  CHECK(entry_of(refused, "heap").reason() == "the server answered 401: who is there?");
  CHECK_CONTAINS(entry_of(refused, "heap").remedy(), "--url-token-file");
  for (const std::string path : {"/guarded", "/echo"}) {
    for (const UrlTarget& target :
         {UrlTarget{.url = server.url() + path, .token = "marker-token"},
          UrlTarget{"http://marker-user:marker%40password@" + server.address() + path},
          UrlTarget{server.url() + path + "?key=marker-key"}}) {
      const Contents contents = fetch(target);
      const manifest::Profile& heap = entry_of(contents, "heap");
      CHECK(heap.reason() == (path == "/echo" ? "the server answered 500" : ""));
      CHECK(!contains(to_json(contents.manifest), "marker"));
      CHECK(public_url(target) == server.url() + path);
    }
  }
}

TEST_CASE("a bad reply is one failed profile, with its reason") {
  const ProfilingServer server = go_server();
  const std::map<std::string, std::string> reasons{
      {"page", "answered 200 with a web page"}, {"error-page", "answered 502 with a web page"},
      {"escape", "500: \\x1b[2Jbroken"},        {"garbage", "cannot be read"},
      {"away", "redirects to another host"},    {"circle", "again and again"},
      {"cut", "the reply broke off"},           {"endless", "went on past 64MiB"}};
  for (const auto& [how, reason] : reasons) {
    const Contents contents = fetch({server.url() + "/" + how}, {.only = {"heap,allocs"}});
    CHECK(statuses(contents) == "heap:failed allocs:ok");
    CHECK_CONTAINS(entry_of(contents, "heap").reason(), reason);
    CHECK(!contents.profiles.contains("heap"));
  }
  CHECK(statuses(fetch({server.url() + "/moved"})) == kSnapshots);
  CHECK(!fs::exists("decoy-was-asked"));
}

TEST_CASE("a reply that trickles is given up at the limit") {
  const ProfilingServer server = go_server();
  const Contents contents =
      fetch({.url = server.url() + "/slow", .reply_limit = 1s}, {.only = {"heap,threadcreate"}});
  CHECK(statuses(contents) == "heap:failed threadcreate:ok");
  CHECK(entry_of(contents, "heap").reason() == "the reply was still coming after 1s");
}

TEST_CASE("capture and serve keep a URL's bundles in one folder") {
  const ProfilingServer server = go_server();
  save("token", "marker-token\n");
  const Arguments options{
      "http://localhost/guarded", "--url-socket=go.sock", "--url-token-file=token",
      "--only=goroutine",         "--dir=kept",           "--keep=2"};
  const Result first = run(Arguments{profpack(), "capture", "--strict"} + options);
  REQUIRE_MESSAGE(first.status == 0, first.err);
  const std::string oldest = first.out.substr(0, first.out.find('\n'));
  REQUIRE(fs::exists(oldest));

  Child agent{Arguments{profpack(), "serve", "--every=100ms", "--socket=agent.sock"} + options};
  wait_until("the oldest bundle to be pruned", [&] { return !fs::exists(oldest); });
  agent.signal(SIGTERM);
  CHECK(agent.finish().status == 0);
  int bundles = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator{"kept"}) {
    const fs::path& file = entry.path();
    if (file.extension() != ".gz") continue;
    ++bundles;
    const Contents contents = read_contents(file).contents;
    CHECK(contents.manifest.cause().kind() == "timer");
    CHECK(total_under(message_of(contents, "goroutine"), "main.park") == 7);
  }
  CHECK(bundles == 2);
}

TEST_CASE("a cancel ends the server's window, and keeps what it recorded") {
  ProfilingServer server = go_server();
  for (const UrlTarget& target :
       {UrlTarget{server.url()}, UrlTarget{.url = "http://localhost", .unix_socket = "go.sock"},
        UrlTarget{.url = "https://" + server.address("tls_port"), .ca_file = "ca.pem"}}) {
    INFO(target.url);
    const Contents contents =
        fetch_until(server, "recording", target, {.cpu = "1h", .trace = "1h"});
    CHECK(contents.manifest.cancelled());
    REQUIRE(statuses(contents) == fmt::format("cpu:partial {} trace:failed", kSnapshots));
    CHECK_CONTAINS(entry_of(contents, "cpu").reason(), "cancelled after");
    CHECK(total_under(message_of(contents, "cpu"), "main.spin") > 0);
  }
}

TEST_CASE("a route that stays silent past a cancel costs only its own profile") {
  ProfilingServer server = go_server();
  const Contents contents =
      fetch_until(server, "stalling", {server.url() + "/silent"}, {.only = {"mutex,heap,allocs"}});
  CHECK(statuses(contents) == "mutex:ok heap:failed allocs:ok");
  CHECK_CONTAINS(entry_of(contents, "heap").reason(), "after the cancel");
}

TEST_CASE("a timeout cancels as Ctrl-C does") {
  const ProfilingServer server = go_server();
  const Contents contents = fetch({server.url()}, {.cpu = "1h", .timeout = "100ms"});
  CHECK(contents.manifest.cancelled());
  CHECK(entry_of(contents, "cpu").status() != "ok");
  CHECK(entry_of(contents, "heap").status() == "ok");
}

TEST_CASE("Ctrl-C leaves a valid bundle, and a proxy in the environment is not used") {
  ProfilingServer server = go_server();
  const std::string proxy = "http://" + server.address("decoy_port");
  Child agent{{"env", "http_proxy=" + proxy, "ALL_PROXY=" + proxy, "no_proxy=", "NO_PROXY=",
               profpack(), "capture", server.url(), "--cpu", "1h", "-o", "b.tar"}};
  server.read_until("recording");
  agent.signal(SIGINT);
  CHECK(agent.finish().status == 0);
  const Reading reading = read_contents("b.tar");
  CHECK(reading.damage.empty());
  CHECK(statuses(reading.contents) == "cpu:partial " + std::string{kSnapshots});
  CHECK(!fs::exists("decoy-was-asked"));
}

TEST_CASE("gperftools' replies become pprof, named through the symbol route") {
  const std::string method = each_of({"post", "get-only"});
  const ProfilingServer server =
      gperftools_server(method == "post" ? Arguments{} : Arguments{method});
  const Contents contents = fetch({server.url()}, {.cpu = "1", .with_args = true});
  REQUIRE(statuses(contents) ==
          "cpu:ok goroutine:unavailable block:unavailable mutex:unavailable heap:ok "
          "allocs:unavailable threadcreate:unavailable growth:ok");
  CHECK_CONTAINS(entry_of(contents, "block").remedy(), "--skip block");
  const pprof::Profile& cpu = message_of(contents, "cpu");
  CHECK(total_under(cpu, "shop::count_stock") > entry_of(contents, "cpu").total() / 2);
  CHECK(cpu.duration_nanos() >= 300'000'000);
  const pprof::Profile& heap = message_of(contents, "heap");
  CHECK(total_in(heap, "shop::fill_shelves") == 32 << 20);
  CHECK(total_under(heap, "Shelf::operator--") >= 32 << 20);
  CHECK(total_under(heap, "main") >= 32 << 20);
  CHECK(contents.manifest.processes(0).args(1) == "--aisles=3");
}

TEST_CASE("anonymizing replaces the URL's host") {
  const ProfilingServer server = go_server();
  const Contents contents = fetch({.url = "http://billing.invalid:6060", .unix_socket = "go.sock"},
                                  {.cpu = "0", .anonymize = true});
  CHECK(statuses(contents) == kSnapshots);
  CHECK(!contains(to_json(contents.manifest), "billing"));
}

TEST_CASE("a malformed target, and one where nothing answers, are errors") {
  CHECK(is_url("HTTPS://localhost"));
  CHECK(!is_url("httpd"));
  CHECK_THROWS_AS(public_url({"http://"}), BadInput);
  CHECK_THROWS_AS(public_url({"http://localhost:port"}), BadInput);
  CHECK_THROWS_AS(public_url({.url = "http://localhost", .token = "a\r\nHost: b"}), BadInput);
  CHECK_CONTAINS(refusal_to_fetch({.url = "http://localhost", .unix_socket = "absent.sock"}),
                 "cannot reach absent.sock: cannot connect: No such file");
}

TEST_SUITE_END();

}  // namespace profpack::test
