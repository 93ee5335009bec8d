#include <thread>

#include "collectors/linux/process.h"
#include "found.h"

namespace profpack::test {
namespace {

// Once `count` of its threads, or of a child's, are in a wait for a lock.
void await_lock_waits(const Child& program, double count) {
  wait_until("the lock waits", [&] {
    const Result result =
        run({profpack(), "capture", program.id(), "--only", "thread", "-o", "-", "-q"});
    return OpenedBundle{result.out}.profile("goroutine").where("kind", "lock").total() >= count;
  });
}

Found after(const std::string& name, const Arguments& commands) {
  Target program{{target(name)}};
  for (const std::string& command : commands) program.command(command);
  await_all_asleep(program);
  return Found{capture(program)};
}

// A dump that catches a thread in its signal handler rightly sees no wait there. So the capture
// is paused for each signal, until the thread is back in its wait.
Found capture_amid_signals(Target& program) {
  Child agent{{profpack(), "capture", program.id(), "--cpu", "0", "-q", "-o", "b.tar"}};
  const auto process = Process::open(agent.pid());
  const auto is_still = [&](pid_t tid) {
    const char state = process->thread_stat(tid).value_or(TaskStat{.state = 'Z'}).state;
    return state == 'T' || state == 'Z';
  };
  while (!process->has_ended()) {
    agent.signal(SIGSTOP);
    wait_until("the pause", [&] { return std::ranges::all_of(process->threads(), is_still); });
    program.command("wake");
    await_all_asleep(program);
    agent.signal(SIGCONT);
    std::this_thread::sleep_for(std::chrono::milliseconds{50});
  }
  REQUIRE(agent.finish().status == 0);
  return Found{OpenedBundle::from_file("b.tar")};
}

}  // namespace

TEST_SUITE_BEGIN("findings");

TEST_CASE("a stripped, unprepared, deadlocked process says so in the summary's first lines") {
  REQUIRE(run({"strip", "-o", "stripped", target("stuck")}).status == 0);
  const Confinement user{.as_ordinary_user = true};
  Target program{{"./stripped"}, user};
  program.command("cycle");
  await_all_asleep(program);
  const Found found{capture(program, {"--cpu", "0"}, user)};
  const manifest::Finding deadlock = found.only("deadlock");
  CHECK(found.manifest.findings(0).kind() == "deadlock");
  CHECK(deadlock.severity() == "critical");
  CHECK(deadlock.pid() == program.pid());
  for (const std::string link : {"ab", "bc", "ca"}) {
    CHECK_CONTAINS(deadlock.text(),
                   tid_of(program, link.substr(0, 1)) + " -> " + tid_of(program, link.substr(1)));
  }
  CHECK_CONTAINS(evidence_of(deadlock), "  stripped+0x");
  CHECK_CONTAINS(evidence_of(deadlock), "waits for rwlock 0x");
  CHECK_CONTAINS(found.bundle.files.at("summary.txt").substr(0, 300), "deadlock");
  CHECK(found.bundle.stops == 0);
}

TEST_CASE("a thread may deadlock with itself, or through a join, and block others") {
  const Found self = after("lock_faults", {"self"});
  CHECK_CONTAINS(self.only("deadlock").text(), "holds itself");
  CHECK_CONTAINS(evidence_of(self.only("deadlock")), "take_lock (lock_faults.cc:");

  Target program{{target("lock_faults")}};
  program.command("joiner");
  await_all_asleep(program);
  program.command("behind");
  await_all_asleep(program);
  const Found joined{capture(program)};
  CHECK_CONTAINS(joined.only("deadlock").text(), "2 threads");
  CHECK_CONTAINS(joined.only("deadlock").text(), "1 more thread blocked behind");
  CHECK_CONTAINS(evidence_of(joined.only("deadlock")), " to end");
  CHECK(!joined.has("held_lock"));
}

TEST_CASE("a deadlock is found across processes, and while signals keep waking its threads") {
  const std::string command = each_of({"across processes", "crossed"});
  Target program{{target("lock_faults")}};
  program.command(command);
  await_lock_waits(program, 2);
  const std::vector<manifest::Finding> deadlocks = capture_amid_signals(program).all("deadlock");
  REQUIRE(deadlocks.size() == 1);
  CHECK_CONTAINS(deadlocks[0].text(), tid_of(program, "left") + " -> " + tid_of(program, "right"));
}

TEST_CASE("a cycle of timed waits is a deadlock only if it outlasts a longer look") {
  const Found patient = after("lock_faults", {"patient"});
  CHECK(patient.only("deadlock").severity() == "warning");
  CHECK_CONTAINS(patient.only("deadlock").text(), "times out");

  Target program{{target("lock_faults")}};
  program.command("backing off");
  wait_until("a dump that shows the cycle", [&] {
    const Found found{capture(program)};
    CHECK(found.alarms() == "");
    return found.bundle.profile("goroutine").where("kind", "lock").total() == 2;
  });
}

TEST_CASE("a lock whose owner has exited, unless it is robust or no lock at all") {
  Target program{{target("stuck")}};
  program.command("abandoned");
  await_all_asleep(program);
  const manifest::Finding abandoned = Found{capture(program)}.only("abandoned_lock");
  CHECK(abandoned.severity() == "critical");
  CHECK_CONTAINS(abandoned.text(), "thread " + tid_of(program, "gone") + ", has exited");
  CHECK_CONTAINS(evidence_of(abandoned), "thread " + tid_of(program, "left"));

  CHECK(after("lock_faults", {"robust"}).alarms() == "");
  CHECK(after("stuck", {"decoy"}).alarms() == "");
}

TEST_CASE("a main thread that left with a lock has exited too") {
  const Target program{{target("lock_faults")}};
  program.send("leave\n");
  const auto process = Process::open(program.pid());
  wait_until("main to leave", [&] { return process->stat().value_or(TaskStat{}).is_zombie(); });
  await_all_asleep(program);
  CHECK_CONTAINS(Found{capture(program)}.only("abandoned_lock").text(),
                 program.id() + ", has exited");
}

TEST_CASE("a lock that a live thread holds for long names that thread, and is no alarm") {
  const Found found = after("lock_faults", {"held"});
  CHECK(found.alarms() == "");
  CHECK_CONTAINS(found.only("held_lock").text(), "2 threads wait");
  CHECK_CONTAINS(found.only("held_lock").text(), "\"holder\"");
  CHECK_CONTAINS(evidence_of(found.only("held_lock")), "sleepy_holder");
}

TEST_CASE("the most contended lock comes with its holder, with the probe or without") {
  const bool has_probe = each_of({"probe", "none"}) == "probe";
  const Arguments command{target("stuck")};
  const Target program{has_probe ? with_probe(command) : command};
  CHECK(!Found{capture(program, {"--cpu", "50ms"})}.has("lock_contention"));
  program.send("contend\n");
  const Found found{capture(program, {"--cpu", "600ms"})};
  CHECK_CONTAINS(evidence_of(found.only("lock_contention")), "busy_holder");
  CHECK_CONTAINS(evidence_of(found.only("lock_contention")), "patient_waiter");
  CHECK(found.alarms() == "");
}

TEST_CASE("a thread that stays in the kernel is stuck, and one that comes and goes is not") {
  Target program{{target("stuck")}};
  program.command("uninterruptible");
  const auto process = Process::open(program.pid());
  const auto forker = static_cast<pid_t>(program.fact("forker"));
  wait_until("the vfork",
             [&] { return process->thread_stat(forker).value_or(TaskStat{}).state == 'D'; });
  Target brief{{target("lock_faults")}};
  brief.command("brief kernel waits");

  Child meanwhile{
      {profpack(), "capture", brief.id(), "--no-children", "--cpu", "2100ms", "-o", "-"}};
  const manifest::Finding stuck =
      Found{capture(program, {"--cpu", "0", "--no-children"})}.only("stuck_in_kernel");
  CHECK_CONTAINS(evidence_of(stuck), "thread " + tid_of(program, "forker"));
  CHECK_CONTAINS(evidence_of(stuck), "during vfork");
  CHECK(Found{OpenedBundle{meanwhile.finish().out}}.alarms() == "");
}

TEST_CASE("a stopped process is said to be, until it is resumed") {
  const Target program{{target("lock_faults")}};
  const auto process = Process::open(program.pid());
  program.signal(SIGSTOP);
  wait_until("the stop", [&] { return process->stat().value_or(TaskStat{}).state == 'T'; });
  CHECK(Found{capture(program)}.only("stopped").severity() == "warning");
  program.signal(SIGCONT);
  CHECK(Found{capture(program)}.manifest.findings().empty());
}

TEST_SUITE_END();

}  // namespace profpack::test
