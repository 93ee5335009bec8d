#include "agent/analysis/crash_groups.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <tuple>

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

bool CrashGroups::Report::may_share_with(const Report& window) const {
  if (crash.last() < window.crash.first() || window.crash.last() < crash.first()) return false;
  if (crash.count() == 1 && window.crash.count() == 1) return pid == window.pid;
  // The bundle that ends a cooldown may count several lives of its target.
  return root == window.root || (!is_of_window && crash.count() > 1);
}

void CrashGroups::add(manifest::Finding finding, const manifest::Manifest& bundle) {
  const Report report{.crash = finding.crash(),
                      .pid = finding.pid(),
                      .root = bundle.processes().empty() ? 0 : bundle.processes(0).pid(),
                      .is_of_window = bundle.sources().empty() && bundle.cause().kind() != "death"};
  Group& group = groups_[report.crash.signature()];
  group.hosts[finding.host()].push_back(report);
  if (!group.example.has_crash()) group.example = std::move(finding);
}

// A window adds only what it has beyond all the reports before it that may have the same crashes.
std::uint32_t CrashGroups::count_of(std::vector<Report>& reports) {
  const auto key = [](const Report& one) {
    return std::tuple<bool, std::string_view, std::string_view, int>{
        one.is_of_window, one.crash.last(), one.crash.first(), one.pid};
  };
  std::ranges::sort(reports, {}, key);
  reports.erase(std::ranges::unique(reports, {}, key).begin(), reports.end());

  std::vector<std::uint32_t> added;
  for (const Report& report : reports) {
    std::uint32_t count = report.crash.count();
    for (std::size_t at = 0; report.is_of_window && count > 0 && at < added.size(); ++at) {
      if (reports[at].may_share_with(report)) count -= std::min(count, added[at]);
    }
    added.push_back(count);
  }
  return std::reduce(added.begin(), added.end());
}

manifest::Finding CrashGroups::sum_up(Group group) {
  manifest::Crash sum = group.example.crash();
  sum.set_count(0);
  // An earlier merge has not kept its hosts' names, so they may be the same as the others.
  auto hosts = static_cast<std::uint32_t>(group.hosts.size() - group.hosts.count(""));
  for (auto& [host, reports] : group.hosts) {
    sum.set_count(sum.count() + count_of(reports));
    for (const Report& report : reports) {
      sum.set_first(std::min(sum.first(), report.crash.first()));
      sum.set_last(std::max(sum.last(), report.crash.last()));
      hosts = std::max(hosts, report.crash.hosts());
    }
  }
  if (sum.count() == group.example.crash().count()) return std::move(group.example);
  sum.set_hosts(hosts);
  make_example(group.example);
  if (group.hosts.size() > 1) group.example.clear_host();
  set_crash(group.example, sum);
  return std::move(group.example);
}

void CrashGroups::write_to(manifest::Manifest& manifest) && {
  std::vector<manifest::Finding> findings;
  findings.reserve(groups_.size());
  for (auto& [signature, group] : groups_) findings.push_back(sum_up(std::move(group)));
  std::ranges::stable_sort(findings, std::greater{},
                           [](const manifest::Finding& one) { return one.crash().count(); });
  for (manifest::Finding& finding : findings) *manifest.add_findings() = std::move(finding);
}

}  // namespace profpack
