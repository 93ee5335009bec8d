#include "agent/report/alarms.h"

#include <fmt/format.h>

#include <algorithm>

namespace profpack {

std::vector<Alarm> alarms_in(const manifest::Manifest& manifest, Severity least) {
  std::vector<Alarm> alarms;
  // A crash says more than the death that it caused, and an end that was asked for is no alarm.
  const std::optional<Death> death = death_of(manifest);
  if (death && death->severity <= least && manifest.cause().kind() == "death" &&
      std::ranges::none_of(manifest.findings(), &manifest::Finding::has_crash)) {
    alarms.push_back(
        {"death", death->severity, fmt::format("{}: {}", name_of(death->severity), death->text)});
  }
  for (const manifest::Finding* finding : ranked_findings(manifest)) {
    const Severity severity = severity_of(*finding);
    if (severity > least) break;
    alarms.push_back(
        {finding->kind(), severity, fmt::format("{}: {}", name_of(severity), finding->text())});
  }
  return alarms;
}

}  // namespace profpack
