// Captures that yield no profile at all.
#include "tests/reading/servers.h"
#include "unattended.h"

namespace profpack::test {
namespace {

constexpr auto kFailure = "no profile could be collected: ";

void check_leads_with_failure(const OpenedBundle& bundle) {
  const std::string& summary = bundle.files.at("summary.txt");
  CHECK_MESSAGE(summary.find("\n\nFAILED       no profile") == summary.find('\n'), summary);
  const std::string& report = bundle.files.at("report.html");
  CHECK(contains(report, std::string{R"(critical</span><span class="text">)"} + kFailure));
  CHECK(!contains(summary + report, "No alarm"));
}

TEST_SUITE("failed_capture") {
  TEST_CASE("a capture without a profile exits with 3, says why, and evicts only its like") {
    const ProfilingServer server = go_server();
    const auto capture_with = [&](const std::string& token) {
      write_file("token", token);
      return run({profpack(), "capture", server.url() + "/guarded", "--url-token-file", "token",
                  "--cpu", "0", "--dir", "kept", "--keep", "2", "--quiet"});
    };
    for (int count = 0; count < 2; ++count) REQUIRE(capture_with("marker-token").status == 0);
    const std::set<std::string> good = names_in("kept");
    for (int count = 0; count < 3; ++count) {
      const Result result = capture_with("expired");
      CHECK(result.status == 3);
      CHECK_CONTAINS(result.err, std::string{kFailure} + "the server answered 401");
    }
    std::set<std::string> failed = names_in("kept");
    for (const std::string& name : good) CHECK(failed.erase(name) == 1);
    REQUIRE(failed.size() == 2);
    check_leads_with_failure(WrittenBundle{"kept/" + *failed.begin()});

    CHECK(capture_with("marker-token").status == 0);
    CHECK(names_in("kept").size() == 2);
    for (const std::string& name : names_in("kept")) {
      CHECK(entry_of(read_contents("kept/" + name).contents, "heap").status() == "ok");
    }
  }

  TEST_CASE("a process that gives none of what is asked fails a capture, also through an agent") {
    const Target unprobed{{target("grower")}};
    const Agent agent{{}};
    for (const Arguments& way : {Arguments{}, Arguments{"--agent", "agent.sock"}}) {
      const Arguments command = Arguments{profpack(), "capture", unprobed.id(), "-qo", "-"} + way;
      const Result result = run(command + Arguments{"--only", "heap,allocs"});
      CHECK(result.status == 3);
      CHECK_CONTAINS(result.err, kFailure);
      check_leads_with_failure(OpenedBundle{result.out});

      const Result partly = run(command + Arguments{"--only", "heap,thread"});
      CHECK(partly.status == 0);
      CHECK(partly.err == "");
    }
  }

  TEST_CASE("a capture that fails for lack of descriptors names their limit as the cure") {
    const Target grower{{target("grower")}};
    int failures = 0;
    for (rlim_t limit = 8; limit < 20; ++limit) {
      const Result result = run({profpack(), "capture", grower.id(), "--cpu", "10ms", "-qo", "-"},
                                {.limits = {{RLIMIT_NOFILE, limit}}});
      if (result.status != 3 || !contains(result.err, "Too many open files")) continue;
      ++failures;
      CHECK_CONTAINS(result.err, "ulimit -n");
      CHECK(!contains(result.err, "--skip"));
    }
    CHECK(failures > 0);
  }

  TEST_CASE("run says so too, but keeps its command's status unless it is strict") {
    const Arguments command{profpack(), "run", "--dir", "kept", "--only", "thread", "--quiet"};
    const Result result = run(command + Arguments{"--", "/bin/true"});
    CHECK(result.status == 0);
    CHECK_CONTAINS(result.err, kFailure);
    check_leads_with_failure(only_bundle_in("kept"));
    CHECK(run(command + Arguments{"--strict", "--", "/bin/true"}).status == 3);
  }

  TEST_CASE("a timer's failed bundles are one error, and cost the good one nothing") {
    const std::string name = uniquely_named_grower();
    const Arguments job{name, "--only", "heap", "--dir", "kept", "--keep", "1", "--quiet"};
    {
      const Target probed{with_probe({"./" + name})};
      REQUIRE(run(Arguments{profpack(), "capture"} + job).status == 0);
    }
    const std::string good = *names_in("kept").begin();
    const Target unprobed{{"./" + name}};
    Child agent{Arguments{profpack(), "serve", "--socket", "agent.sock", "--every", "50ms"} + job};
    wait_until("a second failed bundle in one second", [&] {
      return std::ranges::any_of(
          names_in("kept"), [](const std::string& file) { return file.ends_with(".2.tar.gz"); });
    });
    agent.signal(SIGTERM);
    const std::string log = agent.finish().err;
    CHECK_CONTAINS(log, kFailure);
    CHECK_MESSAGE(std::ranges::count(log, '\n') == 1, log);
    CHECK(names_in("kept").size() == 2);
    CHECK(names_in("kept").contains(good));
  }
}

}  // namespace
}  // namespace profpack::test
