#include "agent/findings/live_findings.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "agent/encoding/profile_encoder.h"
#include "agent/formats/profile_totals.h"
#include "agent/report/titles.h"

namespace profpack {
namespace {

constexpr int kMostOfOneKind = 8;

// A hundred workers with the same fault must not bury what else was found.
void drop_repeats(manifest::Manifest& manifest) {
  std::map<std::string, int> counts;
  erase_where(manifest.mutable_findings(),
              [&](const auto& finding) { return ++counts[finding.kind()] > kMostOfOneKind; });
  for (const auto& [kind, count] : counts) {
    if (count <= kMostOfOneKind) continue;
    manifest.add_notes(fmt::format("only {} of the {} findings of kind {} are listed",
                                   kMostOfOneKind, count, kind));
  }
}

}  // namespace

manifest::Finding& RuleContext::report(std::string_view kind, Severity severity,
                                       const ProcessLabel& process, std::string_view text) const {
  const auto known = std::ranges::find(manifest.processes(), process.pid, &manifest::Process::pid);
  const bool has_args = known != manifest.processes().end() && !known->args().empty();
  const std::string where =
      manifest.processes_size() > 1
          ? fmt::format(" (pid {}, {})", process.pid, has_args ? title_of(*known) : process.name)
          : "";
  manifest::Finding& finding =
      add_finding(manifest, kind, severity, fmt::format("{}{}", text, where));
  finding.set_pid(process.pid);
  return finding;
}

StackLines RuleContext::lines(const Stack& stack) const {
  return lines_of(readable_frames(stack, symbolizer));
}

std::string name_of(const ThreadLabel& thread) {
  return fmt::format("{} \"{}\"", thread.tid, thread.name);
}

void show_threads(const RuleContext& context, const ProcessLabel& process,
                  manifest::Finding& finding) {
  std::map<Stack, std::size_t> counts;
  for (const DumpedThread& thread : context.seen.dump()) {
    if (thread.label.process.pid == process.pid) ++counts[thread.stack];
  }
  const auto most =
      std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; });
  if (most == counts.end()) {
    add_evidence(finding, "there is no thread dump to say where they are");
    return;
  }
  add_evidence(finding, "the commonest stack, of " + counted(most->second, "thread"),
               context.lines(most->first));
}

void add_live_findings(const RuleContext& context) {
  survive(context.manifest, "the crash", [&] { find_crashes(context); });
  for (const auto find :
       {find_stalled_locks, find_immobile_threads, find_spinning_threads, find_growth,
        find_heap_growth, find_resident_growth, find_fragmentation, find_near_limits, find_waits,
        find_socket_trouble, find_full_file_systems, find_changed_code}) {
    survive(context.manifest, "a finding", [&] { find(context); });
  }
  sort_findings(context.manifest);
  drop_repeats(context.manifest);
}

}  // namespace profpack
