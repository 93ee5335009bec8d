// The wall profile and its findings, against a program that times its own waits.
#include <cmath>
#include <fstream>

#include "agent.h"
#include "repeats.h"
#include "waiting.h"

namespace profpack::test {
namespace {

const Confinement kUser{.as_ordinary_user = true};

double window_of(const OpenedProfile& wall) { return static_cast<double>(wall.duration_ns); }

}  // namespace

TEST_SUITE_BEGIN("wall");

TEST_CASE("each kind of wait is within 10% of the program's own clock") {
  const std::string setting = each_of({"root", "root, probe", "user", "user, probe"});
  const Confinement host{.as_ordinary_user = setting.starts_with("user")};
  const Arguments command{target("waiter")};
  Target program{setting.ends_with("probe") ? with_probe(command) : command, host};
  program.command("hold");
  program.command("all");
  OpenCapture open{program, {"--only", "wall", "--no-children"}, host};
  const int length_ms = repeats(2'000, 20'000);
  program.command("go");
  program.command("last " + std::to_string(length_ms));
  program.command("stop");
  const OpenedBundle bundle = open.end();
  const OpenedProfile wall = bundle.profile("wall");
  CHECK(bundle.stops == 0);
  CHECK(wall.types == Arguments{"wall/nanoseconds", "busy/nanoseconds"});
  CHECK(wall.where("tid", program.id()).total() == window_of(wall));

  std::map<std::string, std::string> functions{{"network", "ask_backend"},   {"pipe", "write_log"},
                                               {"child", "run_helper"},      {"lock", "take_turn"},
                                               {"sleep", "back_off"},        {"poll", "poll_once"},
                                               {"condition", "start_thread"}};
  if (is_on_disk()) functions["disk"] = "commit_wal";
  if (program.fact("can_fault") != 0) functions["page_fault"] = "touch_index";
  for (const auto& [thread, function] : functions) {
    const std::string kind = thread == "page_fault" ? "page fault" : thread;
    INFO(kind);
    const double own = program.fact(thread);
    const OpenedProfile its = wall.where("thread", thread);
    // The program's clock also runs while it is preempted inside the call.
    const double preempted = its.where("state", "runnable").total() -
                             its.where("state", "runnable").where("kind", kind).total();
    const double waited = its.where("kind", kind).under(function).total();
    CHECK(waited <= 1.1 * own);
    CHECK(waited + preempted >= 0.9 * own);
  }
  // Where one thread has several waits, sampling shares its sleep among them.
  const double all = program.fact("mixed_poll") + program.fact("mixed_sleep");
  const double share = program.fact("mixed_poll") / all;
  const double polls = length_ms / 40.0;  // even on a loaded machine
  CHECK_NEAR(wall.where("thread", "mixed").where("kind", "poll").total() / all, share,
             kSigmas * std::sqrt(share * (1 - share) / polls));
}

TEST_CASE("a finding names what is waited for, the call and the program's function") {
  const std::map<std::string, Arguments> sentences{
      {"disk", {"waiting for the disk: 1 thread spends", "in fdatasync, under commit_wal"}},
      {"network", {"waiting for a reply on a socket", "in read, under ask_backend"}},
      {"pipe", {"waiting on a full pipe", "in write, under write_log"}},
      {"child", {"waiting for a child", "in wait4, under run_helper"}},
      {"page_fault", {"paged in", "in page faults, under touch_index"}},
      {"crowded", {"waiting for a CPU: 4 threads", "of the host's"}}};
  const std::string scene = each_of({"disk", "network", "pipe", "child", "page_fault", "crowded"});
  SKIP_UNLESS(scene != "disk" || is_on_disk(), "a temporary folder on a disk");
  Target program{with_probe({target("waiter")}), kUser};
  if (scene == "disk") make_urgent(program);
  program.command(scene);
  SKIP_UNLESS(scene != "page_fault" || program.fact("can_fault") != 0, "userfaultfd");
  const Found found{capture(program, {"--cpu", "700ms"}, kUser)};
  CHECK_MESSAGE(leads_with(found, sentences.at(scene)), found.texts());
  CHECK(found.alarms() == "");
  double last_share = 1;
  for (const manifest::Finding& finding : found.manifest.findings()) {
    if (finding.has_share()) CHECK(finding.share() <= std::exchange(last_share, finding.share()));
  }
  if (scene != "network") return;
  const OpenedProfile served = found.bundle.profile("wall").under("await_request");
  CHECK(served.where("state", "blocked").total() == 0);
}

TEST_CASE("a finding and the summary name the same site, and small sites count together") {
  Target program{{target("waiter")}};
  make_urgent(program);
  program.command("queries");
  REQUIRE(run({profpack(), "capture", program.id(), "--cpu", "2s", "-o", "b.tar"}).status == 0);
  const Found found{OpenedBundle::from_file("b.tar")};
  CHECK_CONTAINS(found.texts(), "in read, under query<0>\n");
  CHECK_CONTAINS(found.texts(), "> and elsewhere\n");
  CHECK_CONTAINS(run({profpack(), "show", "b.tar"}).out,
                 "blocked in read < ask_backend < query<0>");
}

TEST_CASE("a sleep inside a job is told from the wait for one, and spare threads bury nothing") {
  Target program{maybe_with_probe({target("waiter")})};
  make_urgent(program);
  program.command("pool");
  const Found found{capture(program, {"--cpu", "1500ms", "--cpu-hz", "500"})};
  const OpenedProfile wall = found.bundle.profile("wall");
  const OpenedProfile blocked = wall.where("state", "blocked");
  CHECK(blocked.total() > 0);
  CHECK(blocked.under("handle_job").total() == blocked.total());
  CHECK(wall.where("thread", "spare").total() == 100 * window_of(wall));
  CHECK(wall.where("thread", "spare").total("busy") < 0.01 * 100 * window_of(wall));
  CHECK_MESSAGE(leads_with(found, {"in the middle of work", "under (anonymous namespace)::nap"}),
                found.texts());

  const std::string summary =
      run({"sh", "-c", R"("$0" capture "$1" --only wall --cpu 1s --cpu-hz 500 -o b.tar &&
                                                  "$0" show b.tar)",
           profpack(), program.id()})
          .out;
  CHECK_MESSAGE(summary.find("  blocked in ") < summary.find("  sleeping in "), summary);
  CHECK_CONTAINS(summary, " busy, over ");
}

