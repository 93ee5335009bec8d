// Where perf events on threads would cost or miss, whole CPUs or the probe's timers take over.
#include <fcntl.h>
#include <linux/bpf.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>

#include "agent.h"
#include "busy_window.h"
#include "collectors/feed/perf_rings.h"
#include "collectors/linux/process.h"

namespace profpack::test {
namespace {

const Confinement kUser{.as_ordinary_user = true};

std::string slices() { return target("slices"); }

bool holds(const Child& agent, const std::string& kind) {
  const std::string folder = "/proc/" + agent.id() + "/fd/";
  return std::ranges::any_of(list_numbers_at(AT_FDCWD, folder), [&](int fd) {
    return contains(read_link_at(AT_FDCWD, folder + std::to_string(fd)).value_or(""), kind);
  });
}

bool samples_cpus(const Child& agent) { return holds(agent, "bpf-prog"); }

// Not asked of profpack's own code, or a filter that the kernel refuses would skip its tests.
bool may_sample_cpus() {
  bpf_attr map{};
  map.map_type = BPF_MAP_TYPE_ARRAY;
  map.key_size = map.value_size = map.max_entries = 4;
  const auto size = offsetof(bpf_attr, map_flags);
  return is_root() && read_link_at(AT_FDCWD, "/proc/self/ns/pid") == "pid:[4026531836]" &&
         UniqueFd{static_cast<int>(syscall(SYS_bpf, BPF_MAP_CREATE, &map, size))} &&
         perf::open_event({.period = 1s}, perf::kAnyThread, 0);
}

double tree_cpu_ns(const Child& parent) {
  const TaskStat stat = Process::open(parent.pid())->stat().value_or(TaskStat{});
  return static_cast<double>((stat.user_time + stat.system_time + stat.reaped_children_time) / 1ns);
}

void await_work(const Child& parent, double cpu_ns) {
  const double until = tree_cpu_ns(parent) + cpu_ns;
  wait_until("the work", [&] { return tree_cpu_ns(parent) > until; });
}

}  // namespace

TEST_SUITE_BEGIN("cheap-sampling");

TEST_CASE("short runs and short lives are sampled through the CPUs, and no other process is") {
  SKIP_UNLESS(may_sample_cpus(), "the right to sample whole CPUs, and BPF");
  const Target bystander{{target("busy")}};
  Target program{{slices()}};
  OpenCapture open{program, {"--only", "cpu", "--cpu-hz", "500"}};
  CHECK(!samples_cpus(open));
  program.command(each_of({"turns", "children"}));
  wait_until("the move", [&] { return samples_cpus(open); });
  await_work(program, 1e9);
  const double used = tree_cpu_ns(program);
  const OpenedBundle bundle = open.end();

  const OpenedProfile cpu = bundle.profile("cpu");
  CHECK(bundle["cpu"].source == "perf");
  check_three_to_one(cpu, 100);
  CHECK_NEAR(cpu.total(), used, 0.1 * used);
  CHECK(cpu.where("process", "slices").total() - cpu.under("[unsampled]").total() > 0.85 * used);
  CHECK(cpu.where("pid", bystander.id()).samples.empty());
  CHECK(
      std::ranges::none_of(cpu.mappings, [](const auto& path) { return contains(path, "busy"); }));
}

TEST_CASE("a target that only computes leaves the CPUs alone") {
  SKIP_UNLESS(may_sample_cpus(), "the right to sample whole CPUs, and BPF");
  const Target busy{{target("busy")}};
  const OpenCapture open{busy, {"--only", "cpu"}};
  await_work(busy, 0.3e9);
  CHECK(!samples_cpus(open));
}

TEST_CASE("the filter drops a process's samples in the kernel") {
  SKIP_UNLESS(may_sample_cpus(), "the right to sample whole CPUs, and BPF");
  const auto rings = PerfRings::of_cpus({.period = 2ms, .stack_bytes = 64});
  REQUIRE(rings != nullptr);
  const Target busy{{target("busy")}};
  const auto samples_of_work = [&] {
    const auto start = Clock::now();
    await_work(busy, 0.1e9);
    int count = 0;
    for (const auto end = Clock::now(); perf::Ring* ring = rings->oldest(end); ring->pop()) {
      const auto* sample = std::get_if<perf::Sample>(&ring->front()->body);
      if (sample != nullptr && sample->pid == busy.pid() && ring->front()->time > start) ++count;
    }
    return count;
  };
  rings->filter()->exclude(busy.pid());
  CHECK(samples_of_work() == 0);
  rings->filter()->include(busy.pid());
  CHECK(samples_of_work() > 0);
}

TEST_CASE("sampling the CPUs shows a caller nothing of a short child that gains privileges") {
  SKIP_UNLESS(may_sample_cpus(), "the right to sample whole CPUs, and BPF");
  fs::copy_file(slices(), "privileged");
  chmod("privileged", 04755);
  Target program{{slices()}, kUser};
  program.command("privileged");
  const Agent agent{{"--socket-mode", "666"}};
  const std::string path = "/v1/captures?cpu=10m&cpu_hz=500&only=cpu&id=mine&target=";
  Child window{curl_over_socket(path + program.id(), {"-X", "POST"}), kUser};
  wait_until("the move", [&] { return samples_cpus(agent); });
  await_work(program, 0.4e9);
  CHECK(get("/v1/captures/mine", {"-X", "DELETE"}, kUser).status == 200);
  const OpenedProfile cpu = OpenedBundle{Reply{window.finish().out}.body}.profile("cpu");
  CHECK(cpu.under("[unsampled]").total() > 0.2e9);
  CHECK(cpu.under("heavy").samples.empty());
}

TEST_CASE("a seccomp filter that kills for bpf does not kill the agent") {
  Target program{{slices()}};
  program.command("children");
  const Result result = run({target("confine"), "kill-for", "bpf", "--", profpack(), "capture",
                             program.id(), "--only", "cpu", "--cpu", "500ms", "-o", "-"});
  REQUIRE(result.status == 0);
  CHECK(OpenedBundle{result.out}.profile("cpu").total() > 0);
}

TEST_CASE("without root the timers take over from short runs, until a process has none") {
  SKIP_UNLESS(read_file_at(AT_FDCWD, "/proc/sys/kernel/perf_event_paranoid") == "2\n",
              "kernel.perf_event_paranoid=2");
  Target program{with_probe({slices()}), kUser};
  OpenCapture open{program, {"--only", "cpu", "--cpu-hz", "250"}, kUser};
  CHECK(holds(open, "perf_event"));
  program.command("turns");
  wait_until("the move", [&] { return !holds(open, "perf_event"); });
  await_work(program, 1e9);
  program.command("unprobed " + target("busy") + " brief");
  wait_until("the move back", [&] { return holds(open, "perf_event"); });
  program.command("unprobed " + target("busy") + " brief");
  wait_until("the children", [&] {
    return Process::open(program.pid())->stat().value_or(TaskStat{}).reaped_children_time > 700ms;
  });
  const OpenedProfile cpu = open.end().profile("cpu");
  check_three_to_one(cpu.where("source", "timer"), 100);
  CHECK(cpu.where("source", "perf-user").under("late_work").total() > 0.3e9);
}

TEST_SUITE_END();

}  // namespace profpack::test
