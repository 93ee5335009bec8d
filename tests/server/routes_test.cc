#include <algorithm>
#include <regex>
#include <sstream>

#include "agent.h"

namespace profpack::test {
namespace {

const std::string kPprof = "/debug/pprof/";
constexpr auto kText = "text/plain; charset=utf-8";

void check_binary(Reply reply, const std::string& file_name) {
  REQUIRE_MESSAGE(reply.status == 200, reply.body);
  CHECK(reply.headers["Content-Type"] == "application/octet-stream");
  CHECK(reply.headers["Content-Disposition"] == "attachment; filename=\"" + file_name + "\"");
  CHECK(reply.headers["X-Content-Type-Options"] == "nosniff");
  CHECK(!reply.headers.contains("X-Go-Pprof"));
}

void check_go_error(const std::string& path, int status, const std::string& message) {
  Reply reply = get(kPprof + path);
  CAPTURE(path);
  CHECK(reply.status == status);
  CHECK(reply.headers["X-Go-Pprof"] == "1");
  CHECK(reply.headers["Content-Type"] == kText);
  CHECK_MESSAGE(reply.body.starts_with(message), reply.body);
  CHECK(reply.body.ends_with("\n"));
}

Result pprof(const Arguments& arguments) {
  return run(Arguments{"env", "PPROF_TMPDIR=.", "no_proxy=*", "go", "tool", "pprof"} + arguments);
}

// The sum of each column, as pprof reads it.
std::vector<double> totals_by_pprof(const std::string& url) {
  const Result raw = pprof({"-raw", url});
  REQUIRE_MESSAGE(raw.status == 0, raw.err);
  std::vector<double> sums;
  std::istringstream lines{raw.out.substr(0, raw.out.find("\nLocations"))};
  const std::regex sample{R"(^((?: +\d+)+): [\d ]*$)"};
  std::smatch match;
  for (std::string line; std::getline(lines, line);) {
    if (!std::regex_match(line, match, sample)) continue;
    std::istringstream values{match[1]};
    double value = 0;
    for (std::size_t column = 0; values >> value; ++column) {
      sums.resize(std::max(sums.size(), column + 1));
      sums[column] += value;
    }
  }
  return sums;
}

}  // namespace

TEST_SUITE_BEGIN("routes");

TEST_CASE(
    "pprof reads each text form to the totals of the binary one, and names it by the symbol "
    "route") {
  Target program{with_probe({target("waits")}, {"--heap-rate", "100"})};
  program.command("convoy");
  const Agent agent{{program.id(), "--listen", ":0"}};
  const std::map<std::string, std::string> expected{
      {"goroutine", "main"}, {"block", "quick_waiter"}, {"mutex", "slow_holder"},
      {"heap", "main"},      {"allocs", "slow_holder"}, {"threadcreate", "slow_holder"}};
  for (const auto& entry : expected) {
    CAPTURE(entry.first);
    const std::string url = agent.url + kPprof + entry.first;
    check_binary(get_url(url + "?seconds=0&debug=0&gc=1"), entry.first);
    Reply text = get_url(url + "?debug=1");
    CHECK(text.headers["Content-Type"] == kText);
    CHECK(!text.headers.contains("Content-Disposition"));
    CHECK(std::regex_search(text.body, std::regex{"\n#\t0x[0-9a-f]+\t" + entry.second +
                                                  "\\+0x[0-9a-f]+\t.*waits.cc:\\d+\n"}));

    const std::vector<double> totals = totals_by_pprof(url);
    CHECK(!totals.empty());
    CHECK(totals_by_pprof(url + "?debug=1") == totals);
    CHECK_CONTAINS(pprof({"-top", "-nodefraction=0", url + "?debug=1"}).out,
                   " " + entry.second + "\n");
  }
  CHECK(get(kPprof + "mutex?debug=2").body == get(kPprof + "mutex?debug=1").body);
  const std::string dump = get(kPprof + "goroutine?debug=2").body;
  CHECK(dump.starts_with("goroutine " + program.id() +
                         " [sleeping in read for fd 0, a pipe, thread \"waits\", pid " +
                         program.id() + "]:\n"));
  CHECK(std::regex_search(dump, std::regex{"\nmain\\(\\)\n\t.*waits.cc:\\d+ \\+0x[0-9a-f]+\n"}));
}

TEST_CASE("pprof takes a CPU profile from the agent's bare address") {
  const Target busy{with_probe({target("busy")})};
  const Agent agent{{busy.id(), "--listen", "127.0.0.1:0"}};
  CHECK_CONTAINS(pprof({"-top", "-seconds=1", agent.url}).out, " heavy\n");
  const Reply reply = get(kPprof + "profile?seconds=1&seconds=600&debug=1");
  check_binary(reply, "profile");
  CHECK(OpenedProfile{reply.body}.duration_ns >= 1'000'000'000);
}

TEST_CASE("a delta holds only what happened between its two ends") {
  Target program{with_probe({target("heap")}, {"--heap-rate", "1"})};
  program.command("family");
  const Agent agent{{program.id()}};
  Child client{curl_over_socket(kPprof + "allocs?seconds=600")};
  wait_until("the first snapshot",
             [] { return metric(R"(profiles_total{profile="allocs",status="ok"})") == 1; });
  program.command("large");
  agent.signal(SIGTERM);
  const Reply reply{client.finish().out};
  check_binary(reply, "allocs-delta");
  const OpenedProfile delta{reply.body};
  CHECK(delta.under("keep_large").total() == 300'000'100);
  CHECK(delta.under("grow").samples.empty());
  CHECK(delta.duration_ns > 0);
}

TEST_CASE("a delta across an exec counts from the exec") {
  Target program{with_probe({target("heap")}, {"--heap-rate", "1"})};
  program.command("large");
  const Agent agent{{program.id()}};
  Child client{curl_over_socket(kPprof + "allocs?seconds=600")};
  wait_until("the first snapshot",
             [] { return metric(R"(profiles_total{profile="allocs",status="ok"})") == 1; });
  program.command("exec");
  agent.signal(SIGTERM);
  const OpenedProfile delta{Reply{client.finish().out}.body};
  CHECK(delta.under("keep_large").samples.empty());
  CHECK(delta.total() > 0);
}

TEST_CASE("each look-up takes seconds, and an idle process gives an empty delta") {
  const Target program{with_probe({target("heap")})};
  await_all_asleep(program);
  const Agent agent{{program.id()}};
  std::map<std::string, UniqueFd> requests;
  for (const char* name : {"goroutine", "block", "mutex", "heap", "allocs", "threadcreate"}) {
    requests[name] = send_raw(request_for(kPprof + name + "?seconds=1"));
  }
  for (const auto& [name, connection] : requests) {
    const Reply reply = read_reply(connection);
    check_binary(reply, name + "-delta");
    CHECK(OpenedProfile{reply.body}.samples.empty());
    CHECK(OpenedProfile{reply.body}.duration_ns >= 1'000'000'000);
  }
}

TEST_CASE("errors are Go's, and a profile that cannot be had is one") {
  const Target program{{target("heap")}};
  const Agent agent{{program.id()}, {.refused_syscalls = {SYS_perf_event_open, SYS_ptrace}}};
  check_go_error("cpu", 404, "Unknown profile\n");
  check_go_error("heap/more", 404, "Unknown profile\n");
  for (const std::string bad : {"-1", "1.5", "soon"}) {
    check_go_error("heap?seconds=" + bad, 400,
                   "invalid value for \"seconds\" - must be a positive integer\n");
  }
  check_go_error("heap?seconds=1&debug=1", 400, "seconds and debug params are incompatible\n");
  check_go_error("heap?seconds=99999999999", 400, "cannot profile for longer than 1h");
  check_go_error("profile?seconds=3601", 400, "cannot profile for longer than 1h");
  check_go_error("heap", 500, "no probe in this process; start it with: profpack run --exec");
  check_go_error("mutex", 500, "no probe in this process");
  check_go_error("allocs?seconds=600", 500, "no probe in this process");
  // With no way to stacks there is still each thread's time, and a comment says why that is all.
  CHECK_CONTAINS(gunzip(get(kPprof + "profile?seconds=1").body),
                 "no stacks: perf events are refused");
  check_go_error("trace?seconds=46", 400, "cannot trace for longer than 45s");

  Reply wrong_method = get(kPprof + "heap", {"-X", "PUT"});
  CHECK(wrong_method.status == 405);
  CHECK(wrong_method.headers["Allow"] == "GET, HEAD");
  CHECK(get("/elsewhere").status == 404);
}

TEST_CASE("all takes InfluxDB's parameters, and gives its answers to bad ones") {
  const Target busy{with_probe({target("busy")})};
  const Agent agent{{busy.id()}};
  const auto all = [](const std::string& query) {
    return OpenedBundle{get(kPprof + "all?" + query).body};
  };
  const Reply plain = get(kPprof + "all?cpu=10m&cpu=200ms&seconds=0");
  CHECK(plain.body.starts_with("profiles/cpu.pb.gz"));
  CHECK(OpenedBundle{plain.body}.paths.at(6) == "profiles/threadcreate.pb.gz");
  for (const char* without_cpu : {"", "cpu=0", "cpu=-1s", "seconds=5", "trace=0s"}) {
    CHECK(all(without_cpu).entries.size() == 6);
  }
  CHECK(all("cpu=true&seconds=1").profile("cpu").duration_ns >= 1'000'000'000);
  const OpenedBundle only_heap = all("only=heap,mutex&skip=mutex");
  CHECK(only_heap.entries.size() == 1);
  CHECK(only_heap.paths.at(0) == "profiles/heap.pb.gz");
  CHECK(all("trace=100ms").paths.at(6) == "profiles/trace.pb.gz");
  check_binary(get(kPprof + "trace?seconds=0.1"), "trace");
  CHECK(get(kPprof + "all?format=tar.gz").body.starts_with("\x1f\x8b"));

  const std::map<std::string, std::string> refusals{
      {"cpu=true", R"(could not parse supplied duration for cpu profile \"true\")"},
      {"cpu=10", R"(could not parse supplied duration for cpu profile \"10\")"},
      {"cpu=1s&seconds=x", R"(could not parse supplied duration for cpu profile \"1s\")"},
      {"trace=", R"(could not parse supplied duration for trace \"\")"},
      {"trace=-1s", "negative trace durations not allowed"},
      {"trace=46s", "cannot trace for longer than 45s"},
      {"cpu=2h", "cannot profile for longer than 1h"}};
  for (const auto& [query, message] : refusals) {
    Reply reply = get("/debug/pprof/all?" + query);
    CHECK(reply.status == 400);
    CHECK(reply.body == R"({"code":"invalid","message":")" + message + "\"}");
    CHECK(reply.headers["X-Platform-Error-Code"] == "invalid");
    CHECK(reply.headers["Content-Type"] == "application/json; charset=utf-8");
  }
  CHECK(get(kPprof + "all?only=nothing").status == 400);
  CHECK(get(kPprof + "all?format=zip").status == 400);
}

TEST_CASE("symbol names addresses by GET and POST, and leaves out the rest") {
  const Target busy{{target("busy-nopie")}};
  const Agent agent{{busy.id()}};
  const std::string symbols = run({"nm", target("busy-nopie")}).out;
  const std::uint64_t heavy =
      std::stoull(symbols.substr(symbols.find(" T heavy\n") - 16, 16), nullptr, 16);
  std::ostringstream words;
  std::ostringstream line;
  words << "0x" << std::hex << heavy << "+0+junk+0x7000+" << std::dec << heavy << "+0" << std::oct
        << heavy;
  line << "0x" << std::hex << heavy << " heavy\n";
  const std::string expected = "num_symbols: 1\n" + line.str() + line.str() + line.str();
  CHECK(get(kPprof + "symbol?" + words.str()).body == expected);
  CHECK(get(kPprof + "symbol", {"--data-binary", words.str()}).body == expected);
  CHECK(get(kPprof + "symbol").body == "num_symbols: 1\n");
}

TEST_CASE("the index is Go's, / leads to it, and cmdline keeps the arguments back") {
  fs::copy_file(target("parked"), "<b>app");
  const Target parked{with_probe({"./<b>app", "orders", "two words"})};
  {
    const Agent agent{{parked.id()}};
    Reply index = get(kPprof);
    CHECK(index.headers["Content-Type"] == "text/html; charset=utf-8");
    CHECK_CONTAINS(index.body, "<title>/debug/pprof/</title>");
    CHECK_CONTAINS(index.body,
                   "<tr><td>6</td><td><a href='goroutine?debug=1'>goroutine</a></td></tr>");
    CHECK_CONTAINS(index.body, "<tr><td>13</td><td><a href='threadcreate?debug=1'>");
    CHECK(!contains(index.body, "<b>app"));
    for (const std::string& path :
         {std::string{"/"}, std::string{"/debug/pprof"}, "/pid/" + parked.id() + "/"}) {
      CHECK(get(path).status == 307);
      CHECK(get(path, {"-L"}).body.ends_with(index.body));
    }
    Reply head = read_reply(send_raw("HEAD /debug/pprof/ HTTP/1.0\r\n\r\n"));
    CHECK(head.body == "");
    CHECK(head.headers["Content-Length"] == std::to_string(index.body.size()));
    CHECK(get(kPprof + "cmdline").body == "./<b>app");
  }
  const Agent agent{{parked.id(), "--with-args"}};
  CHECK(get(kPprof + "cmdline").body == std::string{"./<b>app\0orders\0two words", 25});
}

TEST_CASE("cmdline masks secrets as a bundle does") {
  const Target parked{
      {"sh", "-c", "echo ready; read x", "--password", "hunter2", "db://me:hunter2@db/x"}};
  const Agent agent{{parked.id(), "--with-args"}};
  std::string arguments = get(kPprof + "cmdline").body;
  std::ranges::replace(arguments, '\0', '|');
  CHECK(arguments == "sh|-c|echo ready; read x|--password|***|db://me:***@db/x");
}

TEST_CASE("/v1 captures, sets rates and tells the status; /healthz and /metrics answer") {
  const Target program{with_probe({target("heap")})};
  const Agent agent{{program.id()}};
  const Arguments post{"-X", "POST"};
  const OpenedBundle bundle{
      get("/v1/captures?cpu=0&only=heap&tag=a%3Db%20c&format=tar.zst", post).body};
  CHECK(bundle.tags.at("a") == "b c");
  CHECK_CONTAINS(get("/v1/captures?cpuu=1s", post).body, "unknown parameter 'cpuu'");
  CHECK(get("/v1/captures/nothing", {"-X", "DELETE"}).status == 404);

  CHECK(get("/v1/rates?off").status == 400);
  CHECK_CONTAINS(get("/v1/rates?heap_rate=4KiB", post).body, "\"heap_rate_bytes\": 4096");
  CHECK_CONTAINS(get("/v1/rates").body, "\"heap_rate_bytes\": 4096");
  CHECK_CONTAINS(run({profpack(), "rates", "--agent", "agent.sock", "--block-rate", "1ms"}).out,
                 "4KiB       1ms");

  CHECK_CONTAINS(get("/v1/status").body, "\"pid\": " + program.id());
  CHECK(get("/healthz").body == "ok\n");
  CHECK(metric(R"(requests_total{route="/v1/captures",code="400"})") == 1);
  CHECK(metric(R"(profiles_total{profile="heap",status="ok"})") == 1);
}

// Alloy asks for 14 s of CPU every 15 s and Parca for 10 s back to back, each with four look-ups.
TEST_CASE("scrapers that overlap get what they need: stable addresses, and counts that only rise") {
  Target program{with_probe({target("waits")}, {"--heap-rate", "64"})};
  const Agent agent{{program.id()}};
  std::map<std::string, std::map<std::string, std::int64_t>> last;
  for (int round = 0; round < 2; ++round) {
    const UniqueFd alloy = send_raw(request_for(kPprof + "profile?seconds=2"));
    const UniqueFd parca = send_raw(request_for(kPprof + "profile?seconds=1"));
    program.command("hammer");
    for (const std::string name : {"allocs", "block", "mutex", "goroutine"}) {
      const Reply reply = get(kPprof + name);
      check_binary(reply, name);
      const OpenedProfile profile{reply.body};
      CHECK(profile.duration_ns == 0);
      std::map<std::string, std::int64_t> now;
      for (const OpenedSample& sample : profile.samples) {
        CHECK(now.emplace(sample.identity, sample.values.at(name == "goroutine" ? 0 : 1)).second);
      }
      for (const auto& [identity, value] : last[name]) CHECK(now[identity] >= value);
      if (name != "goroutine") last[name] = now;
    }
    for (const UniqueFd* window : {&parca, &alloy}) {
      CHECK(OpenedProfile{read_reply(*window).body}.under("hammer").total() > 0);
    }
  }
}

TEST_SUITE_END();

}  // namespace profpack::test
