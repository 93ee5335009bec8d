#include "ways.h"

#include <fstream>
#include <thread>

namespace profpack::test::faults {

Way Way::named(const std::string& name) {
  const Arguments steady{test::target("steady")};
  const Arguments everything{"--heap-rate", "1", "--block-rate", "1ns"};
  const Arguments probed = with_probe(steady, everything);
  const Confinement no_perf = host_with("timer");
  const auto by = [](const std::string& source) {
    return Arguments{"--cpu-source", source, "--cpu-hz", "1000"};
  };
  if (name == "perf" || name == "perf-user") return {name, steady, by(name), host_with(name)};
  if (name == "ptrace") return {name, steady, by(name), no_perf};
  if (name == "timer") return {name, probed, by(name), no_perf};
  if (name == "trace") return {name, probed, {"--only", "trace,heap", "--trace", "30ms"}};
  if (name == "gperftools") {
    return {name, with_probe(steady, everything + Arguments{"--gperftools"}), by(name)};
  }
  REQUIRE(name == "signal");
  return {name,
          probed,
          by("timer") + Arguments{"--signal-threads"},
          {.refused_syscalls = {SYS_perf_event_open, SYS_ptrace}}};
}

Way each_way() {
  std::vector<std::string> others{"ptrace", "signal", "gperftools"};
  if (is_root()) others.emplace_back("trace");
  // Their subcases are siblings, so all but one of them give an empty name.
  const std::string source = each_cpu_source();
  return Way::named(source + each_of(others));
}

void await_random_moment(std::mt19937& random, Duration longest) {
  std::this_thread::sleep_for(Duration{random() % longest.count()});
}

Measured measured_capture(const Child& target, const Arguments& options, const Confinement& host) {
  const Arguments timed{"time", "-f", "%M", "-o", "peak-kib"};
  const Result result =
      run(timed + Arguments{profpack(), "capture", target.id(), "-o", "-"} + options, host);
  REQUIRE_MESSAGE(result.status == 0, result.err);
  Measured measured{OpenedBundle{result.out}};
  REQUIRE(!(std::ifstream{"peak-kib"} >> measured.peak_mib).fail());
  measured.peak_mib /= 1024;
  for (const auto& [name, entry] : measured.bundle.entries) {
    const std::string failure = entry.status == "failed" ? name + ": " + entry.reason : "";
    CHECK(failure == "");
  }
  return measured;
}

}  // namespace profpack::test::faults
