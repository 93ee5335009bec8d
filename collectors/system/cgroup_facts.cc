#include "collectors/system/cgroup_facts.h"

#include <algorithm>

namespace profpack {
namespace {

std::vector<Cgroup> levels_of(const Process& process, std::string_view controller) {
  std::vector<Cgroup> levels;
  for (auto level = Cgroup::of(process, controller); level; level = level->parent()) {
    levels.push_back(*level);
  }
  return levels;
}

std::optional<std::uint64_t> charged_bytes(const Cgroup& level) {
  return level.number(level.is_unified() ? "memory.current" : "memory.usage_in_bytes");
}

// A database fills its cgroup with page cache by design, so that does not count.
std::optional<Use> memory_use(const Cgroup& level) {
  const auto limit_in = [&](const char* file) {
    return level.number(file).value_or(Cgroup::kNoLimit);
  };
  const std::uint64_t limit = level.is_unified()
                                  ? std::min(limit_in("memory.max"), limit_in("memory.high"))
                                  : limit_in("memory.limit_in_bytes");
  if (limit >= Cgroup::kNoLimit) return std::nullopt;
  const auto charged = charged_bytes(level);
  const auto stat = level.read("memory.stat");
  if (!charged || !stat) return std::nullopt;
  const std::string prefix = level.is_unified() ? "" : "total_";
  std::uint64_t droppable = 0;
  for (const char* key : {"active_file ", "inactive_file ", "slab_reclaimable "}) {
    droppable += number_after(*stat, prefix + key).value_or(0);
  }
  // Version 1 does not say how much kernel memory is reclaimable, so treat all of it so.
  if (!level.is_unified()) droppable += level.number("memory.kmem.usage_in_bytes").value_or(0);
  return Use{*charged - std::min(*charged, droppable), limit};
}

std::optional<Use> task_use(const Cgroup& level) {
  const auto limit = level.number("pids.max");
  const auto current = level.number("pids.current");
  if (!limit || !current) return std::nullopt;
  return Use{*current, *limit};
}

std::optional<Use> tightest(const std::vector<Cgroup>& levels,
                            std::optional<Use> (*use_of)(const Cgroup&)) {
  std::optional<Use> nearest;
  for (const Cgroup& level : levels) {
    const auto use = use_of(level);
    if (use && (!nearest || use->share() > nearest->share())) nearest = use;
  }
  return nearest;
}

bool is_frozen(const Process& process) {
  const auto first = Cgroup::of(process, "freezer");
  const auto second = Cgroup::of(process, "events");  // no controller, so this finds version 2
  return (first && first->read("freezer.state") == "FROZEN\n") ||
         (second && second->number("cgroup.events", "frozen") == 1);
}

std::optional<double> quota_cores(const Cgroup& level) {
  const std::string both = level.is_unified() ? level.read("cpu.max").value_or("")
                                              : level.read("cpu.cfs_quota_us").value_or("") + " " +
                                                    level.read("cpu.cfs_period_us").value_or("");
  std::string_view words = both;
  const auto quota = parse_number<std::uint64_t>(take_word(words));
  const auto period = parse_number<std::uint64_t>(take_word(words));
  if (!quota || !period || *period == 0) return std::nullopt;
  return static_cast<double>(*quota) / static_cast<double>(*period);
}

}  // namespace

std::optional<Throttling> throttling_in(const Cgroup& level) {
  const auto cores = quota_cores(level);
  if (!cores) return std::nullopt;
  const std::string stat = level.read("cpu.stat").value_or("");
  const auto count = [&](const char* key) { return number_after(stat, key).value_or(0); };
  return Throttling{*cores, count("nr_periods "), count("nr_throttled "),
                    Duration{count("throttled_usec ") * 1000 + count("throttled_time ")}};
}

std::vector<Throttling> throttling_of(const Process& process) {
  std::vector<Throttling> all;
  for (const Cgroup& level : levels_of(process, "cpu")) {
    if (const auto throttling = throttling_in(level)) all.push_back(*throttling);
  }
  return all;
}

CgroupFacts cgroup_facts(const Process& process) {
  const std::vector<Cgroup> memory = levels_of(process, "memory");
  CgroupFacts facts{.memory = tightest(memory, memory_use),
                    .tasks = tightest(levels_of(process, "pids"), task_use),
                    .is_frozen = is_frozen(process),
                    .throttling = throttling_of(process)};
  if (!memory.empty()) {
    facts.version = memory.front().is_unified() ? 2 : 1;
    facts.memory_charged = charged_bytes(memory.front());
    facts.oom_kills = memory.front().oom_kills();
  }
  // "pressure" is no controller, so this finds the version 2 cgroup, the only kind with PSI files.
  if (const auto unified = Cgroup::of(process, "pressure")) {
    for (const std::string resource : {"cpu", "memory", "io"}) {
      if (auto text = unified->read(resource + ".pressure")) {
        facts.pressure.emplace_back(resource, std::move(*text));
      }
    }
  }
  return facts;
}

}  // namespace profpack
