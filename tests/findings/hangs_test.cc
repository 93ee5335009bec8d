// Waits for locks that record no owner, and for file locks.
#include <list>
#include <thread>

#include "../schedule/unattended.h"
#include "collectors/linux/file_locks.h"
#include "collectors/linux/process.h"
#include "found.h"

namespace profpack::test {
namespace {

Arguments python() { return {"/usr/bin/python3", source_file("tests/findings/hangs.py")}; }

// Until all of its threads sleep, and none has run between two looks.
void await_rest(pid_t pid) {
  const auto process = Process::open(pid);
  std::string before;
  wait_until("all threads to rest", [&] {
    std::string now;
    bool is_asleep = true;
    for (const pid_t tid : process->threads()) {
      const ThreadState thread = process->thread(tid).value_or(ThreadState{});
      is_asleep = is_asleep && thread.state == 'S';
      now += thread.run_mark;
    }
    std::this_thread::sleep_for(20ms);
    return std::exchange(before, now) == now && is_asleep;
  });
}

Arguments capture_of(pid_t pid, const Arguments& options = {}) {
  await_rest(pid);
  return Arguments{profpack(), "capture", std::to_string(pid), "--cpu", "0", "-o", "-"} + options;
}

Found found_by(Child& agent) { return Found{OpenedBundle{agent.finish().out}}; }

// A capture of a stall takes two seconds, so a case starts all of its own before it waits for any.
struct Hung {
  Hung(const Arguments& command, const std::string& fault) : program(command) {
    program.command(fault);
    agent = std::make_unique<Child>(capture_of(program.pid()));
  }

