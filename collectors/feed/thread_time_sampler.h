#pragma once

#include <functional>
#include <memory>

#include "collectors/feed/cpu_sampler.h"
#include "collectors/target/process_tree.h"

namespace profpack {

inline constexpr std::string_view kThreadTimeSource = "proc";

// For processes whose stacks cannot be had without harm: the kernel's count of each thread's CPU
// time, as samples that have no stack. Without `wanted`, it covers the whole tree.
std::unique_ptr<CpuSampler> start_thread_time_sampler(ProcessTree& tree,
                                                      std::function<bool(Member&)> wanted = {});

}  // namespace profpack
