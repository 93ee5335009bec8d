#include "finding.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "proc_text.h"
#include "stacks.h"
#include "text.h"

namespace profpack {
namespace {

constexpr std::size_t kMostFramesShown = 32;

constexpr std::array<std::string_view, 3> kSeverities{"critical", "warning", "info"};

// Within one severity, causes come before their effects.
constexpr std::array<std::string_view, 18> kKinds{
    "deadlock",        "abandoned_lock",      "stopped",         "stuck_in_kernel",
    "memory_limit",    "descriptor_limit",    "thread_limit",    "spinning_thread",
    "threads_growing", "descriptors_growing", "cpu_throttled",   "held_lock",
    "heap_growth",     "memory_growth",       "lock_contention", "hot_path",
    "heap_sites",      "many_threads"};

bool is_plumbing(std::string_view frame) {
  constexpr std::array kStarts{
      "std::",    "__",        "_IO_",         "pthread_", "futex_",   "lll_",
      "libc.so",  "libstdc++", "operator new", "alloc::",  "core::",   "<alloc::",
      "runtime.", "sync.",     "tcmalloc::",   "[vdso]",   "internal/"};
  constexpr std::array kNames{"malloc", "calloc", "realloc", "strdup", "syscall"};
  return is_made_up(frame) || std::ranges::count(kNames, frame) > 0 ||
         std::ranges::any_of(kStarts, [&](const char* start) { return frame.starts_with(start); });
}

// Without the " (file:line)".
std::string_view function_in(std::string_view line) {
  const std::size_t place = line.rfind(" (");
  const bool has_place = place != std::string_view::npos && line.ends_with(')') &&
                         line.find(':', place) != std::string_view::npos;
  return has_place ? line.substr(0, place) : line;
}

}  // namespace

StackLines lines_of(std::span<const SourceFrame> frames) {
  StackLines lines;
  lines.reserve(frames.size());
  for (const SourceFrame& frame : frames) {
    lines.push_back(frame.file.empty() ? frame.name
                                       : fmt::format("{} ({}:{})", frame.name,
                                                     file_name_of(frame.file), frame.line));
  }
  return lines;
}

manifest::Finding& add_finding(manifest::Manifest& manifest, std::string_view kind,
                               Severity severity, std::string_view text) {
  manifest::Finding& finding = *manifest.add_findings();
  finding.set_kind(std::string{kind});
  finding.set_severity(std::string{kSeverities.at(static_cast<std::size_t>(severity))});
  finding.set_text(printable(text));
  return finding;
}

void add_evidence(manifest::Finding& finding, std::string_view text,
                  std::span<const std::string> stack) {
  manifest::Finding::Evidence& evidence = *finding.add_evidence();
  evidence.set_text(printable(text));
  const std::size_t shown = std::min(stack.size(), kMostFramesShown);
  for (const std::string& frame : stack.first(shown)) evidence.add_stack(frame);
  if (shown < stack.size()) evidence.add_stack(fmt::format("[{} more]", stack.size() - shown));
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
    return std::pair{std::ranges::find(kSeverities, finding->severity()),
                     std::ranges::find(kKinds, finding->kind())};
  };
  auto& findings = *manifest.mutable_findings();
  std::stable_sort(findings.pointer_begin(), findings.pointer_end(),
                   [&](const auto* left, const auto* right) { return rank(left) < rank(right); });
}

bool is_made_up(std::string_view frame) { return frame.starts_with('[') && frame.ends_with(']'); }

std::string site_of(std::span<const std::string> stack) {
  for (const std::string& line : stack) {
    if (!is_plumbing(function_in(line))) return std::string{function_in(line)};
  }
  return stack.empty() ? "an unknown place" : std::string{function_in(stack.front())};
}

std::string count_of(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", value_text(static_cast<double>(count), "count"), noun,
                     count == 1 ? "" : "s");
}

}  // namespace profpack
