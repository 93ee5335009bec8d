// Makes cores, and bundles of them.
#pragma once

#include "agent/bundle/reader.h"
#include "collectors/linux/core_locator.h"
#include "testing.h"

namespace profpack::test {

inline const Confinement kWithCores{.limits = {{RLIMIT_CORE, RLIM_INFINITY}}};

inline bool kernel_writes_cores_here() {
  rlimit limit{};
  getrlimit(RLIMIT_CORE, &limit);
  const std::string pattern = CoreLocator::Settings::current().pattern;
  return limit.rlim_max == RLIM_INFINITY && pattern.starts_with("core") && !contains(pattern, "/");
}

inline void rename_core(const std::string& name) {
  for (const std::string& file : files_here()) {
    if (file.starts_with("core")) return fs::rename(file, name);
  }
  FAIL("no core was written");
}

inline const Arguments kGdb{"gdb",
                            "-nx",
                            "-batch",
                            "-iex",
                            "set debuginfod enabled off",
                            "-iex",
                            "set debug-file-directory /nonexistent"};

inline void crash_under_gdb(const Arguments& command, const std::string& name) {
  run(kGdb + Arguments{"-ex", "run", "-ex", "gcore " + name, "--args"} + command);
}

// Writes the file "crashed".
inline void crash(const Arguments& command) {
  if (!kernel_writes_cores_here()) return crash_under_gdb(command, "crashed");
  REQUIRE(run(command, kWithCores).status < 0);
  rename_core("crashed");
}

inline Contents contents_in(const std::string& bundle) {
  OpenedBundle::from_file(bundle);
  return read_contents(bundle).contents;
}

inline Contents capture_core(const Arguments& options = {}, const std::string& core = "crashed",
                             const std::string& bundle = "b.tar.gz") {
  const Result result =
      run(Arguments{profpack(), "capture", "--core", core, "--force", "-o", bundle} + options);
  REQUIRE_MESSAGE(result.status == 0, result.err);
  return contents_in(bundle);
}

inline manifest::Finding crash_in(const Contents& contents) {
  REQUIRE(contents.manifest.findings_size() > 0);
  const manifest::Finding& finding = contents.manifest.findings(0);
  REQUIRE(finding.kind() == "crash");
  CHECK(finding.severity() == "critical");
  return finding;
}

}  // namespace profpack::test
