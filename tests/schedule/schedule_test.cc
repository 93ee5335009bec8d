#include "agent/schedule/schedule.h"

#include "unattended.h"

namespace profpack::test {
namespace {

TEST_SUITE("schedule") {
  TEST_CASE("each trigger fires on a target made for it, and not again while it cools down") {
    Target grower{with_probe({target("grower")})};
    Watcher agent{{grower.id(), "--only", "heap", "--cooldown", "1h", "--when", "rss > 50 MB",
                   "--when", "threads>20", "--when", "fds>=100", "--when", "cpu>5%", "--when",
                   "threads>0 for 1h"}};
    // Those before it still hold, so each bundle shows that they stayed quiet. Growing takes CPU
    // time.
    for (const std::string condition : {"cpu>5%", "threads>20", "fds>=100", "rss > 50 MB"}) {
      grower.command(condition.substr(0, condition.find_first_of(" >")));
      const manifest::Cause cause = await_bundle(agent).manifest.cause();
      CHECK(cause.kind() == "trigger");
      CHECK_MESSAGE(cause.text().starts_with(condition + " (at "), cause.text());
      CHECK_FALSE(contains(cause.text(), " and "));
    }
    agent.signal(SIGTERM);
    CHECK(agent.finish().status == 0);
    CHECK(names_in("kept").size() == 4);
  }

  TEST_CASE("a condition must last, and fires again after each cooldown") {
    const Target grower{{target("grower")}};
    const auto start = Clock::now();
    Watcher agent{{grower.id(), "--only", "threadcreate", "--when", "threads<2 for 500ms",
                   "--cooldown", "500ms"}};
    for (int count = 1; count <= 3; ++count) {
      CHECK(await_bundle(agent).manifest.cause().text() == "threads<2 for 500ms (at 1)");
      CHECK(Clock::now() - start >= count * 500ms);
    }
  }

  TEST_CASE("a break in a condition starts its time again") {
    Trigger trigger{"fds>10 for 30s"};
    const auto start = Clock::now();
    CHECK_FALSE(trigger.check({.descriptors = 11}, start));
    CHECK_FALSE(trigger.check({.descriptors = 10}, start + 20s));
    CHECK_FALSE(trigger.check({.descriptors = 12}, start + 21s));
    CHECK_FALSE(trigger.check({.descriptors = 12}, start + 50s));
    CHECK(trigger.check({.descriptors = 13}, start + 51s) == "fds>10 for 30s (at 13)");
  }

  TEST_CASE("a memory trigger's bundle has the heap of a process that dies in the window") {
    Target grower{with_probe({target("grower")})};
    grower.command("rss");
    Watcher agent{{grower.id(), "--when", "rss>50MB", "--cpu", "10m"}};
    await_sampling(agent);
    grower.signal(SIGKILL);
    const std::array bundles{await_bundle(agent), await_bundle(agent)};
    const WrittenBundle& bundle = bundles[bundles[0].manifest.cause().kind() == "trigger" ? 0 : 1];
    CHECK(bundle.manifest.cause().kind() == "trigger");
    CHECK(bundle.paths.front() == "profiles/cpu.pb.gz");
    CHECK(bundle.profile("heap").under("leak_sessions").total() > kLeakedBytes / 2);
  }

  TEST_CASE("a memory trigger does not wait for another trigger's window") {
    Target grower{with_probe({target("grower")})};
    Watcher agent{{grower.id(), "--when", "threads>0", "--when", "rss>50MB", "--cpu", "10m"}};
    await_sampling(agent);
    grower.command("rss");
    CHECK(await_bundle(agent).is_cancelled);
    await_sampling(agent);
    agent.signal(SIGTERM);
    CHECK(await_bundle(agent).manifest.cause().text().starts_with("rss>50MB"));
  }

  TEST_CASE("the watch moves on when the pidfile names another process") {
    const Target old{{target("grower")}};
    Target next{{target("grower")}};
    write_file("pid", old.id());
    Watcher agent{{"--pidfile", "pid", "--when", "threads>10", "--only", "thread"}};
    write_file("pid", next.id());
    next.command("threads");
    CHECK(await_bundle(agent).pids == std::vector{next.pid()});
  }

  TEST_CASE("a timer never overlaps itself, and its folder stays within bounds") {
    const Target grower{{target("grower")}};
    const auto start = Clock::now();
    Watcher agent{{grower.id(), "--every", "100ms", "--jitter", "10ms", "--cpu", "250ms", "--only",
                   "cpu", "--keep", "3"}};
    agent.read_until("ticks are skipped");
    for (int count = 2; count <= 4; ++count) {
      agent.read_until("timer, every 100ms: wrote");
      CHECK(Clock::now() - start >= count * 250ms);
    }
    agent.signal(SIGTERM);
    CHECK(agent.finish().status == 0);
    CHECK(names_in("kept").size() == 3);
  }

  TEST_CASE("a timer keeps to its grid, however long the work between ticks takes") {
    const auto before = Clock::now();
    Timer timer{20ms, 0ns};
    const auto after = Clock::now();
    std::int64_t ticks = 0;
    for (int round = 0; round < 10; ++round) {
      const auto called = Clock::now();
      ticks += 1 + timer.await_tick({}).value_or(-1000);
      CHECK(after + (ticks * 20ms) >= called);
      CHECK(before + (ticks * 20ms) <= Clock::now());
      sleep_for({}, 33ms);
    }
  }

  TEST_CASE("a signal to serve takes a bundle") {
    const Target grower{{target("grower")}};
    Watcher agent{{grower.id(), "--on-signal", "usr2", "--only", "thread"}};
    agent.signal(SIGUSR2);
    const WrittenBundle bundle = await_bundle(agent);
    CHECK(bundle.manifest.cause().kind() == "signal");
    CHECK(bundle.manifest.cause().text() == "SIGUSR2");
    CHECK(bundle.profile("goroutine").total() == 1);
  }

  TEST_CASE("run keeps its signal from the command, and takes bundles while that lives") {
    Target life{with_messages({profpack(), "run", "--dir", "kept", "--on-signal", "USR2", "--when",
                               "fds>50", "--cpu", "0", "--", target("grower")})};
    life.signal(SIGUSR2);
    CHECK(await_bundle(life).manifest.cause().kind() == "signal");
    life.send("fds\n");
    CHECK(await_bundle(life).manifest.cause().kind() == "trigger");
    life.send("fail\n");
    CHECK(life.finish().status == 7);  // SIGUSR2 would have killed it
    CHECK(names_in("kept").size() == 3);
  }

  TEST_CASE("a schedule or a folder that makes no sense is refused, with the cure") {
    const std::vector<std::pair<Arguments, std::string>> cases{
        {{"--when", "rss"}, "in quotes"},
        {{"--when", "swap>1"}, "choose from rss, cpu, threads, fds"},
        {{"--when", "cpu>0.8"}, "write one like 90%"},
        {{"--when", "rss>2GiB for ever"}, "is not a duration"},
        {{"--on-signal", "KILL"}, "choose from USR1"},
        {{"--every", "1m", "--jitter", "2m"}, "the limit is 1m"},
        {{"--keep", "3"}, "name it with --dir"},
        {{"--dir", "kept", "--keep", "0"}, "from 1 to"},
        {{"--dir", "kept", "-o", "a.tar"}, "give one of them"},
        {{"--statsd", "tcp://localhost:1"}, "is not an address"}};
    for (const auto& [options, cure] : cases) {
      const Result result =
          run(Arguments{profpack(), "run"} + options + Arguments{"--", "touch", "ran"});
      CHECK(result.status == 2);
      CHECK_CONTAINS(result.err, cure);
    }
    CHECK_FALSE(fs::exists("ran"));
  }
}

}  // namespace
}  // namespace profpack::test
