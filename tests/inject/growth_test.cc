// An injected probe does not see the frees of older blocks, and must not take that for growth.
#include "fixtures.h"
#include "tests/findings/found.h"

namespace profpack::test::inject {

TEST_SUITE_BEGIN("inject-growth");

TEST_CASE("blocks that replace older ones are no growth, and a leak among them is") {
  const std::string work = each_of({"replace", "leak", "both", "both in one function"});
  Target program{{target("heap_faults")}};
  program.command("store 96");
  OpenCapture open{program, {"--inject", "--heap-rate", "32KiB"}};
  program.command("rest");
  if (work != "leak") program.command(work == "both in one function" ? "store 120" : "store 96");
  if (work == "leak" || work == "both") program.command("leak 24");
  const Found found{open.end()};
  if (work == "replace") {
    CHECK_MESSAGE(!found.has("heap_growth"), found.texts());
    return;
  }
  const manifest::Sentence said = found.only("heap_growth").sentence();
  CHECK(said.function() == (work == "both in one function" ? "store_values" : "leak"));
  CHECK_NEAR(std::stod(said.after().substr(said.after().find("gained") + 6)), 24, 5);
}

TEST_CASE("a redis that overwrites its keys does not grow, and one that gains keys does") {
  const Child redis{{"redis-server", "--port", "0", "--unixsocket", "server.sock", "--save", ""}};
  wait_until("the server", [] { return static_cast<bool>(connect_to("server.sock")); });
  const auto set_keys = [](const std::string& prefix) {
    const std::string script =
        "for n = 1, 40000 do redis.call('set', ARGV[1] .. n, string.rep('x', 1000)) end";
    REQUIRE(run({"redis-cli", "-s", "server.sock", "eval", script, "0", prefix}).status == 0);
  };
  const auto while_setting = [&](const std::string& prefix) {
    OpenCapture open{redis, {"--inject"}};
    await_sampling(open);
    set_keys(prefix);
    return Found{open.end()};
  };
  set_keys("old");
  const Found overwritten = while_setting("old");
  CHECK(overwritten.bundle.profile("heap").total() > 15e6);
  CHECK_MESSAGE(!overwritten.has("heap_growth"), overwritten.texts());
  CHECK(while_setting("new").has("heap_growth"));
}

TEST_SUITE_END();

}  // namespace profpack::test::inject
