#pragma once

#include <array>
#include <memory>
#include <string>
#include <string_view>

#include "collectors/feed/cpu_sampler.h"
#include "collectors/linux/thread_stop.h"
#include "collectors/target/process_tree.h"

namespace profpack {

// Best first. ptrace needs the right to stop threads, and the last is used only when it is named.
inline constexpr std::string_view kGperftoolsSource = "gperftools";
inline constexpr std::array<std::string_view, 5> kCpuSources{"perf", "perf-user", "timer", "ptrace",
                                                             kGperftoolsSource};
inline constexpr std::string_view kBestCpuSource = "auto";
inline constexpr int kMaxCpuHz = 10'000;

struct CpuSettings {
  int hz = 100;
  std::string source{kBestCpuSource};
  bool starts_at_exec = false;
  bool with_switches = false;

  [[nodiscard]] Duration period() const { return Duration{1s} / hz; }
  bool operator==(const CpuSettings&) const = default;
};

// Starts the source asked for, or throws Unavailable. Without one it starts the best that works,
// down to one that has no stacks.
std::unique_ptr<CpuSampler> start_cpu_sampler(ProcessTree& tree, ThreadStopper& stopper,
                                              const CpuSettings& settings);

}  // namespace profpack
