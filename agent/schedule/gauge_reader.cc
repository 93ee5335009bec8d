#include "agent/schedule/gauge_reader.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

namespace profpack {
namespace {

// The kernel counts CPU time in hundredths of a second.
constexpr Duration kShortestCpuSpan = 1s;

// From Linux 6.2 the folder's size is the count, at a tiny part of the cost of a listing.
double count_descriptors(const Process& process) {
  const std::string path = process.path_of("fd");
  struct stat folder{};
  if (fstatat(process.folder(), path.c_str(), &folder, 0) == 0 && folder.st_size > 0) {
    return static_cast<double>(folder.st_size);
  }
  return static_cast<double>(list_numbers_at(process.folder(), path).size());
}

}  // namespace

GaugeReader::GaugeReader(const std::vector<Trigger>& triggers)
    : wants_any_(!triggers.empty()),
      wants_descriptors_(std::ranges::count(triggers, &Gauges::descriptors, &Trigger::gauge) > 0) {}

Gauges GaugeReader::read(const ProcessTree& tree, std::optional<std::uint64_t> memory_limit) {
  if (!wants_any_) return {};
  double resident = 0;
  double threads = 0;
  double descriptors = 0;
  std::map<pid_t, Duration> cpu_times;
  for (const auto& [member, process] : tree.live_members()) {
    const auto stat = process->stat();
    if (!stat) continue;
    resident += static_cast<double>(stat->resident_bytes);
    threads += stat->thread_count;
    cpu_times[member->pid()] = stat->user_time + stat->system_time;
    if (wants_descriptors_) descriptors += count_descriptors(*process);
  }
  if (cpu_times.empty()) return {};
  update_cpu(std::move(cpu_times));

  static const std::uint64_t machine_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  const std::uint64_t limit = std::min(memory_limit.value_or(machine_bytes), machine_bytes);
  return {resident, 100 * resident / static_cast<double>(limit), cpu_percent_, threads,
          descriptors};
}

// Process by process, so that one which comes or goes makes no step.
void GaugeReader::update_cpu(std::map<pid_t, Duration> times) {
  const auto now = Clock::now();
  if (!cpu_times_.empty()) {
    if (now - cpu_read_at_ < kShortestCpuSpan) return;
    Duration used{};
    for (const auto& [pid, time] : times) {
      const auto before = cpu_times_.find(pid);
      if (before != cpu_times_.end()) used += std::max(time - before->second, 0ns);
    }
    cpu_percent_ = 100.0 * used / (now - cpu_read_at_);
  }
  cpu_times_ = std::move(times);
  cpu_read_at_ = now;
}

}  // namespace profpack
