#include "agent/analysis/crash_groups.h"

#include <fmt/format.h>

#include <algorithm>

#include "agent/findings/crash_findings.h"

namespace profpack {
namespace {

// The finding is about to stand for several processes, and its evidence for only one.
void make_example(manifest::Finding& finding) {
  if (!finding.has_pid()) return;
  if (!finding.evidence().empty()) {
    std::string& text = *finding.mutable_evidence(0)->mutable_text();
    text = fmt::format("for example pid {}{}{}, {}", finding.pid(),
                       finding.has_host() ? " on " : "", finding.host(), text);
  }
  if (finding.has_sentence()) {
    std::string& after = *finding.mutable_sentence()->mutable_after();
    after.resize(std::min(after.rfind(fmt::format(" (pid {}, ", finding.pid())), after.size()));
  }
  finding.clear_pid();
}

}  // namespace

void CrashGroups::add(manifest::Finding finding) {
  const manifest::Crash crash = finding.crash();
  Group& group = groups_[crash.signature()];
  // A capture that was open at the time reports the same crash as the crash's own bundle.
  if (!group.counted.emplace(finding.host(), finding.pid(), crash.last()).second) return;
  if (finding.has_host()) group.hosts.insert(finding.host());
  if (group.counted.size() == 1) {
    group.finding = std::move(finding);
    return;
  }
  // An earlier merge has not kept its hosts' names, so they may be the same as the others.
  const std::uint32_t hosts = std::max({static_cast<std::uint32_t>(group.hosts.size()),
                                        group.finding.crash().hosts(), crash.hosts()});
  make_example(group.finding);
  if (group.finding.host() != finding.host()) group.finding.clear_host();
  add_crashes(group.finding, crash, hosts);
}

void CrashGroups::write_to(manifest::Manifest& manifest) && {
  std::multimap<std::uint32_t, manifest::Finding*, std::greater<>> ranked;
  for (auto& [signature, group] : groups_) {
    ranked.emplace(group.finding.crash().count(), &group.finding);
  }
  for (const auto& [count, finding] : ranked) *manifest.add_findings() = std::move(*finding);
}

}  // namespace profpack
