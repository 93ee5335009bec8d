// What would get profpack a right that the kernel refused, given those that it has already.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>

namespace profpack {

struct Rights {
  static Rights own();

  uid_t user = 0;
  std::uint64_t capabilities = 0;
  int perf_event_paranoid = 2;
  int ptrace_scope = 0;
  bool kernel_has_perfmon = true;

  [[nodiscard]] bool has(int capability) const { return (capabilities >> capability & 1) != 0; }

  // For the mappings and descriptors of a process that is another user's, or is not dumpable.
  [[nodiscard]] std::string remedy_to_inspect() const;
  // For its memory and registers, which Yama guards too.
  [[nodiscard]] std::string remedy_to_trace() const;
  // For perf_event_open's EACCES; its other errors come from a seccomp filter.
  [[nodiscard]] std::string remedy_for_perf(bool with_kernel) const;
  [[nodiscard]] std::string remedy_for_filtered_perf() const;
};

}  // namespace profpack
