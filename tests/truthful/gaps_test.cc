// What a profile lacks, its bundle says.
#include <fmt/format.h>

#include <cmath>

#include "collectors/base/clock.h"
#include "repeats.h"
#include "sources.h"

namespace profpack::test {
namespace {

double ns_since(Clock::time_point start) {
  return static_cast<double>((Clock::now() - start) / 1ns);
}

std::string reasons_in(const OpenedBundle& bundle) {
  std::string text = bundle.notes;
  for (const auto& [name, entry] : bundle.entries) {
    text += fmt::format("{} {}: {}; {}\n", name, entry.status, entry.reason, entry.remedy);
  }
  return text;
}

}  // namespace

TEST_SUITE_BEGIN("gaps");

TEST_CASE("a target that is killed in mid-window leaves its samples, their real duration and why") {
  const std::string source = each_way_of_sampling();
  Target program{with_probe({target("unseen")})};
  const auto before_start = Clock::now();
  OpenCapture open{program, dense_samples(source)};
  const auto after_start = Clock::now();
  program.command("work");
  const double shortest = ns_since(after_start);
  program.signal(SIGKILL);
  program.finish();
  const OpenedBundle bundle{open.finish().out};
  const OpenedProfile cpu = bundle.profile("cpu");
  CHECK(bundle["cpu"].status == "partial");
  CHECK_CONTAINS(bundle["cpu"].reason, "the target exited");
  CHECK(cpu.duration_ns >= shortest);
  CHECK(cpu.duration_ns <= ns_since(before_start));
  CHECK_NEAR(cpu.under("own_work").total(), 150e6, 50e6);
}

TEST_CASE(
    "a program that keeps its memory outside malloc is not passed off as having a tiny heap") {
  const std::string command = each_of({"pool", "heap"});
  const auto check = [&](const OpenedBundle& bundle) {
    CHECK(bundle["heap"].status == (command == "pool" ? "partial" : "ok"));
    CHECK(contains(bundle["heap"].reason, "did not come from malloc") == (command == "pool"));
  };
  Target program{Arguments{profpack(), "run", "-o", "b.tar", "--", target("unseen")}};
  program.command(command);
  program.command("work");
  const std::string pid = std::to_string(std::lround(program.fact("pid")));
  check(OpenedBundle{run({profpack(), "capture", pid, "--only", "heap", "-o", "-"}).out});
  CHECK(program.finish().status == 0);
  check(OpenedBundle::from_file("b.tar"));
}

TEST_CASE("a thread that blocks signals is sampled, and a signal waiter gets nothing") {
  const std::string source = each_way_of_sampling();
  const bool is_born_later = source == "timer" && each_of({"before", "in the window"}) != "before";
  Target program{with_probe({target("unseen")})};
  const auto start_deaf_thread = [&] {
    program.send("deaf\n");
    program.read_until("deaf ");
    const std::string tid = program.read_until("\n");
    return tid.substr(0, tid.size() - 1);
  };
  program.command("waiter");
  std::string deaf = is_born_later ? "" : start_deaf_thread();
  OpenCapture open{program, dense_samples(source) + Arguments{"--signal-threads"}};
  program.send("work\n");
  if (is_born_later) deaf = start_deaf_thread();
  wait_until("the work", [&, until = cpu_ns_of(program.pid()) + 5e8] {
    return cpu_ns_of(program.pid()) > until;
  });
  const OpenedBundle bundle = open.end();
  const OpenedProfile cpu = bundle.profile("cpu");
  CHECK(cpu.where("tid", deaf).under("deaf_work").total() > 0.2 * cpu.total());
  const Result result = program.finish();
  CHECK_MESSAGE(result.status == 0, result.err);
}

TEST_CASE("a burst of threads while the agent is paused blocks nothing, and all of it is counted") {
  const std::string source = each_way_or_only(perf_source());
  Target program{fully_probed({target("unseen")}), {.limits = {{RLIMIT_FSIZE, 1 << 20}}}};
  OpenCapture open{program, {"--cpu-source", source, "--cpu-hz", "1000"}};
  const double before = cpu_ns_of(program.pid());
  stop_and_wait(open);
  program.command("burst");
  open.signal(SIGCONT);
  program.command("work");
  const double used = cpu_ns_of(program.pid()) - before;
  const OpenedBundle bundle = open.end();

  const OpenedProfile cpu = bundle.profile("cpu");
  CHECK_NEAR(cpu.total(), used, 0.15 * used);
  CHECK(cpu.under("[lost]").total("samples") == bundle["cpu"].lost);
  const OpenedProfile heap = bundle.profile("heap");
  CHECK(heap.total("alloc_objects") >= 200 * 300);
  CHECK(heap.under("passing_blocks").total("inuse_objects") == 0);
  CHECK(heap.under("[lost]").total("inuse_space") < 200 * 1000);  // glibc keeps some for each stack
  CHECK(bundle.profile("threadcreate").total() == 201);
}

TEST_CASE("a child that ended before the window is not charged to it when it is waited for") {
  Target program{with_probe({target("unseen")})};
  program.command("zombie");
  OpenCapture open{program, {"--only", "cpu"}};
  program.command("reap");
  program.command("work");
  CHECK_NEAR(open.end().profile("cpu").total(), 150e6, 60e6);
}

TEST_CASE("with no memory to lock, perf's buffers shrink or the cause is given") {
  SKIP_UNLESS(is_root(), "root");
  // The kernel's allowance is for each user, so this one is no other test's.
  const Confinement tight{
      .as_ordinary_user = true, .user = 64'034, .limits = {{RLIMIT_MEMLOCK, 0}}};
  const Target busy{with_probe({target("busy")}), tight};
  OpenCapture first{busy, {"--only", "cpu"}, tight};
  const OpenedBundle second = capture(busy, {"--cpu", "300ms"}, tight);
  CHECK(second.profile("cpu").under("heavy").total() > 0);
  if (second["cpu"].source != "perf-user") CHECK_CONTAINS(second.notes, "ulimit -l");
  for (const char* name : {"goroutine", "heap", "block"}) CHECK(second[name].status == "ok");
  CHECK(first.end().profile("cpu").under("heavy").total() > 0);
}

TEST_CASE("an agent that is short of descriptors says so, and blames nothing else") {
  const Target busy{fully_probed({target("busy")})};
  for (int limit = 6; limit <= 42; limit += repeats(9, 1)) {
    CAPTURE(limit);
    const Result result =
        run({profpack(), "capture", busy.id(), "--cpu", "50ms", "--cpu-hz", "500", "-o", "-"},
            {.limits = {{RLIMIT_NOFILE, limit}}});
    if (result.status != 0) CHECK_CONTAINS(result.err, "ulimit -n");
    if (result.status == 1) continue;
    const OpenedBundle bundle{result.out};
    CHECK(result.status == (contains(bundle.files.at("summary.txt"), "\nFAILED") ? 3 : 0));
    const std::string reasons = reasons_in(bundle);
    CAPTURE(reasons);
    for (const auto& [name, entry] : bundle.entries) {
      if (entry.status != "ok") CHECK(contains(entry.reason + entry.remedy, "ulimit -n"));
    }
    CHECK(!contains(reasons, "is gone"));
    if (!contains(reasons, "ulimit -n")) {
      CHECK(bundle.profile("goroutine").under("work_forever").total() == 1);
    }
  }
}

TEST_SUITE_END();

}  // namespace profpack::test
