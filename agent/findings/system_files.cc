#include <fmt/format.h>

#include <algorithm>

#include "agent/findings/live_findings.h"
#include "collectors/base/text.h"
#include "collectors/base/units.h"

namespace profpack {
namespace {

std::string size_text(std::uint64_t bytes) { return about_size(static_cast<double>(bytes)); }

std::string row(std::string_view name, std::string_view value) {
  return value.empty() ? "" : fmt::format("{:<24}{}\n", printable(name) + " ", printable(value));
}

// "Key:<tabs>value" lines, aligned.
std::string rows_of(std::string_view text) {
  std::string rows;
  while (!text.empty()) {
    std::string line{take_word(text, "\n")};
    std::ranges::replace(line, '\t', ' ');
    const std::size_t colon = std::min(line.find(':'), line.size());
    const std::size_t value = line.find_first_not_of(' ', colon + 1);
    if (value != std::string::npos) rows += row(line.substr(0, colon), line.substr(value));
  }
  return rows;
}

// A section for each process that has something to say.
std::string by_process(const auto& processes, const auto& text_of) {
  std::string text;
  for (const auto& process : processes) {
    const std::string body = text_of(process);
    if (body.empty()) continue;
    text += fmt::format("{}# pid {}, {}\n{}", text.empty() ? "" : "\n", process.label.pid,
                        printable(process.label.name), body);
  }
  return text;
}

std::string host_text(const SystemFacts& seen) {
  const HostFacts& host = seen.host;
  if (host.kernel.empty()) return {};
  std::string text = row("kernel", host.kernel) + row("distribution", seen.distribution) +
                     row("cpu", host.cpu) + row("cpus", std::to_string(host.cpus)) +
                     row("memory", size_text(host.memory_bytes));
  for (const auto& [name, value] : host.more) text += row(name, value);
  return text;
}

std::string descriptors_text(const ProcessFacts& process) {
  if (!process.descriptors) return "they may not be listed\n";
  const auto limit = number_after(process.limits, "Max open files");
  return row("open", std::to_string(*process.descriptors)) +
         row("limit", limit ? std::to_string(*limit) : "none") +
         descriptor_table(process.descriptor_survey);
}

std::string memory_text(const MemoryMap& map) {
  constexpr std::array<std::string_view, kMappingKinds> kNames{"malloc arenas",
                                                               "malloc large blocks",
                                                               "stacks",
                                                               "other anonymous",
                                                               "profpack's probe",
                                                               "code",
                                                               "files",
                                                               "shared",
                                                               "reserved"};
  const Resident& resident = map.counts.resident;
  std::string text = row("resident", size_text(resident.total())) +
                     row("  anonymous", size_text(resident.anonymous)) +
                     row("  files", size_text(resident.files)) +
                     row("  shared", size_text(resident.shared)) +
                     row("in no process above",
                         map.added.total() < resident.total() ? size_text(map.added.total()) : "") +
                     row("swapped out", size_text(map.counts.swapped_bytes)) +
                     row("allocator", map.other_allocator);
  if (!map.survey) return text + "its mappings could not be read, or not in time\n";
  const auto line = [](const auto&... cells) {
    return fmt::format("{:<24}{:>8}{:>12}{:>12}\n", cells...);
  };
  text += line("mappings", "count", "size", map.survey->is_estimate ? "~resident" : "resident");
  for (std::size_t kind = 0; kind < kMappingKinds; ++kind) {
    const MappingSurvey::Total& total = map.survey->totals.at(kind);
    if (total.mappings == 0) continue;
    text +=
        line(fmt::format("  {}", kNames.at(kind)), total.mappings, size_text(total.mapped_bytes),
             is_measured(static_cast<MappingKind>(kind)) ? size_text(total.resident_bytes) : "-");
  }
  return text;
}

std::string cgroup_text(const CgroupFacts& cgroup) {
  if (cgroup.version == 0) return "the target's cgroup cannot be seen from here\n";
  std::string text = row("version", std::to_string(cgroup.version));
  text += row("memory limit", cgroup.memory ? size_text(cgroup.memory->limit) : "none");
  if (cgroup.memory) text += row("  used, less caches", size_text(cgroup.memory->used));
  if (cgroup.memory_charged) text += row("memory charged", size_text(*cgroup.memory_charged));
  if (cgroup.oom_kills) text += row("OOM kills", std::to_string(*cgroup.oom_kills));
  text += row("task limit", cgroup.tasks ? std::to_string(cgroup.tasks->limit) : "none");
  if (cgroup.tasks) text += row("  used", std::to_string(cgroup.tasks->used));
  if (cgroup.throttling.empty()) text += row("cpu quota", "none");
  for (const Throttling& level : cgroup.throttling) {
    text += row("cpu quota", fmt::format("{:.3g} cores", level.quota_cores)) +
            row("  throttled", fmt::format("in {} of {} periods, for {}", level.throttled_periods,
                                           level.periods, about_duration(level.throttled)));
  }
  for (const auto& [resource, pressure] : cgroup.pressure) {
    for (std::string_view lines = pressure; !lines.empty();) {
      text += row(resource + " pressure", take_word(lines, "\n"));
    }
  }
  return text;
}

std::string origin_text(const SystemFacts& seen, pid_t pid, const std::string& path) {
  const auto origins = seen.origins.find(pid);
  if (origins == seen.origins.end() || !origins->second.contains(path)) return {};
  const CodeOrigin& origin = origins->second.at(path);
  const std::string text =
      joined({origin.package,
              origin.change.empty() ? "" : fmt::format("{} since the start", origin.change),
              origin.successor.empty() ? "" : "now " + origin.successor});
  return text.empty() ? "" : "  (" + printable(text) + ")";
}

// A server's workers all load the same modules, so a repeated list only refers to the first.
std::string modules_text(const SystemFacts& seen) {
  std::map<std::string, pid_t> first_with;
  return by_process(seen.memory, [&](const MemoryMap& map) {
    std::string text;
    for (const MemoryMap::LoadedModule& module : map.modules) {
      text += fmt::format("{:012x}  {:<40}  {}{}\n", module.start,
                          module.build_id.empty() ? "-" : module.build_id, printable(module.path),
                          origin_text(seen, map.label.pid, module.path));
    }
    const auto [first, is_new] = first_with.try_emplace(text, map.label.pid);
    return is_new || text.empty() ? text : fmt::format("the same as pid {}\n", first->second);
  });
}

}  // namespace

std::vector<ArchiveEntry> system_files(const SystemFacts& seen,
                                       std::chrono::system_clock::time_point time) {
  std::vector<ArchiveEntry> files;
  const auto add = [&](std::string_view name, std::string text) {
    if (!text.empty()) files.push_back({fmt::format("system/{}.txt", name), std::move(text), time});
  };
  add("host", host_text(seen));
  add("status",
      by_process(seen.processes, [](const ProcessFacts& one) { return rows_of(one.status); }));
  add("limits", by_process(seen.processes, [](const ProcessFacts& one) { return one.limits; }));
  add("memory", by_process(seen.memory, memory_text));
  add("io", by_process(seen.processes, [](const ProcessFacts& one) { return rows_of(one.io); }));
  add("descriptors", by_process(seen.processes, descriptors_text));
  if (!seen.processes.empty()) add("cgroup", cgroup_text(seen.cgroup));
  add("modules", modules_text(seen));
  add("disks", file_system_table(seen.file_systems));
  return files;
}

}  // namespace profpack
