// The program of host.cc, run against the installed library.
#pragma once

#include <string>
#include <vector>

#include "collectors/base/clock.h"
#include "testing.h"

namespace profpack::test {

fs::path installed_library_folder();
std::string contents_of_file(const std::string& path);
OpenedProfile profile_in(const std::string& path);

// The names of the functions in a gzipped trace, run together.
std::string functions_in_trace(const std::string& gzipped);

// The live sidecars of the process that knows itself as `host`.
std::vector<pid_t> sidecars_of(pid_t host);
void await_end(pid_t pid);

struct LibraryHost : Child {
  // `before` goes between `env` and the program: variables, or a wrapper.
  explicit LibraryHost(const Arguments& before = {}, const Confinement& confinement = {});

  // Its answer, without the newline.
  std::string ask(const std::string& line);

  // Requires "ok", and returns the value after it.
  std::string must(const std::string& line);

  [[nodiscard]] pid_t sidecar() const;
  void kill_sidecar() const;

  // Starts an hour's window of cpu, trace or all, and waits until it is open.
  void begin(const std::string& kind);

  // Until the spinner has run for this much longer.
  void await_cpu_time(Duration more) const;
};

}  // namespace profpack::test
