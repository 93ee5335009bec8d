// The history of real processes.
#include <fcntl.h>

#include <algorithm>
#include <regex>

#include "../findings/found.h"
#include "../schedule/unattended.h"
#include "collectors/linux/process.h"
#include "proto/history.pb.h"
#include "repeats.h"
#include "shell.h"

namespace profpack::test {
namespace {

const Confinement kUser{.as_ordinary_user = true};

OpenedProfile recent(const Confinement& caller = {}) {
  const Reply reply = get("/debug/pprof/recent", {}, caller);
  REQUIRE_MESSAGE(reply.status == 200, reply.body);
  return OpenedProfile{reply.body};
}

void await_history() {
  wait_until("the history", [] { return get("/debug/pprof/recent").status == 200; });
}

Found ask_agent(const Arguments& options = {}) {
  const Result result = run(
      Arguments{profpack(), "capture", "--agent", "agent.sock", "--cpu", "0", "-o", "-"} + options);
  REQUIRE_MESSAGE(result.status == 0, result.err);
  return Found{OpenedBundle{result.out}};
}

history::History gauges_of(const OpenedBundle& bundle) {
  history::History gauges;
  parse_json(bundle.files.at("system/history.json"), gauges);
  return gauges;
}

// Checks that one finding has that heading and function, and the times that the program told.
void check_episode(const Found& found, const std::string& heading, const std::string& function,
                   const Child& program, const std::string& name) {
  INFO(found.texts());
  auto findings = found.all("recent_spike");
  std::erase_if(findings, [&](const auto& one) { return !one.text().starts_with(heading + ":"); });
  REQUIRE(findings.size() == 1);
  CHECK(findings[0].sentence().function() == function);
  std::smatch times;
  const std::string text = findings[0].text();
  REQUIRE(std::regex_search(text, times, std::regex{R"(from (\d+) to (\d+) s ago)"}));
  // The end is rounded to a second too.
  const double end = gauges_of(found.bundle).end_unix_seconds();
  CHECK_NEAR(end - std::stod(times[1]), program.fact(name + "_began") / 1000, 1.5);
  CHECK_NEAR(end - std::stod(times[2]), program.fact(name + "_ended") / 1000, 1.5);
}

int count_perf_events(const Child& agent) {
  const std::string folder = "/proc/" + agent.id() + "/fd/";
  return static_cast<int>(std::ranges::count_if(list_numbers_at(AT_FDCWD, folder), [&](int fd) {
    return contains(read_link_at(AT_FDCWD, folder + std::to_string(fd)).value_or(""), "perf_event");
  }));
}

}  // namespace

TEST_SUITE_BEGIN("history");

TEST_CASE("a spike and a stall of a second are each found, at their time and in their function") {
  const std::string source = each_cpu_source();
  const Confinement host = host_with(source);
  const Arguments command{target(source == "perf-user" ? "episodes-g0" : "episodes")};
  Target program{source == "timer" ? with_probe(command) : command, host};
  const Agent agent{{program.id(), "--history", "60s"}, host};
  await_history();
  program.command("rest " + std::to_string(repeats(4, 25)));
  CHECK(!ask_agent().has("recent_spike"));
  for (const char* command_line : {"spike", "rest 1", "stall"}) program.command(command_line);
  program.command("rest " + std::to_string(repeats(2, 30)));

  const Found found = ask_agent();
  CHECK(found.bundle["recent"].status == "ok");
  check_episode(found, "spike", "rebuild_index", program, "spike");
  check_episode(found, "stall", "flush_journal", program, "stall");
  CHECK(found.alarms().empty());
  const OpenedProfile past = found.bundle.profile("recent");
  CHECK(past.types == Arguments{"wall/nanoseconds", "cpu/nanoseconds", "busy/nanoseconds"});
  CHECK_NEAR(past.total("wall") / static_cast<double>(past.duration_ns), 2, 0.05);
  CHECK_NEAR(past.under("flush_journal").total("wall"), 1e9, 0.5e9);
  CHECK_CONTAINS(found.bundle.files.at("summary.txt"), "rebuild_index");
}

TEST_CASE("a spike in the usual work names the call that it came by") {
  Target program{{target("episodes")}};
  const Agent agent{{program.id(), "--history", "60s"}};
  await_history();
  for (const char* line : {"rest 4", "replay"}) program.command(line);
  CHECK_CONTAINS(ask_agent().texts(), "was in serve_request, under replay_log");
}

TEST_CASE("a step in memory is found, and a fork is none") {
  Target program{{target("episodes")}};
  const Agent agent{{program.id(), "--history", "60s"}};
  await_history();
  for (const char* line : {"rest 3", "grow", "rest 2"}) program.command(line);
  program.command("child " + std::to_string(geteuid()));
  program.command("rest 2");
  const Found found = ask_agent();
  INFO(found.texts());
  CHECK(std::regex_search(found.texts(), std::regex{R"(step in memory: from [4-6] to [3-5] s ago )"
                                                    R"(resident memory rose from \S+ MiB to )"
                                                    R"((6[4-9]|7\d)\.\d MiB, and stayed)"}));
  CHECK(!contains(found.texts(), "more like it"));

  // pprof can cut it by its label.
  write_file("recent.pb.gz", found.bundle.files.at("profiles/recent.pb.gz"));
  const std::string tags = shell("go tool pprof -tags -tagfocus=ago=2:3 recent.pb.gz 2>&1");
  CHECK(std::regex_search(tags, std::regex{R"(ago: Total.*\n.*\): [23]\n.*\): [23]\n\n)"}));
}

TEST_CASE("a process that is killed leaves its last second") {
  const std::string way = each_of({"unprepared", "timers", "run", "run with a schedule"});
  const Confinement host = way == "timers" ? host_with("timer") : Confinement{};
  const Arguments keep{"--history", "30s", "--dir", "kept"};
  Arguments command{target("episodes")};
  if (way == "timers") command = with_probe(command);
  if (way.starts_with("run")) {
    const Arguments schedule = way == "run" ? Arguments{} : Arguments{"--every", "1h"};
    command = Arguments{profpack(), "run"} + keep + schedule + Arguments{"--"} + command;
  }
  Target program{command, host};
  const auto pid = static_cast<pid_t>(program.fact("pid"));
  std::optional<Agent> agent;
  if (!way.starts_with("run")) agent.emplace(Arguments{program.id()} + keep, host);
  program.command("rest 1");
  const double before = cpu_ns_of(pid);
  program.command("burn");
  wait_until("the work", [&] { return cpu_ns_of(pid) > before + 0.3e9; });
  kill(pid, SIGKILL);
  if (!agent) program.finish();

  const WrittenBundle bundle = agent ? await_bundle(*agent) : only_bundle_in("kept");
  CHECK(bundle.manifest.death().signal() == "SIGKILL");
  CHECK_NEAR(bundle.profile("recent").under("last_words").total("cpu"), 0.3e9, 0.07e9);
}

TEST_CASE("a target without the probe leaves its history when it is told to end") {
  Target program{{target("episodes")}};
  Agent agent{{program.id(), "--history", "30s", "--dir", "kept"}};
  await_history();
  program.command("rest 2");
  kill(program.pid(), SIGTERM);
  CHECK(await_bundle(agent).profile("recent").under("await_request").total("wall") > 1e9);
}

TEST_CASE("every second has its sizes, however late the polls, and kernel time its name") {
  const Confinement host = host_with("perf-user");
  const Child copier{{"dd", "if=/dev/zero", "of=/dev/null", "bs=1M"}, host};
  const Agent agent{{copier.id(), "--history", "60s"}, host};
  await_history();
  kill(agent.pid(), SIGSTOP);
  const double before = cpu_ns_of(copier.pid());
  wait_until("the work", [&] { return cpu_ns_of(copier.pid()) > before + 2.2e9; });
  kill(agent.pid(), SIGCONT);
  const Found found = ask_agent();
  const history::History gauges = gauges_of(found.bundle);
  CHECK(gauges.steps_size() >= 2);
  for (const history::Step& step : gauges.steps()) CHECK(step.threads() == 1);
  const OpenedProfile past = found.bundle.profile("recent");
  CHECK(past.under("[kernel]").total() > 0.8 * past.total());
}

TEST_CASE("a trigger's bundle has the episode that set it off, and shares the recorder's sampler") {
  Target program{{target("episodes")}};
  Watcher agent{{program.id(), "--history", "60s", "--when", "rss>50MiB", "--cpu", "1s"}};
  await_history();
  program.command("spike");
  const int events = count_perf_events(agent);
  program.command("grow");
  await_sampling(agent);
  CHECK(count_perf_events(agent) == events);
  const WrittenBundle bundle = await_bundle(agent);
  CHECK(std::ranges::find(bundle.paths, "profiles/wall.pb.gz")[1] == "profiles/recent.pb.gz");
  CHECK(bundle.profile("cpu").under("rebuild_index").samples.empty());
  CHECK(bundle.profile("recent").under("rebuild_index").total("busy") > 0.7e9);
}

TEST_CASE("stacks keep their names after a library is unloaded and deleted, and after an exec") {
  Target program{{target("episodes")}};
  const Agent agent{{program.id(), "--history", "60s"}};
  await_history();
  program.command("plugin " + target("plugin-a.so"));
  program.command("plugin " + target("plugin-b.so"));
  program.send("exec\n");
  wait_until("the new program", [] { return !recent().where("process", "cat").samples.empty(); });
  const OpenedProfile past = recent();
  for (const char* function : {"work_of_a", "work_of_b"}) {
    CHECK_NEAR(past.under(function).total("cpu"), 0.25e9, 0.07e9);
  }
  CHECK(past.under("await_request").total("wall") > 0);
}

TEST_CASE("a caller gets only the history of processes that it may ask about") {
  SKIP_UNLESS(is_root(), "root");
  Target program{{target("episodes")}};
  const Agent agent{{program.id(), "--history", "60s", "--socket-mode", "666"}};
  await_history();
  program.command("child 1234");
  wait_until("the child", [] { return recent().where("process", "sleep").total("wall") > 2e9; });
  CHECK(recent(kUser).where("process", "sleep").samples.empty());
  CHECK(recent(kUser).under("await_request").total("wall") > 1e9);
  CHECK_CONTAINS(gunzip(get("/debug/pprof/recent", {}, kUser).body), "withheld");
  CHECK(ask_agent({"--no-children"})
            .bundle.profile("recent")
            .where("process", "sleep")
            .total("wall") == 0);

  const Target own{{target("episodes")}, kUser};
  const Reply refused = get("/pid/" + own.id() + "/debug/pprof/recent", {}, kUser);
  CHECK_CONTAINS(refused.body, "no history of this process is kept");
}

TEST_CASE("an agent with several targets gives each one's history to its own user") {
  SKIP_UNLESS(is_root(), "root");
  const Target own{{target("episodes")}, kUser};
  const Target roots{{target("episodes")}};
  write_file("agent.toml", "history = '60s'\ndir = 'kept'\n[[targets]]\ntarget = " + own.id() +
                               "\n[[targets]]\ntarget = " + roots.id() + "\n");
  const Agent agent{{"--config", "agent.toml", "--socket-mode", "666"}};
  const auto path = [](const Child& one) { return "/pid/" + one.id() + "/debug/pprof/recent"; };
  wait_until("the history", [&] { return get(path(own), {}, kUser).status == 200; });
  wait_until("the other history", [&] { return get(path(roots)).status == 200; });
  CHECK(get(path(roots), {}, kUser).status == 403);
  CHECK(OpenedProfile{get(path(own), {}, kUser).body}.where("pid", roots.id()).samples.empty());
}

TEST_CASE("without a history there is no such profile, and a mistake in its options is told") {
  const Target program{{target("episodes")}};
  CHECK(!capture(program).entries.contains("recent"));
  CHECK_CONTAINS(capture(program, {"--only", "recent,thread"})["recent"].remedy, "--history");
  for (const auto& [option, cure] : std::map<std::string, std::string>{
           {"--history=10ms", "at least 1s"}, {"--history-size=1KiB", "at least 64KiB"}}) {
    const Result result = run({profpack(), "serve", program.id(), "--socket", "a.sock", option});
    CHECK(result.status == 2);
    CHECK_CONTAINS(result.err, cure);
  }
}

TEST_CASE("memory and descriptors stay level while children, threads and libraries come and go") {
  Target program{{target("episodes")}};
  const Agent agent{{program.id(), "--history", "1s"}};
  program.command("churn " + target("plugin-a.so"));
  const auto most_in = [&](int seconds) {
    Footprint most{};
    for (int second = 0; second < seconds; ++second) {
      program.command("rest 1");
      const Footprint now = footprint_of(agent);
      most = {std::max(most.threads, now.threads), std::max(most.descriptors, now.descriptors),
              std::max(most.resident_mib, now.resident_mib)};
    }
    return most;
  };
  const Footprint early = most_in(repeats(7, 100));
  const Footprint late = most_in(repeats(10, 900));
  MESSAGE(early.descriptors, " and ", late.descriptors, " descriptors; ", early.resident_mib,
          " and ", late.resident_mib, " MiB");
  CHECK(late.descriptors <= early.descriptors + 24);
  CHECK(late.threads <= early.threads + 2);
  if (!is_agent_sanitized()) CHECK(late.resident_mib <= early.resident_mib + 4);
  CHECK(recent().duration_ns < 2'600'000'000);
}

TEST_SUITE_END();

}  // namespace profpack::test
