// The cgroup's files are made up, and laid over the real ones in a mount namespace of the agent's.
#include <fmt/format.h>

#include <fstream>
#include <thread>

#include "collectors/base/clock.h"
#include "found.h"

namespace profpack::test {
namespace {

constexpr long kMebibyte = 1 << 20;

bool has_version(const std::string& version) {
  const Arguments which = version == "2" ? Arguments{"cgroup2"} : Arguments{"cgroup", "-O", "pids"};
  return is_root() && run({"unshare", "-m", "true"}).status == 0 &&
         run(Arguments{"findmnt", "-t"} + which).status == 0;
}

// The target is in /outer/inner, and the limits are the outer one's.
class FakeCgroup {
 public:
  explicit FakeCgroup(const std::string& version) : is_unified_(version == "2") {
    fs::create_directories("fake/outer/inner");
    std::ofstream{"membership"}
        << (is_unified_
                ? "0::/outer/inner\n"
                : "3:memory:/outer/inner\n2:cpu,freezer:/outer/inner\n1:pids:/outer/inner\n");
    write(is_unified_ ? "memory.max" : "memory.limit_in_bytes", std::to_string(1000 * kMebibyte));
    write(is_unified_ ? "cpu.max" : "cpu.cfs_quota_us", is_unified_ ? "50000 100000" : "50000");
    write("cpu.cfs_period_us", "100000");
    write("pids.max", "100");
  }

  void set_use(long charged_mib, long cached_mib, int tasks) const {
    write(is_unified_ ? "memory.current" : "memory.usage_in_bytes",
          std::to_string(charged_mib * kMebibyte));
    write("memory.stat", fmt::format("{0}inactive_file {1}\n{0}active_file {1}",
                                     is_unified_ ? "" : "total_", cached_mib * kMebibyte / 2));
    write("pids.current", std::to_string(tasks));
  }

  void set_throttling(long periods, long throttled) const {
    write("cpu.stat",
          fmt::format("nr_periods {}\nnr_throttled {}\n{} {}", periods, throttled,
                      is_unified_ ? "throttled_usec" : "throttled_time", throttled * 50'000));
  }

  void freeze() const {
    write(is_unified_ ? "inner/cgroup.events" : "inner/freezer.state",
          is_unified_ ? "populated 1\nfrozen 1" : "FROZEN");
  }

  static Found capture(const Child& program, const std::string& window) {
    const Result result = run({"unshare", "-m", "sh", "-ec", R"(
        for point in $(findmnt -nl -t cgroup,cgroup2 -o TARGET); do mount --bind fake "$point"; done
        mount --bind membership "/proc/$1/cgroup"
        exec "$0" capture "$1" --cpu "$2" -o -)",
                               profpack(), program.id(), window});
    REQUIRE_MESSAGE(result.status == 0, result.err);
    return Found{OpenedBundle{result.out}};
  }

 private:
  static void write(const std::string& file, const std::string& text) {
    std::ofstream{"next"} << text << '\n';
    fs::rename("next", "fake/outer/" + file);
  }

  bool is_unified_;
};

}  // namespace

TEST_SUITE_BEGIN("findings");

TEST_CASE("memory and tasks near the cgroup's limits, but not page cache") {
  const std::string version = each_of({"1", "2"});
  SKIP_UNLESS(has_version(version), "root, and cgroup version " + version);
  const Target program{{target("load_faults")}};
  const FakeCgroup cgroup{version};
  cgroup.set_use(999, 200, 80);
  const Found roomy = FakeCgroup::capture(program, "0");
  CHECK(roomy.texts() == "");
  CHECK_CONTAINS(roomy.bundle.files.at("system/cgroup.txt"), "799 MiB");

  cgroup.set_use(950, 10, 100);
  const Found tight = FakeCgroup::capture(program, "0");
  CHECK_CONTAINS(tight.only("memory_limit").text(), "940 MiB");
  CHECK(tight.only("memory_limit").severity() == "warning");
  CHECK(tight.manifest.findings(0).kind() == "thread_limit");
  CHECK(tight.manifest.findings(0).severity() == "critical");
}

TEST_CASE("a frozen cgroup is a stopped process") {
  const std::string version = each_of({"1", "2"});
  SKIP_UNLESS(has_version(version), "root, and cgroup version " + version);
  const Target program{{target("load_faults")}};
  FakeCgroup{version}.freeze();
  CHECK_CONTAINS(FakeCgroup::capture(program, "0").only("stopped").text(), "cgroup is frozen");
}

TEST_CASE("throttling is an alarm while it goes on, and not once it is over") {
  const std::string version = each_of({"1", "2"});
  SKIP_UNLESS(has_version(version), "root, and cgroup version " + version);
  const Target program{{target("load_faults")}};
  const FakeCgroup cgroup{version};
  cgroup.set_throttling(100'000, 90'000);
  CHECK(FakeCgroup::capture(program, "0").only("cpu_throttled").severity() == "info");

  const auto throttled_once_in = [&](long periods) {
    cgroup.set_throttling(100'000, 90'000);
    const std::jthread kernel{[&](const std::stop_token& stop) {
      for (long count = 0; sleep_for(stop, 2ms); ++count) {
        cgroup.set_throttling(100'000 + count * periods, 90'000 + count);
      }
    }};
    return FakeCgroup::capture(program, "450ms");
  };
  CHECK(!throttled_once_in(20).has("cpu_throttled"));
  const manifest::Finding throttled = throttled_once_in(2).only("cpu_throttled");
  CHECK(throttled.severity() == "warning");
  CHECK_CONTAINS(throttled.text(), "0.5 cores in 50.0% of the periods");
}

TEST_SUITE_END();

}  // namespace profpack::test
