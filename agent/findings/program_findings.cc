// In a tree such as make's, no function stands out, but one program does.
#include <fmt/format.h>

#include <map>
#include <ranges>
#include <set>

#include "agent/findings/finding.h"
#include "agent/findings/shares.h"

namespace profpack {
namespace {

constexpr double kLeastCpuNs = 50e6;
constexpr double kLeastShareOfWindow = 0.02;
constexpr double kLeastShareOfOthers = 0.05;
constexpr std::size_t kOthersShown = 3;

struct Program {
  std::string_view name;
  double cpu_ns = 0;
  std::set<std::string_view> pids;
};

// The busiest first.
std::vector<Program> programs_in(const Stacks& stacks, std::size_t column) {
  std::map<std::string_view, Program> by_name;
  for (const Stacks::Sample& sample : stacks.samples) {
    const std::string_view name = stacks.label(sample, "process");
    if (sample.values[column] < 0) return {};  // a difference of two profiles
    if (name.empty()) continue;
    Program& program = by_name.try_emplace(name, Program{name}).first->second;
    program.cpu_ns += static_cast<double>(sample.values[column]);
    program.pids.insert(stacks.label(sample, "pid"));
  }
  const auto all = std::views::values(by_name);
  std::vector<Program> programs{all.begin(), all.end()};
  std::ranges::stable_sort(programs, std::greater{}, &Program::cpu_ns);
  return programs;
}

}  // namespace

void find_hot_program(Contents& contents) {
  const auto stored = contents.profiles.find("cpu");
  if (stored == contents.profiles.end() || !stored->second.message) return;
  const PackedProfile& message = stored->second.message;
  const Stacks stacks = stacks_of(message);
  const auto column = stacks.column_named("cpu");
  const std::vector<Program> programs =
      column ? programs_in(stacks, *column) : std::vector<Program>{};
  if (!column || programs.empty()) return;
  const auto total = static_cast<double>(stacks.total(*column));
  const auto window = static_cast<double>(message.tables().duration_nanos());
  if (total < std::max(kLeastCpuNs, kLeastShareOfWindow * window)) return;

  const Program& first = programs.front();
  const bool has_rival = programs.size() > 1 && programs[1].cpu_ns >= kLeastShareOfOthers * total;
  const bool is_descendant =
      contents.manifest.processes_size() > 1 && first.name != subject_of(contents.manifest);
  if (!has_rival && !is_descendant) return;
  std::vector<std::string> others;
  for (const Program& other : programs | std::views::drop(1) | std::views::take(kOthersShown)) {
    others.push_back(fmt::format("{} {}", other.name, share_text(other.cpu_ns, total)));
  }
  manifest::Finding& finding =
      add_finding(contents.manifest, "hot_program", Severity::kInfo,
                  joined({fmt::format("busiest program: {} has {} of the CPU time", first.name,
                                      share_text(first.cpu_ns, total)),
                          joined(others)},
                         "; then "));
  add_evidence(finding, fmt::format("{} of {}, in {}", value_text(first.cpu_ns, "nanoseconds"),
                                    value_text(total, "nanoseconds"),
                                    counted(first.pids.size(), "process")));
  set_share(finding, contents, first.cpu_ns);
}

}  // namespace profpack
