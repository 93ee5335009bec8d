#include <fmt/format.h>

#include "unattended.h"

namespace profpack::test {
namespace {

TEST_SUITE("configuration") {
  TEST_CASE("flags win over variables, and those over a file as Windows saves it") {
    const Target grower{{target("grower")}};
    write_file("pid", "\xef\xbb\xbf" + grower.id() + "\r\n");
    write_file(
        "p.toml",
        "\xef\xbb\xbf# nightly\r\npidfile = 'pid'\r\ndir = \"file\"\r\ncpu = 0\r\nquiet = true\r\n"
        "only = [\"thread\"]\r\nevery = \"1h\"\r\ntag = {a = \"file\", b = \"file\", c = "
        "3}\r\nmax-size = \"2 GiB\"");
    const Result plain = run({profpack(), "capture", "--config", "p.toml"});
    CHECK(plain.out + plain.err == "");
    CHECK(only_bundle_in("file").entries.size() == 1);

    const Arguments variables{"env",
                              "PROFPACK_CONFIG=p.toml",
                              "PROFPACK_DIR=variable",
                              "PROFPACK_QUIET=0",
                              "PROFPACK_TAG=a=variable,b=variable",
                              profpack(),
                              "capture"};
    CHECK(run(variables).out.starts_with("variable/profpack-grower-"));

    const Target other{{target("grower")}};
    REQUIRE(run(variables + Arguments{other.id(), "-o", "flag.tar", "--tag", "a=flag"}).status ==
            0);
    const OpenedBundle bundle = OpenedBundle::from_file("flag.tar");
    CHECK(bundle.pids == std::vector{other.pid()});
    CHECK(bundle.tags ==
          std::map<std::string, std::string>{{"a", "flag"}, {"b", "variable"}, {"c", "3"}});
  }

  TEST_CASE("each listed target has its own schedule") {
    const Target timed{{target("grower")}};
    Target watched{{target("grower")}};
    write_file("p.toml", fmt::format(R"(
        only = "thread"
        keep = 2
        [[targets]]
        target = {}
        dir = "timed"
        every = "300ms"
        [[targets]]
        target = "{}"
        dir = "watched"
        when = ["fds>50", "rss>2G"])",
                                     timed.pid(), watched.pid()));
    Agent agent{{"--config", "p.toml"}};
    CHECK(await_bundle(agent).pids == std::vector{timed.pid()});
    watched.command("fds");
    agent.read_until("wrote watched/");
    agent.signal(SIGTERM);
    CHECK(agent.finish().status == 0);
    CHECK(only_bundle_in("watched").pids == std::vector{watched.pid()});

    const Result both = run({profpack(), "capture", "--config", "p.toml", "--dir", "both"});
    CHECK_MESSAGE(both.status == 0, both.err);
    CHECK(names_in("both").size() == 2);

    CHECK(run({profpack(), "capture", "--config", "p.toml", watched.id()})
              .out.starts_with("watched/"));
  }

  TEST_CASE("an unknown key or a bad value is refused with its line") {
    const Target grower{{target("grower")}};
    const std::string own = "[[targets]]\ntarget = " + grower.id() + "\n";
    const std::vector<std::pair<std::string, std::string>> cases{
        {"\nmax_age = '7d'\n" + own, "line 3: unknown key 'max_age'; did you mean 'max-age'?"},
        {"max-size = 2G\n", "line 2: this is not TOML"},
        {"quiet = 'yes'\n", "line 2: 'quiet' cannot have this value; write true or false"},
        {"keep = -1\n" + own, "line 2: --keep: '-1' is not a whole number"},
        {own + "every = '1m'\n" + own + "every = 'often'\n", "line 7: --every: 'often' is not"},
        {own + "when = ['fds>1', 'rss>lots']\n", "line 4: --when 'rss>lots': 'lots' is not a size"},
        {own + "socket = 'a.sock'\n", "line 4: 'socket' is not for one target"},
        {own + "unit = 'redis'\n", "line 4: TARGET excludes --unit"},
        {"[[targets]]\nkeep = 1\n", "line 2: this table names no process"},
        {std::string{"k\0e\0", 4}, "is UTF-16"}};
    for (const auto& [text, complaint] : cases) {
      write_file("p.toml", "dir = 'kept'\n" + text);
      const Result result =
          run({profpack(), "serve", "--socket", "agent.sock", "--config", "p.toml"});
      CHECK(result.status == 2);
      CHECK(result.err.starts_with("profpack: p.toml"));
      CHECK_CONTAINS(result.err, complaint);
    }
    CHECK_CONTAINS(run({"env", "PROFPACK_CPU=long", profpack(), "capture", grower.id()}).err,
                   "PROFPACK_CPU: --cpu: 'long' is not a duration");
  }
}

}  // namespace
}  // namespace profpack::test
