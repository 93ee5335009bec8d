#include "agent/findings/finding.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "collectors/base/text.h"

namespace profpack {
namespace {

constexpr std::size_t kMostFramesShown = 32;
constexpr std::size_t kMostFramesBeforeSite = 24;

// Within one severity, causes come before their effects.
constexpr std::array<std::string_view, 31> kKinds{"odd_host",
                                                  "deadlock",
                                                  "abandoned_lock",
                                                  "stopped",
                                                  "disk_full",
                                                  "no_progress",
                                                  "stuck_in_kernel",
                                                  "memory_limit",
                                                  "descriptor_limit",
                                                  "thread_limit",
                                                  "spinning_thread",
                                                  "threads_growing",
                                                  "descriptors_growing",
                                                  "listen_backlog",
                                                  "cpu_throttled",
                                                  "held_lock",
                                                  "busy_loop",
                                                  "recent_spike",
                                                  "resident_growth",
                                                  "heap_growth",
                                                  "memory_growth",
                                                  "fragmentation",
                                                  "lock_contention",
                                                  "hot_program",
                                                  "hot_path",
                                                  "waiting",
                                                  "heap_sites",
                                                  "unclosed_sockets",
                                                  "full_queues",
                                                  "changed_code",
                                                  "many_threads"};

// Findings that say where the time goes are ranked together, by their shares. A large share comes
// before the growth of memory, and a small one after it.
auto place_in_ranking(const manifest::Finding& finding) {
  constexpr double kLargeShare = 0.25;
  std::string_view kind = finding.kind();
  if (finding.has_share() && !is_alarm(finding)) {
    kind = finding.share() >= kLargeShare ? "resident_growth" : "lock_contention";
  }
  // A forged share may be NaN, which has no order.
  const double share = finding.share() > 0 ? finding.share() : 0;
  return std::pair{std::ranges::find(kKinds, kind), -share};
}

}  // namespace

Stacks::Function function_of(const SourceFrame& frame) {
  return {frame.name, frame.file, frame.module, frame.system_name};
}

StackLines lines_of(std::span<const SourceFrame> frames) {
  StackLines lines;
  lines.reserve(frames.size());
  for (const SourceFrame& frame : frames) {
    lines.push_back(frame.file.empty() ? frame.name
                                       : fmt::format("{} ({}:{})", frame.name,
                                                     file_name_of(frame.file), frame.line));
  }
  const auto site = std::ranges::find_if(
      frames, [](const SourceFrame& frame) { return !is_plumbing(function_of(frame)); });
  lines.set_site(site == frames.end() ? 0 : site - frames.begin());
  return lines;
}

manifest::Finding& add_finding(manifest::Manifest& manifest, std::string_view kind,
                               Severity severity, std::string_view text) {
  manifest::Finding& finding = *manifest.add_findings();
  finding.set_kind(std::string{kind});
  finding.set_severity(std::string{name_of(severity)});
  finding.set_text(printable(text));
  return finding;
}

manifest::Finding::Evidence& add_evidence(manifest::Finding& finding, std::string_view text,
                                          const StackLines& stack) {
  manifest::Finding::Evidence& evidence = *finding.add_evidence();
  evidence.set_text(printable(text));
  if (stack.empty()) return evidence;
  const auto add = [&](std::span<const std::string> lines, std::size_t most) {
    const std::size_t shown = std::min(lines.size(), most);
    for (const std::string& line : lines.first(shown)) evidence.add_stack(line);
    if (shown < lines.size()) evidence.add_stack(fmt::format("[{} more]", lines.size() - shown));
  };
  // However deep the plumbing is, the site and what it called are shown.
  const std::size_t first = stack.first_shown();
  add(std::span{stack}.first(first), kMostFramesBeforeSite);
  evidence.set_site(evidence.stack_size() + static_cast<std::uint32_t>(stack.site() - first));
  add(std::span{stack}.subspan(first), kMostFramesShown - evidence.stack_size());
  return evidence;
}

bool is_contradicted(const manifest::Manifest& manifest, std::string_view profile) {
  return std::ranges::any_of(manifest.profiles(), [&](const manifest::Profile& entry) {
    return entry.name() == profile && entry.contradicted();
  });
}

void survive(manifest::Manifest& manifest, std::string_view what,
             const std::function<void()>& work) {
  try {
    work();
  } catch (const std::exception& error) {
    manifest.add_notes(printable(fmt::format("{} may be missing: {}", what, error.what())));
  }
}

void sort_findings(manifest::Manifest& manifest) {
  const auto rank = [](const manifest::Finding* finding) {
    // In a merge, findings about the whole fleet come before those of single hosts.
    const bool is_of_all = !finding->has_host() || finding->kind() == kKinds.front();
    return std::tuple{severity_of(*finding), !finding->has_crash(), !is_of_all,
                      place_in_ranking(*finding)};
  };
  auto& findings = *manifest.mutable_findings();
  std::stable_sort(findings.pointer_begin(), findings.pointer_end(),
                   [&](const auto* left, const auto* right) { return rank(left) < rank(right); });
}

}  // namespace profpack
