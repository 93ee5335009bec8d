// Code that is no longer what is on the disk, as after an upgrade without a restart.
#include <fmt/format.h>

#include <map>

#include "agent/findings/live_findings.h"
#include "collectors/base/text.h"

namespace profpack {

// One finding for the whole tree, whose processes mostly run the same files.
void find_changed_code(const RuleContext& context) {
  constexpr int kMostShown = 8;
  std::map<std::string, CodeOrigin> changed;
  std::optional<ProcessLabel> first;
  for (const MemoryMap& map : context.seen.memory) {
    const auto origins = context.seen.origins.find(map.label.pid);
    if (origins == context.seen.origins.end()) continue;
    for (const MemoryMap::LoadedModule& module : map.modules) {
      const auto origin = origins->second.find(module.path);
      if (origin == origins->second.end() || origin->second.change.empty()) continue;
      changed.insert(*origin);
      if (!first) first = map.label;
    }
  }
  if (!first) return;
  const auto& [first_path, first_origin] = *changed.begin();
  manifest::Finding& finding = context.report(
      "changed_code", Severity::kInfo, *first,
      fmt::format("changed on disk: {} was {} since the start{}", file_name_of(first_path),
                  first_origin.change,
                  changed.size() > 1 ? ", and " + counted(changed.size() - 1, "more file") : ""));
  for (const auto& [path, origin] : changed) {
    if (finding.evidence_size() == kMostShown) break;
    add_evidence(finding,
                 joined({fmt::format("{} was {}", path, origin.change),
                         origin.package.empty() ? "" : "it runs " + origin.package,
                         origin.successor.empty() ? "" : origin.successor + " is installed now"},
                        "; "));
  }
}

}  // namespace profpack
