#pragma once

#include <memory>

#include "collectors/feed/cpu_sampler.h"
#include "collectors/target/process_tree.h"

namespace profpack {

struct PerfSettings {
  Duration period;
  bool with_kernel;
  bool starts_at_exec;  // for a command that is held just before its exec
  bool with_switches;
};

// Samples every thread of the tree with perf events, also those born later. The target is neither
// stopped nor signalled.
std::unique_ptr<CpuSampler> start_perf_sampler(ProcessTree& tree, const PerfSettings& settings);

}  // namespace profpack