TEST_CASE("threads that only wait give no finding, and those that wait for clients are idle") {
  Target program{{target("waiter")}};
  for (const char* command : {"upstream tcp", "sleep", "condition"}) program.command(command);
  const Found found{capture(program, {"--cpu", "500ms"})};
  const OpenedProfile wall = found.bundle.profile("wall");
  CHECK(wall.where("state", "blocked").total() == 0);
  CHECK(wall.where("wait", "accept").where("state", "idle").total() > 7 * window_of(wall));
  CHECK(wall.where("thread", "condition").where("state", "sleeping").total() > 0);
}

TEST_CASE("run gives the waits of a command, from its exec on") {
  std::ofstream{"script"} << "pipe\nlast 700\nstop\n";
  const Result result = run({profpack(), "run", "-o", "b.tar", "--", "sh", "-c",
                             R"(exec "$0" <script)", target("waiter")});
  REQUIRE_MESSAGE(result.status == 0, result.err);
  const Found found{OpenedBundle::from_file("b.tar")};
  CHECK(found.bundle["wall"].status == "ok");
  CHECK_MESSAGE(leads_with(found, {"full pipe", "under write_log"}), found.texts());
  const OpenedProfile wall = found.bundle.profile("wall");
  CHECK(wall.where("wait", "clock_nanosleep").under("main").total() > 600e6);
  CHECK(wall.where("thread", "profpack").total() == 0);
}

TEST_CASE("a job that ran behind a file lock says so, though it waited only once") {
  const Target holder{{"flock", "lock", "sh", "-c", "echo ready; read line"}};
  run({profpack(), "run", "-o", "b.tar", "--", "flock", "--timeout", "1", "lock", "true"});
  const Found found{OpenedBundle::from_file("b.tar")};
  CHECK_MESSAGE(leads_with(found, {"waiting for a file lock", "in flock"}), found.texts());
}

TEST_CASE("the agent serves the wall profile") {
  Target program{{target("waiter")}};
  program.command("pipe");
  const Agent agent{{program.id()}};
  std::ofstream{"wall.pb.gz"} << get("/debug/pprof/wall?seconds=1").body;
  const std::string summary = run({profpack(), "show", "wall.pb.gz"}).out;
  CHECK_CONTAINS(summary, "blocked in write < write_log");
}

TEST_CASE("of a tree, the first finding about CPU time names the program") {
  const Result result = run({profpack(), "run", "-o", "b.tar", "--", "sh", "-c",
                             "for i in 1 2 3; do head -c 30000000 /dev/zero | sha512sum; done"});
  REQUIRE_MESSAGE(result.status == 0, result.err);
  const Found found{OpenedBundle::from_file("b.tar")};
  CHECK(found.only("hot_program").text().starts_with("busiest program: sha512sum has "));
  CHECK(found.texts().find("busiest program") < found.texts().find("hottest path"));
  CHECK(found.texts().find("waiting for a child") == std::string::npos);
}

TEST_CASE("--strict counts wall only where --only names it") {
  SKIP_UNLESS(is_root(), "root");
  const Target program{with_probe({target("waiter")})};
  const auto status_with = [&](const std::string& option, const std::string& profiles) {
    // As under Yama, the stack of a sleeping thread may not be read.
    const std::string script = R"(: >closed; chmod 0 closed; mount --bind closed "$0"; exec "$@")";
    const Result result =
        run({"unshare", "--mount", "sh", "-ec", script,
             "/proc/" + program.id() + "/task/" + program.id() + "/syscall", "setpriv",
             "--bounding-set=-dac_override,-dac_read_search", profpack(), "capture", program.id(),
             "--strict", "--cpu", "200ms", option, profiles, "-o", "-"});
    const OpenedBundle bundle{result.out};
    CHECK(bundle["wall"].status == "partial");
    CHECK(bundle.profile("wall").under("[no stack]").total() > 0);
    return result.status;
  };
  CHECK(status_with("--skip", "thread") == 0);
  CHECK(status_with("--only", "wall") == 3);
}

TEST_SUITE_END();

}  // namespace profpack::test