  Target program;
  std::unique_ptr<Child> agent;
};

manifest::Finding only_alarm(const Found& found, const std::string& kind = "no_progress") {
  CHECK(found.manifest.findings(0).kind() == kind);
  CHECK(found.alarms() == found.only(kind).DebugString());
  return found.only(kind);
}

// The line of evidence that names `function` also names `lock`.
void check_waits(const manifest::Finding& finding, const std::string& function,
                 const std::string& lock) {
  INFO(function, " for ", lock, " in ", evidence_of(finding));
  CHECK(std::ranges::any_of(finding.evidence(), [&](const auto& evidence) {
    return evidence.sentence().function() == function && contains(evidence.text(), lock);
  }));
}

// The only child, once it has one.
pid_t child_of(pid_t parent) {
  pid_t child = 0;
  wait_until("a child", [&] {
    const std::string text = Process::open(parent)->read_thread(parent, "children").value_or("");
    return (child = parse_number<pid_t>(trimmed(text)).value_or(0)) != 0;
  });
  return child;
}

}  // namespace

TEST_SUITE_BEGIN("hangs");

TEST_CASE("a Rust deadlock names both locks and both functions, however it was built") {
  std::list<Hung> builds;
  for (const Arguments& command : {Arguments{target("hangs-rust")},
                                   {target("hangs-rust-debug")},
                                   with_probe({target("hangs-rust")})}) {
    builds.emplace_back(command, "crossed");
  }
  REQUIRE(run({"strip", "-o", "stripped", target("hangs-rust")}).status == 0);
  Hung stripped{{"./stripped"}, "crossed"};
  Hung rwlock{{target("hangs-rust")}, "rwlock"};

  for (Hung& hung : builds) {
    const Found found = found_by(*hung.agent);
    const manifest::Finding finding = only_alarm(found);
    CHECK(finding.text().starts_with("no progress: 2 threads have stood for "));
    CHECK(finding.sentence().function().starts_with("hangs::pay_"));
    check_waits(finding, "hangs::pay_in", "(hangs::LEDGER)");
    check_waits(finding, "hangs::pay_out", "(hangs::ACCOUNTS)");
    CHECK_CONTAINS(found.bundle.files.at("threads.txt"), " (hangs::LEDGER), thread ");
  }
  const manifest::Finding unnamed = only_alarm(found_by(*stripped.agent));
  REQUIRE(unnamed.evidence_size() == 2);
  CHECK(unnamed.evidence(0).sentence().function() != unnamed.evidence(1).sentence().function());

  const manifest::Finding shared = only_alarm(found_by(*rwlock.agent));
  CHECK(!contains(shared.text(), " and rwlock"));
  check_waits(shared, "hangs::read_prices", "for rwlock 0x");
  check_waits(shared, "hangs::write_prices", "for rwlock 0x");
}

TEST_CASE("so do Abseil's, libc's and Python's locks, and a rwlock that readers have") {
  const bool has_probe = each_of({"probe", "none"}) == "probe";
  const auto as_run = [&](const Arguments& own) { return has_probe ? with_probe(own) : own; };
  Hung abseil{as_run({target("hangs")}), "abseil"};
  Hung libc{as_run({target("hangs")}), "libc"};
  Hung readers{as_run({target("hangs")}), "readers"};
  Hung script{as_run(python()), "crossed"};

  manifest::Finding finding = only_alarm(found_by(*abseil.agent));
  check_waits(finding, "pay_in", "(ledger)");
  check_waits(finding, "pay_out", "(accounts)");
  check_waits(only_alarm(found_by(*libc.agent)), "complain", "for lock 0x");
  finding = only_alarm(found_by(*readers.agent));
  check_waits(finding, "write_prices", "(prices)");
  check_waits(finding, "read_prices", "(prices)");
  finding = only_alarm(found_by(*script.agent));
  CHECK_CONTAINS(finding.text(), " and Python lock 0x");
  check_waits(finding, "pay_in (hangs.py)", "for Python lock 0x");
  check_waits(finding, "pay_out (hangs.py)", "for Python lock 0x");
}

TEST_CASE("a Python Lock that wakes a worker is no alarm, but one that was not released is") {
  Hung signals{python(), "signals"};
  Hung forgotten{python(), "forgotten"};
  CHECK(found_by(*signals.agent).alarms() == "");
  check_waits(only_alarm(found_by(*forgotten.agent)), "update (hangs.py)", "for Python lock 0x");
}

TEST_CASE("idle pools and a busy lock raise no alarm, and fire no trigger") {
  REQUIRE(run({"strip", "-o", "stripped", target("hangs-rust")}).status == 0);
  std::list<Target> programs;
  for (const Arguments& command : {Arguments{target("hangs-rust")},
                                   {target("hangs-rust-debug")},
                                   {"./stripped"},
                                   {target("hangs")},
                                   python()}) {
    programs.emplace_back(command).command("idle");
    await_rest(programs.back().pid());
  }
  programs.emplace_back(Arguments{target("hangs-rust")}).command("busy");

  std::list<Child> watchers;
  for (const Target& program : programs) {
    const Arguments serve{profpack(), "serve", program.id(), "--socket", program.id() + ".sock"};
    watchers.emplace_back(with_messages(
        serve + Arguments{"--dir", "kept", "--cpu", "0", "--when", "stalled for 1s"}));
    watchers.back().read_until("watching pid");
  }
  std::this_thread::sleep_for(2500ms);
  for (const Target& program : programs) CHECK(Found{capture(program)}.alarms() == "");
  CHECK(names_in("kept").empty());

  const OpenedBundle dump = capture(*std::next(programs.begin(), 3));
  CHECK(dump.profile("goroutine").where("kind", "lock").total() == 1);  // the second at the stream
  CHECK_CONTAINS(dump.files.at("threads.txt"), " (idle()::latch), thread \"latch\"");
}

TEST_CASE("nor do the idle threads of other runtimes") {
  write_file("Idle.java", R"(class Idle { public static void main(String[] none) throws Exception {
      var pool = java.util.concurrent.Executors.newFixedThreadPool(3);
      for (int job = 0; job < 3; ++job) pool.submit(() -> 0).get();
      System.out.println("ready"); } })");
  const std::map<std::string, Arguments> commands{
      {"java", {"java", "-XX:TieredStopAtLevel=1", "Idle.java"}},
      {"node", {"node", "-e", "fs.stat('.', () => console.log('ready')); process.stdin.resume()"}},
      {"go", {target("hangs-go")}},
      {"jemalloc",
       {"env", "LD_PRELOAD=libjemalloc.so.2", "MALLOC_CONF=background_thread:true",
        target("hangs")}}};
  const Arguments& command = commands.at(each_of({"java", "node", "go", "jemalloc"}));
  SKIP_UNLESS(run({"sh", "-c", "command -v \"$0\"", command[0]}).status == 0, command[0]);
  const Target program{command};
  const Found found{capture(program)};
  CHECK(found.alarms() == "");
  CHECK(found.bundle.profile("goroutine").where("wait", "futex").total() > 0);
}

TEST_CASE("a wait for a file lock names the process that has that range") {
  std::map<std::string, Hung> kinds;
  for (const std::string type : {"flock", "POSIX", "OFD"}) {
    kinds.try_emplace(type, Arguments{target("hangs")}, type);
  }
  for (auto& [type, hung] : kinds) {
    const Found found = found_by(*hung.agent);
    const std::string holder = "held by process " + tid_of(hung.program, "holder") + " \"hangs\"";
    CHECK_CONTAINS(only_alarm(found).text(), "in lock_file, waiting for a file lock " + holder);
    CHECK_CONTAINS(evidence_of(only_alarm(found)), "the holder is sleeping in pause");
    CHECK_CONTAINS(found.bundle.files.at("threads.txt"), holder + ", thread \"waiter\"");
  }
}

TEST_CASE("file locks and mutexes make one deadlock, across processes") {
  Target program{{target("hangs")}};
  program.command("mixed cycle");
  const std::string child = tid_of(program, "child");
  await_rest(std::stoi(child));
  Child agent{capture_of(program.pid())};
  const manifest::Finding deadlock = only_alarm(found_by(agent), "deadlock");
  CHECK(deadlock.severity() == "critical");
  CHECK_CONTAINS(deadlock.text(), "3 threads");
  CHECK_CONTAINS(deadlock.text(), tid_of(program, "between") + " -> " + child);
  CHECK_CONTAINS(deadlock.text(), program.id() + " -> " + tid_of(program, "between"));
}

