#pragma once

#include <sched.h>
#include <sys/vfs.h>

#include "../findings/found.h"

namespace profpack::test {

// Whether one of the first two findings has all of these in its sentence. The tests may be short of
// CPUs themselves, and then the target truly is, so a finding of that takes no place.
inline bool leads_with(const Found& found, const Arguments& parts) {
  int places = 2;
  for (const manifest::Finding& finding : found.manifest.findings()) {
    const auto says = [&](const std::string& part) { return contains(finding.text(), part); };
    if (std::ranges::all_of(parts, says)) return true;
    if (!says("waiting for a CPU") && --places == 0) break;
  }
  return false;
}

// On a loaded machine, a program would wait far longer for a CPU than for a fast disk. This needs
// root, and holds for its main thread and the threads that it starts from now on.
inline void make_urgent(const Child& program) {
  const sched_param lowest{1};
  sched_setscheduler(program.pid(), SCHED_FIFO, &lowest);
}

inline bool is_on_disk() {
  constexpr long kTmpfs = 0x01021994;
  struct statfs here{};
  return statfs(".", &here) == 0 && here.f_type != kTmpfs;
}

inline Arguments maybe_with_probe(const Arguments& command) {
  return each_of({"with the probe", "without"}) == "without" ? command : with_probe(command);
}

}  // namespace profpack::test
