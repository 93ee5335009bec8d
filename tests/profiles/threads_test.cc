#include <algorithm>

#include "collectors/linux/process.h"
#include "testing.h"

namespace profpack::test {
namespace {

OpenedSample thread_named(const OpenedProfile& threads, const std::string& name) {
  const OpenedProfile found = threads.where("thread", name);
  REQUIRE(found.total() == 1);
  return found.samples.front();
}

}  // namespace

TEST_SUITE_BEGIN("threads");

TEST_CASE("sleeping threads show their true stacks and waits, with stale addresses all around") {
  const std::string build = each_of({"parked", "parked-O0", "parked-fp"});
  const Confinement user{.as_ordinary_user = true};
  Target parked{{target(build)}, user};
  await_all_asleep(parked);
  const OpenedBundle bundle = capture(parked, {"--only", "thread"}, user);
  const OpenedProfile threads = bundle.profile("goroutine");
  CHECK(bundle["goroutine"].source == "proc");
  CHECK(bundle.stops == 0);
  CHECK(threads.where("state", "sleeping").total() == 6);
  CHECK(threads.under("stale_caller").total() == 0);

  const std::map<std::string, std::string> waits{
      {"poll", "poll"}, {"epoll", "epoll_wait"}, {"sleep", "clock_nanosleep"}, {"read", "read"}};
  for (const auto& entry : waits) {
    CAPTURE(entry.first);
    const OpenedSample thread = thread_named(threads, entry.first);
    CHECK(thread.labels.at("wait") == entry.second);
    CHECK(thread.has_chain({"in_" + entry.first, "park"}));
    CHECK(!thread.has("[truncated]"));
  }
  // A frame of unknown size ends the stack, unless a callee happened to save the frame pointer.
  const OpenedSample unsized = thread_named(threads, "alloca");
  CHECK((unsized.has_chain({"in_alloca", "[truncated]"}) ||
         unsized.has_chain({"in_alloca", "park"})));
  CHECK(parked.finish().status == 0);
}

TEST_CASE("threadcreate has exact counts and creators, and tells live threads from ended ones") {
  const Target parked{with_probe({target(each_of({"parked", "parked-O0", "parked-fp"}))})};
  await_all_asleep(parked);
  const OpenedProfile created = capture(parked).profile("threadcreate");
  CHECK(created.under("start_parked_threads").under("main").where("state", "live").total() == 5);
  CHECK(created.under("run_brief_threads").under("main").where("state", "ended").total() == 7);
  CHECK(created.under("[process start]").where("state", "live").total() == 1);
  CHECK(created.total() == 13);
}

TEST_CASE("no sleep is cut short by captures, whichever way they must work") {
  const std::string source = each_cpu_source();
  Target parked{with_probe({target("parked")}), host_with(source)};
  parked.command("alternate");
  for (int round = 0; round < 30; ++round) {
    const OpenedBundle bundle =
        capture(parked, {"--cpu", "20ms", "--only", "cpu,thread"}, host_with(source));
    CHECK(bundle.profile("goroutine").total() == 7);
  }
  const Result result = parked.finish();
  CHECK_MESSAGE(result.status == 0, result.err);
}

TEST_CASE("a running thread is stopped only under --stop, where perf events are refused") {
  const std::string source = each_cpu_source();
  const Target busy{{target("busy-fp")}, host_with(source)};
  const OpenedBundle bundle = capture(busy, {"--only", "goroutine", "--stop"}, host_with(source));
  const OpenedSample worker = bundle.profile("goroutine").under("work_forever").samples.at(0);
  CHECK(worker.labels.at("state") == "running");
  CHECK(!worker.has("[truncated]"));
  CHECK((bundle.stops > 0) == (source == "timer"));

  const OpenedBundle gentle = capture(busy, {"--only", "goroutine"}, host_with(source));
  CHECK(gentle.stops == 0);
  CHECK(gentle.profile("goroutine").total() == 2);
  CHECK(gentle["goroutine"].status == (source == "timer" ? "partial" : "ok"));
}

TEST_CASE("with the probe and no perf events, threads that only compute give their own stacks") {
  const Target busy{with_probe({target("busy"), "deaf"}), host_with("timer")};
  const OpenedBundle bundle = capture(busy, {"--only", "goroutine"}, host_with("timer"));
  CHECK(bundle["goroutine"].status == "ok");
  CHECK(bundle["goroutine"].source == "timer");
  CHECK(bundle["goroutine"].rooted == 1);
  CHECK(bundle.profile("goroutine").under("work_forever").where("state", "running").total() == 2);
  CHECK(bundle.stops == 0);
}

TEST_CASE("a stopped process is read, and stays stopped") {
  const Target busy{with_probe({target("busy")})};
  const auto process = Process::open(busy.pid());
  const auto is_stopped = [&] {
    return std::ranges::all_of(process->threads(), [&](pid_t tid) {
      return process->thread_stat(tid).value_or(TaskStat{}).state == 'T';
    });
  };
  busy.signal(SIGSTOP);
  wait_until("the stop", is_stopped);
  const OpenedBundle bundle = capture(busy);
  CHECK(bundle.profile("goroutine").where("state", "stopped").total() == 2);
  CHECK(bundle["heap"].status == "ok");
  CHECK(is_stopped());
}

TEST_CASE("a process whose main thread has left is still whole") {
  const Target parked{with_probe({target("parked")})};
  parked.send("leave\n");
  const auto process = Process::open(parked.pid());
  wait_until("main to leave", [&] { return process->stat().value_or(TaskStat{}).is_zombie(); });
  await_all_asleep(parked);
  const OpenedBundle bundle = capture(parked);
  CHECK(bundle.profile("goroutine").total() == 5);
  CHECK(bundle.profile("goroutine").under("in_poll").total() == 1);
  CHECK(bundle.profile("threadcreate").where("state", "live").total() == 5);
  CHECK(process->stat().value_or(TaskStat{}).resident_bytes > 1 << 20);
}

TEST_CASE("a hostile process name stays text") {
  Target parked{{target("parked")}};
  parked.command("rename");
  const Result result = run({profpack(), "capture", parked.id(), "--cpu", "0"});
  REQUIRE(result.status == 0);
  CHECK(result.out.starts_with("profpack-a_x1b_2J_x0a___xff-"));
  const OpenedBundle bundle = OpenedBundle::from_file(files_here().at(0));
  CHECK(bundle.profile("goroutine").where("process", R"(a\x1b[2J\x0a) \xff)").total() == 6);
}

TEST_SUITE_END();

}  // namespace profpack::test
