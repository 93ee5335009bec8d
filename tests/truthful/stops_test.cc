// A ptrace stop leaves the target as it found it.
#include <algorithm>
#include <random>
#include <thread>

#include "collectors/linux/process.h"
#include "repeats.h"
#include "sources.h"

namespace profpack::test {
namespace {

const Confinement kNoPerf{.refused_syscalls = {SYS_perf_event_open}};

bool all_threads(const Process& process, const std::function<bool(char state)>& holds) {
  return std::ranges::all_of(process.threads(), [&](pid_t tid) {
    const auto stat = process.thread_stat(tid);
    return !stat || stat->is_zombie() || holds(stat->state);
  });
}

bool is_untraced(const Process& process) {
  return std::ranges::all_of(process.threads(), [&](pid_t tid) {
    return process.thread_status(tid).value_or(TaskStatus{}).tracer == 0;
  });
}

bool is_running(char state) { return state != 'T' && state != 't'; }

// Queues numbered signals until it is told to stop.
struct Sender {
  explicit Sender(pid_t pid)
      : thread{[this, pid](const std::stop_token& stop) {
          for (int value = 1; sleep_for(stop, 50us); value = value % 1000 + 1) {
            if (sigqueue(pid, SIGRTMIN, {.sival_int = value}) == 0) ++count, sum += value;
          }
        }} {}

  double count = 0;
  double sum = 0;
  std::jthread thread;
};

void check_all_arrive(Sender& sender, Child& program) {
  sender.thread = {};
  wait_until("the signals", [&] {
    program.command("tell");
    return program.fact("count") >= sender.count;
  });
  CHECK(program.fact("count") == sender.count);
  CHECK(program.fact("sum") == sender.sum);
}

}  // namespace

TEST_SUITE_BEGIN("stops");

TEST_CASE("no queued signal is lost or changed by stops, even if the agent is killed among them") {
  Target program{{target("signalled")}};
  const auto process = Process::open(program.pid());
  Sender sender{program.pid()};
  std::mt19937 random{51};
  unsigned stops = 0;
  for (int round = 0; round < repeats(3, 200); ++round) {
    stops += capture(program, {"--only", "thread", "--stop"}, kNoPerf).stops;
    {
      const OpenCapture killed{program, {"--only", "cpu", "--cpu-hz", "5000", "--stop"}, kNoPerf};
      std::this_thread::sleep_for(random() % 30'000 * 1us);
    }
    CHECK(is_untraced(*process));
    CHECK(all_threads(*process, is_running));
  }
  CHECK(stops > 0);
  check_all_arrive(sender, program);
}

TEST_CASE("under run, where the tracer is the parent too, stops lose no signal and no status") {
  Target program{{profpack(), "run", "-o", "b.tar", "--cpu-source", "ptrace", "--cpu-hz", "5000",
                  "--", target("signalled")}};
  const auto pid = static_cast<pid_t>(program.fact("pid"));
  Sender sender{pid};
  wait_until("the work", [&] { return cpu_ns_of(pid) > repeats(1000, 20'000) * 1e6; });
  check_all_arrive(sender, program);
  kill(pid, SIGTERM);
  CHECK(program.finish().status == -SIGTERM);
  CHECK(OpenedBundle::from_file("b.tar").stops > 10);
}

TEST_CASE(
    "among outside stops, exiting threads and a vfork, a dump ends and keeps the stop state") {
  Target program{{target("signalled")}};
  program.command("restless");
  const auto process = Process::open(program.pid());
  for (int round = 0; round < repeats(2, 60); ++round) {
    const bool ends_stopped = round % 2 == 0;
    OpenCapture open{program, {"--cpu-hz", "2000", "--no-children", "--stop"}, kNoPerf};
    std::jthread outsider{[&](const std::stop_token& stop) {
      for (bool stops = true; sleep_for(stop, 700us); stops = !stops) {
        program.signal(stops ? SIGSTOP : SIGCONT);
      }
      program.signal(ends_stopped ? SIGSTOP : SIGCONT);
    }};
    const OpenedBundle dump = capture(
        program, {"--only", "thread", "--no-children", "--timeout", "20s", "--stop"}, kNoPerf);
    outsider = {};
    const OpenedBundle window = open.end();

    CHECK(!dump.is_cancelled);
    for (const OpenedBundle* bundle : {&dump, &window}) {
      const OpenedProfile threads = bundle->profile("goroutine");
      CHECK(threads.where("thread", "forker").where("state", "uninterruptible").total() == 1);
      CHECK(threads.under("[no stack]").total() == (*bundle)["goroutine"].lost);
      CHECK(!contains((*bundle)["goroutine"].reason, "debugger"));
    }
    CHECK(is_untraced(*process));
    CHECK_NOTHROW(wait_until("the state that the outsider left", [&] {
      return all_threads(
          *process, [&](char state) { return state == 'D' || is_running(state) != ends_stopped; });
    }));
  }
}

TEST_SUITE_END();

}  // namespace profpack::test
