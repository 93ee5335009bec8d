#include "profile_findings.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <functional>

#include "finding.h"
#include "stacks.h"

namespace profpack {
namespace {

// Below these, there is nothing worth an engineer's first minute.
constexpr double kLeastCpuNs = 50e6;
constexpr double kLeastDelayNs = 10e6;
constexpr double kLeastShareOfWindow = 0.02;
constexpr double kLeastSiteBytes = 1 << 20;
constexpr double kLeastCrowd = 256;
constexpr std::size_t kSitesShown = 3;

struct Path {
  StackLines frames;
  double value = 0;
};

// One column of one profile, as its stacks with a real frame, the heaviest first.
struct Paths {
  std::vector<Path> paths;
  double total = 0;  // of the others too
  double duration_ns = 0;

  [[nodiscard]] bool is_negligible(double least_ns) const {
    return total < std::max(least_ns, kLeastShareOfWindow * duration_ns);
  }
};

using SampleFilter = std::function<bool(const Stacks&, const Stacks::Sample&)>;

// Time in the kernel counts for the function that called it.
std::span<const std::uint32_t> user_frames(const Stacks& stacks, const Stacks::Sample& sample) {
  const auto first = std::ranges::find_if(sample.frames, [&](std::uint32_t frame) {
    const Stacks::Function& function = stacks.functions[frame];
    return !function.module.starts_with("[kernel") && !is_made_up(function.name);
  });
  return {first, sample.frames.end()};
}

Paths paths_in(const Contents& contents, const std::string& name, std::string_view type,
               const SampleFilter& counts = {}) {
  constexpr std::size_t kMostKept = 1000;
  const auto stored = contents.profiles.find(name);
  if (stored == contents.profiles.end()) return {};
  const std::optional<pprof::Profile>& message = stored->second.message;
  if (!message) return {};
  const Stacks stacks = stacks_of(*message);
  const auto column = stacks.column_named(type);
  if (!column) return {};

  Paths result{.duration_ns = static_cast<double>(message->duration_nanos())};
  std::map<std::vector<std::uint32_t>, double> sums;
  for (const Stacks::Sample& sample : stacks.samples) {
    if (counts && !counts(stacks, sample)) continue;
    const auto value = static_cast<double>(sample.values[*column]);
    if (value < 0) return {};  // a difference of two profiles
    result.total += value;
    const auto frames = user_frames(stacks, sample);
    if (!frames.empty() && value > 0) sums[{frames.begin(), frames.end()}] += value;
  }
  std::multimap<double, const std::vector<std::uint32_t>*, std::greater<>> ranked;
  for (const auto& [frames, value] : sums) ranked.emplace(value, &frames);
  for (const auto& [value, frames] : ranked) {
    if (result.paths.size() == kMostKept) break;
    Path& path = result.paths.emplace_back(Path{.value = value});
    for (const std::uint32_t frame : *frames) path.frames.push_back(stacks.functions[frame].name);
  }
  return result;
}

void find_hot_path(Contents& contents) {
  const Paths cpu = paths_in(contents, "cpu", "cpu");
  if (cpu.paths.empty() || cpu.is_negligible(kLeastCpuNs)) return;
  const Path& hottest = cpu.paths.front();
  const std::string& leaf = hottest.frames.front();
  const std::string caller = site_of(std::span{hottest.frames}.subspan(1));
  manifest::Finding& finding = add_finding(
      contents.manifest, "hot_path", Severity::kInfo,
      fmt::format("hottest path: {} of the CPU time is in {}{}",
                  share_text(hottest.value, cpu.total), leaf,
                  hottest.frames.size() > 1 && !is_made_up(caller) ? ", under " + caller : ""));
  add_evidence(
      finding,
      fmt::format("{} of {}, with its time in the kernel", value_text(hottest.value, "nanoseconds"),
                  value_text(cpu.total, "nanoseconds")),
      hottest.frames);
}

void find_contention(Contents& contents) {
  const Paths holders = paths_in(contents, "mutex", "delay");
  if (holders.is_negligible(kLeastDelayNs)) return;
  const Paths waiters =
      paths_in(contents, "block", "delay", [](const Stacks& stacks, const Stacks::Sample& sample) {
        return stacks.label(sample, "kind") == "lock";
      });
  const std::string all = value_text(holders.total, "nanoseconds");
  const bool knows_holder = !holders.paths.empty() && holders.paths[0].value >= holders.total / 20;
  if (!knows_holder && waiters.paths.empty()) return;
  manifest::Finding& finding = add_finding(
      contents.manifest, "lock_contention", Severity::kInfo,
      knows_holder
          ? fmt::format("most contended lock: held in {}, it caused {} of the {} of lock waits",
                        site_of(holders.paths[0].frames),
                        share_text(holders.paths[0].value, holders.total), all)
          : fmt::format("lock contention: {} of waits, most in {}; no one holder stands out", all,
                        site_of(waiters.paths[0].frames)));
  const auto show_first = [&](const Paths& among, std::string_view role) {
    if (among.paths.empty()) return;
    const Path& first = among.paths.front();
    add_evidence(finding, fmt::format("{} {}", role, value_text(first.value, "nanoseconds")),
                 first.frames);
  };
  if (knows_holder) show_first(holders, "this holder kept others waiting for");
  show_first(waiters, "the longest waits for any lock were here, for");
}

void find_heap_sites(Contents& contents) {
  const Paths heap =
      paths_in(contents, contents.profiles.contains("heap") ? "heap" : "allocs", "inuse_space");
  if (heap.paths.empty() || heap.paths.front().value < kLeastSiteBytes) return;
  const Path& largest = heap.paths.front();
  manifest::Finding& finding =
      add_finding(contents.manifest, "heap_sites", Severity::kInfo,
                  fmt::format("largest allocation site: {} holds {} of the {} of live heap",
                              site_of(largest.frames), value_text(largest.value, "bytes"),
                              value_text(heap.total, "bytes")));
  for (const Path& site : std::span{heap.paths}.first(std::min(heap.paths.size(), kSitesShown))) {
    if (site.value < heap.total / 100 && &site != &largest) break;
    add_evidence(finding,
                 fmt::format("{} ({}) from {}", value_text(site.value, "bytes"),
                             share_text(site.value, heap.total), site_of(site.frames)),
                 site.frames);
  }
}

void find_crowd(Contents& contents) {
  const Paths threads = paths_in(contents, "goroutine", "goroutine");
  if (threads.paths.empty() || threads.paths.front().value < kLeastCrowd) return;
  const Path& crowd = threads.paths.front();
  manifest::Finding& finding =
      add_finding(contents.manifest, "many_threads", Severity::kInfo,
                  fmt::format("many threads: {} of {} are at the same place, in {}",
                              value_text(crowd.value, "count"), value_text(threads.total, "count"),
                              site_of(crowd.frames)));
  add_evidence(finding, "their stack", crowd.frames);
}

}  // namespace

void add_profile_findings(Contents& contents) {
  auto& findings = *contents.manifest.mutable_findings();
  findings.erase(
      std::remove_if(findings.begin(), findings.end(),
                     [](const auto& finding) { return is_profile_finding(finding.kind()); }),
      findings.end());
  for (const auto find : {find_hot_path, find_contention, find_heap_sites, find_crowd}) {
    survive(contents.manifest, "a finding", [&] { find(contents); });
  }
  sort_findings(contents.manifest);
}

bool is_profile_finding(std::string_view kind) {
  constexpr std::array kKinds{"hot_path", "lock_contention", "heap_sites", "many_threads"};
  return std::ranges::count(kKinds, kind) > 0;
}

}  // namespace profpack