TEST_CASE("a job behind a flock names the holder outside the target, to those who may see it") {
  // In the second, the process that took the lock has gone, and the shell has its descriptor.
  const Target taker{{"flock", "first", "sh", "-c", "echo ready; read line"}};
  const Target heir{{"sh", "-c", "exec 9>second; flock 9; echo ready; read line"}};
  const Child job{{"sh", "-c", "flock first true; true"}};
  const Child other{{"flock", "second", "true"}};
  await_rest(child_of(job.pid()));

  Child plain{capture_of(job.pid())};
  Child inherited{capture_of(other.pid())};
  Child anonymized{capture_of(job.pid(), {"--anonymize"})};
  const Agent agent{{job.id(), "--listen", "127.0.0.1:0"}};
  const Reply over_tcp = get_url(agent.url + "/debug/pprof/goroutine?debug=2");
  CHECK_CONTAINS(over_tcp.body, "for flock on fd 3, held by a process outside the target,");
  CHECK_CONTAINS(get("/debug/pprof/goroutine?debug=2").body, "held by process " + taker.id());

  CHECK_CONTAINS(only_alarm(found_by(plain)).text(),
                 "held by process " + taker.id() + " \"flock\" outside the target");
  CHECK_CONTAINS(only_alarm(found_by(inherited)).text(),
                 "held by process " + heir.id() + " \"sh\" outside the target");
  CHECK_CONTAINS(only_alarm(found_by(anonymized)).text(),
                 "held by process " + taker.id() + " outside the target");
}

TEST_CASE("an ordinary user learns who has a lock, though not from its descriptors") {
  SKIP_UNLESS(is_root(), "root");
  const Confinement user{.as_ordinary_user = true};
  const Target holder{{"flock", "lock", "sh", "-c", "echo ready; read line"}};
  const Child job{{"flock", "lock", "true"}, user};
  Child agent{capture_of(job.pid()), user};
  const Agent server{{job.id(), "--socket-mode", "666"}};
  CHECK_CONTAINS(get("/debug/pprof/goroutine?debug=2", {}, user).body,
                 "held by a process outside the target,");
  CHECK_CONTAINS(only_alarm(found_by(agent)).text(), "held by process " + holder.id());
}

TEST_CASE("'stalled for' fires for each kind of stall, once it has lasted") {
  const std::map<std::string, std::array<std::string, 2>> stalls{
      {"unowned", {"hangs-rust", "crossed"}},
      {"deadlock", {"lock_faults", "crossed"}},
      {"file", {"hangs", "flock"}},
      {"kernel", {"stuck", "uninterruptible"}}};
  std::list<Target> programs;
  std::list<Child> watchers;
  const auto start = Clock::now();
  for (const auto& [name, fault] : stalls) {
    Target& program = programs.emplace_back(Arguments{target(fault[0])});
    write_file(name + ".toml", "only = ['threadcreate']\nwhen = ['Stalled  for 1 s']\n");
    watchers.emplace_back(
        with_messages({profpack(), "serve", program.id(), "--socket", name + ".sock", "--dir", name,
                       "--config", name + ".toml"}));
    program.command(fault[1]);
  }
  for (Child& watcher : watchers) {
    const manifest::Cause cause = await_bundle(watcher).manifest.cause();
    CHECK(cause.kind() == "trigger");
    CHECK(cause.text().starts_with("Stalled  for 1 s (at "));
    CHECK(Clock::now() - start >= 1s);
  }
  for (const std::string bad : {"stalled", "stalled>30s", "stalled for", "stalled for 0"}) {
    const Result refused = run({profpack(), "serve", programs.front().id(), "--when", bad});
    CHECK(refused.status == 2);
    CHECK_CONTAINS(refused.err, "--when '" + bad + "': ");
  }
}

TEST_CASE("file locks conflict by file, family, mode and range") {
  const auto locks = parse_file_locks(
      "1: POSIX  ADVISORY  WRITE 812 fd:01:77 10 19\n"
      "1: -> POSIX  ADVISORY  WRITE 813 fd:01:77 0 EOF\n"
      "2: LEASE  ACTIVE    READ 814 fd:01:77 0 EOF\n"
      "lock:\t1: OFDLCK ADVISORY  READ -1 fd:01:77 19 EOF\n"
      "4: FLOCK  ADVISORY  WRITE 0 fd:01:77 0 EOF\n"
      "5: POSIX  ADVISORY  READ 815 fd:01:77 20 29\n"
      "6: POSIX  ADVISORY  WRITE 816 00:01:77 0 EOF\n");
  REQUIRE(locks.size() == 5);
  CHECK(locks[1].pid == -1);
  for (std::size_t one = 0; one < locks.size(); ++one) {
    for (std::size_t other = 0; other < one; ++other) {
      CHECK(locks[one].conflicts_with(locks[other]) == (one == 1));
    }
  }
}

TEST_SUITE_END();

}  // namespace profpack::test
