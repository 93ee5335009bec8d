// Trees that have more processes than the agent has descriptors, at once or over time.
#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "agent.h"
#include "collectors/link/probe_region.h"
#include "repeats.h"

namespace profpack::test {
namespace {

// A look takes hold of each new child's region.
void await_look_at(pid_t child, const Child& agent) {
  std::shared_ptr<const ProbeRegion> region;
  wait_until("the child's probe", [&] {
    const auto process = Process::open(child);
    if (process->stat().value_or(TaskStat{}).state == 'S') region = ProbeRegion::find(*process);
    return region != nullptr;
  });
  const auto process = Process::open(agent.pid());
  const auto is_region = [&](int fd) {
    struct stat file{};
    return fstatat(process->folder(), ("fd/" + std::to_string(fd)).c_str(), &file, 0) == 0 &&
           file.st_nlink == 0 && file.st_ino == region->identity();
  };
  double cpu_ns = 0;
  wait_until("a look", [&] {
    const double before = std::exchange(cpu_ns, cpu_ns_of(agent.pid()));
    return cpu_ns != before &&
           std::ranges::any_of(list_numbers_at(process->folder(), "fd"), is_region);
  });
}

TEST_SUITE("many-processes") {
  TEST_CASE("500 processes are captured under a hard limit of 1024 descriptors, or of 256") {
    const std::string kind =
        each_of({"bare", "bare, no perf", "probed", "probed, no perf", "probed, no perf, 256"});
    const bool is_probed = contains(kind, "probed");
    const Arguments program{target("family")};
    Target family{is_probed ? with_probe(program, {"--heap-rate", "1"}) : program};
    family.command("plain 498");
    family.command("worker " + std::to_string(geteuid()));
    Confinement host{.limits = {{RLIMIT_NOFILE, contains(kind, "256") ? 256 : 1024}}};
    if (contains(kind, "no perf")) host.refused_syscalls = {SYS_perf_event_open};

    const OpenedBundle bundle = capture(family, {"--cpu", "300ms"}, host);
    CHECK(bundle.pids.size() == 500);
    CHECK_MESSAGE(!contains(bundle.files.at("manifest.json"), "ulimit -n"), bundle.notes);
    CHECK(bundle.profile("goroutine").under("wait_as_child").total() == 498);
    CHECK(bundle["block"].status == "ok");
    CHECK(bundle["mutex"].status == "ok");
    if (is_probed) {
      CHECK(bundle["heap"].status == "ok");
      CHECK(bundle.profile("heap").under("wait_as_child").total() >= 498 * 1'000'003.0);
    }
    if (is_root() && host.refused_syscalls.empty()) {
      CHECK(bundle["cpu"].source == "perf");
      CHECK(bundle.profile("cpu").under("work_as_child").total() > 0);
    }
  }

  TEST_CASE("perf events that the descriptor table has no room for still sample") {
    SKIP_UNLESS(is_root(), "root");
    Target family{{target("family")}};
    family.command("worker 0");  // its events are among the first, which go on the shelf
    family.command("plain 100");
    const OpenedBundle bundle =
        capture(family, {"--cpu", "300ms", "--only", "cpu"}, {.limits = {{RLIMIT_NOFILE, 100}}});
    CHECK(bundle["cpu"].source == "perf");
    CHECK(bundle.profile("cpu").under("work_as_child").total() > 0);
  }

  TEST_CASE("a watching agent stays level as children come and go") {
    const std::string code = each_of({"plain", "generated"});
    const int children = repeats(30, 1000);
    Target family{with_probe({target("family")})};
    Agent agent{{family.id(), "--dir", "kept"}};
    agent.read_until("watching pid");
    const auto show = [&](int count) {
      family.command(code + " " + std::to_string(count));
      await_look_at(static_cast<pid_t>(family.fact("last")), agent);
    };
    // One look finds that children have ended, and the next lets go of them.
    const auto after_generations = [&](int count) {
      for (; count > 0; --count) show(children);
      show(1);
      show(1);
      await_all_asleep(agent);
      return footprint_of(agent);
    };
    const Footprint warm = after_generations(repeats(1, 3));
    const Footprint late = after_generations(repeats(2, 10));
    if (is_long_form()) {
      MESSAGE(warm.descriptors, " descriptors and ", warm.resident_mib, " MiB became ",
              late.descriptors, " and ", late.resident_mib);
    }
    CHECK(late.descriptors < warm.descriptors + 8);
    CHECK(late.resident_mib < warm.resident_mib + 4);

    // What it has let go of was not needed for the last bundle.
    family.signal(SIGKILL);
    agent.read_until(": wrote ");
    const auto bundle = OpenedBundle::from_file(agent.read_until(".tar.gz"));
    CHECK(bundle.profile("allocs").under("wait_as_child").total() > 0);
  }
}

}  // namespace
}  // namespace profpack::test
