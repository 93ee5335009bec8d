#pragma once

#include <sys/types.h>

#include <memory>
#include <set>

#include "collectors/base/io.h"

namespace profpack::perf {

// A BPF program that drops the samples of listed processes, before the kernel copies their stacks.
// It lists those to drop, since a list of those to keep would lack every newborn child.
class SampleFilter {
 public:
  // Null if BPF is refused, or if the agent is in a pid namespace, whose pids BPF does not use.
  static std::unique_ptr<SampleFilter> load();

  SampleFilter(UniqueFd map, UniqueFd program)
      : map_(std::move(map)), program_(std::move(program)) {}

  [[nodiscard]] bool attach_to(const UniqueFd& event) const;

  void exclude(pid_t pid);
  void include(pid_t pid);
  void include_all();

 private:
  UniqueFd map_;
  UniqueFd program_;
  std::set<pid_t> excluded_;
};

}  // namespace profpack::perf
