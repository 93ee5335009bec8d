#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <functional>
#include <map>

#include "agent/findings/finding.h"
#include "agent/findings/shares.h"
#include "agent/formats/profile_totals.h"
#include "agent/report/call_site.h"
#include "agent/report/stacks.h"

namespace profpack {
namespace {

// Smaller amounts than these are not worth a finding.
constexpr double kLeastCpuNs = 50e6;
constexpr double kLeastDelayNs = 10e6;
constexpr double kLeastShareOfWindow = 0.02;
constexpr double kLeastSiteBytes = 1 << 20;
constexpr double kLeastCrowd = 256;
constexpr std::size_t kSitesShown = 3;

// All the stacks whose call site is one function.
struct Site {
  std::string name;
  std::string setting;  // what its name leaves open, as in ", mostly in write, under flush"
  double value = 0;
  StackLines heaviest_stack;
  double heaviest_value = 0;
};

// One column of one profile.
struct Sites {
  std::vector<Site> heaviest;  // the largest first
  double total = 0;            // of all samples, with or without a stack
  double duration_ns = 0;

  [[nodiscard]] bool is_negligible(double least_ns) const {
    return total < std::max(least_ns, kLeastShareOfWindow * duration_ns);
  }
};

using Frames = SiteFinder::Frames;
using StackSums = std::map<Frames, double, decltype([](Frames left, Frames right) {
                             return std::ranges::lexicographical_compare(left, right);
                           })>;
using SampleFilter = std::function<bool(const Stacks&, const Stacks::Sample&)>;

// Time in the kernel counts for the function that called it.
Frames user_frames(Frames frames, const std::vector<CodeKind>& kinds) {
  const auto is_users = [&](std::uint32_t frame) { return kinds[frame] < CodeKind::kKernel; };
  return {std::ranges::find_if(frames, is_users), frames.end()};
}

std::pair<std::string, double> largest_of(const std::map<std::string, double>& values) {
  if (values.empty()) return {};
  return *std::ranges::max_element(values, {}, [](const auto& entry) { return entry.second; });
}

Site site_from(const Stacks& stacks, const SiteFinder& finder, const StackSums& sums) {
  const auto name = [&](std::uint32_t frame) { return short_name(stacks.functions[frame].name); };
  const auto& [frames, value] = *std::ranges::max_element(sums, {}, &StackSums::value_type::second);
  const auto heaviest = finder.from_site(frames);
  Site site{.name = name(heaviest.front()), .heaviest_value = value};
  for (const auto frame : frames) site.heaviest_stack.push_back(stacks.functions[frame].name);
  site.heaviest_stack.set_site(frames.size() - heaviest.size());

  std::map<std::string, double> calls;
  std::map<std::string, double> callers;
  for (const auto& [stack, sum] : sums) {
    site.value += sum;
    const auto from_site = finder.from_site(stack);
    if (from_site.size() < stack.size()) {
      const Stacks::Function& called = stacks.functions[from_site.data()[-1]];
      // Code that was inlined from a header is the site's own work.
      if (called.module != stacks.functions[from_site.front()].module) calls[called.name] += sum;
    }
    const auto above = finder.from_named_caller(from_site);
    callers[above.empty() ? "" : name(above.front())] += sum;
  }
  const auto [call, in_call] = largest_of(calls);
  const std::string caller = largest_of(callers).first;
  const bool only_calls = in_call > site.value / 2;
  if (only_calls) site.setting = ", mostly in " + short_name(call);
  const bool needs_caller = only_calls || !finder.is_named(heaviest.front());
  if (!caller.empty() && caller != site.name && (callers.size() == 1 || needs_caller)) {
    site.setting += (callers.size() == 1 ? ", under " : ", most often under ") + caller;
  }
  return site;
}

Sites sites_in(const Contents& contents, const std::string& name, Blame blame,
               std::initializer_list<std::string_view> types, const SampleFilter& counts = {}) {
  const auto stored = contents.profiles.find(name);
  if (stored == contents.profiles.end() || is_contradicted(contents.manifest, name)) return {};
  const PackedProfile& message = stored->second.message;
  if (!message) return {};
  const Stacks stacks = stacks_of(message);
  const auto column = std::ranges::find_first_of(stacks.columns, types, {}, &ValueType::type);
  if (column == stacks.columns.end()) return {};

  Sites result{.duration_ns = static_cast<double>(message.tables().duration_nanos())};
  const auto index = static_cast<std::size_t>(column - stacks.columns.begin());
  const SiteFinder finder{stacks, blame, index};
  std::vector<CodeKind> kinds(stacks.functions.size());
  std::ranges::transform(stacks.functions, kinds.begin(), kind_of);
  std::map<std::uint32_t, std::pair<double, StackSums>> by_site;
  for (const Stacks::Sample& sample : stacks.samples) {
    if (counts && !counts(stacks, sample)) continue;
    const auto value = static_cast<double>(sample.values[index]);
    if (value < 0) return {};  // a difference of two profiles
    result.total += value;
    const Frames frames = value > 0 ? user_frames(sample.frames, kinds) : Frames{};
    if (frames.empty()) continue;
    auto& [sum, sums] = by_site[finder.from_site(frames).front()];
    sum += value;
    sums[frames] += value;
  }
  std::multimap<double, const StackSums*, std::greater<>> ranked;
  for (const auto& [function, site] : by_site) ranked.emplace(site.first, &site.second);
  for (const auto& [sum, sums] : ranked) {
    if (result.heaviest.size() == kSitesShown) break;
    result.heaviest.push_back(site_from(stacks, finder, *sums));
  }
  return result;
}

void show_site(manifest::Finding& finding, std::string text, const Site& site,
               std::string_view unit) {
  if (site.heaviest_value < site.value) {
    text += "; its heaviest stack has " + value_text(site.heaviest_value, unit);
  }
  set_function(add_evidence(finding, text, site.heaviest_stack), site.name);
}

void find_hot_path(Contents& contents) {
  const Sites cpu = sites_in(contents, "cpu", Blame::kWork, {"cpu"});
  if (cpu.heaviest.empty() || cpu.is_negligible(kLeastCpuNs)) return;
  const Site& hottest = cpu.heaviest.front();
  manifest::Finding& finding =
      add_finding(contents.manifest, "hot_path", Severity::kInfo,
                  fmt::format("hottest path: {} of the CPU time is spent by {}{}",
                              share_text(hottest.value, cpu.total), kFunction, hottest.setting));
  set_share(finding, contents, hottest.value);
  show_site(
      set_function(finding, hottest.name),
      fmt::format("{} of {}, with the runtime and kernel code that it calls",
                  value_text(hottest.value, "nanoseconds"), value_text(cpu.total, "nanoseconds")),
      hottest, "nanoseconds");
}

// The holder's frame may be missing, and then its caller must not be blamed outright.
std::string_view doubt_about(const Contents& contents, const Site& holder) {
  const Sites doubtful = sites_in(contents, "mutex", Blame::kHolding, {"delay"},
                                  [](const Stacks& stacks, const Stacks::Sample& sample) {
                                    return stacks.label(sample, "call") == "indirect";
                                  });
  const bool is_among_them = std::ranges::any_of(doubtful.heaviest, [&](const Site& site) {
    return site.name == holder.name && site.value > holder.value / 2;
  });
  return is_among_them ? " or in a function that it calls through a pointer" : "";
}

void find_contention(Contents& contents) {
  const Sites holders = sites_in(contents, "mutex", Blame::kHolding, {"delay"});
  if (holders.is_negligible(kLeastDelayNs)) return;
  const Sites waiters = sites_in(contents, "block", Blame::kHolding, {"delay"},
                                 [](const Stacks& stacks, const Stacks::Sample& sample) {
                                   return stacks.label(sample, "kind") == "lock";
                                 });
  const std::string all = value_text(holders.total, "nanoseconds");
  const bool knows_holder =
      !holders.heaviest.empty() && holders.heaviest[0].value >= holders.total / 20;
  if (!knows_holder && waiters.heaviest.empty()) return;
  manifest::Finding& finding = add_finding(
      contents.manifest, "lock_contention", Severity::kInfo,
      knows_holder
          ? fmt::format("most contended lock: held in {}{}, it caused {} of the {} of lock waits",
                        kFunction, doubt_about(contents, holders.heaviest[0]),
                        share_text(holders.heaviest[0].value, holders.total), all)
          : fmt::format("lock contention: {} of waits, most in {}; no one holder stands out", all,
                        kFunction));
  set_share(finding, contents, time_on_locks(contents));
  set_function(finding, (knows_holder ? holders : waiters).heaviest[0].name);
  const auto show_first = [&](const Sites& among, const std::string& role) {
    if (among.heaviest.empty()) return;
    const Site& first = among.heaviest.front();
    show_site(finding, role + value_text(first.value, "nanoseconds"), first, "nanoseconds");
  };
  if (knows_holder) show_first(holders, "this holder kept others waiting for ");
  show_first(waiters, "the longest waits for any lock were here, for ");
}

void find_heap_sites(Contents& contents) {
  // "space" is gperftools' name for it.
  const Sites heap = sites_in(contents, contents.profiles.contains("heap") ? "heap" : "allocs",
                              Blame::kMemory, {"inuse_space", "space"});
  if (heap.heaviest.empty() || heap.heaviest.front().value < kLeastSiteBytes) return;
  const Site& largest = heap.heaviest.front();
  manifest::Finding& finding = add_finding(
      contents.manifest, "heap_sites", Severity::kInfo,
      fmt::format("largest allocation site: {} holds {} of the {} of live heap", kFunction,
                  value_text(largest.value, "bytes"), value_text(heap.total, "bytes")));
  set_function(finding, largest.name);
  for (const Site& site : heap.heaviest) {
    if (site.value < heap.total / 100 && &site != &largest) break;
    show_site(finding,
              fmt::format("{} ({}) from {}", value_text(site.value, "bytes"),
                          share_text(site.value, heap.total), kFunction),
              site, "bytes");
  }
}

void find_crowd(Contents& contents) {
  const Sites threads = sites_in(contents, "goroutine", Blame::kWaiting, {"goroutine"});
  if (threads.heaviest.empty() || threads.heaviest.front().value < kLeastCrowd) return;
  const Site& crowd = threads.heaviest.front();
  manifest::Finding& finding =
      add_finding(contents.manifest, "many_threads", Severity::kInfo,
                  fmt::format("many threads: {} of {} are in {}", value_text(crowd.value, "count"),
                              value_text(threads.total, "count"), kFunction));
  add_evidence(set_function(finding, crowd.name),
               "the commonest stack, of " + counted(crowd.heaviest_value, "thread"),
               crowd.heaviest_stack);
}

}  // namespace

void add_profile_findings(Contents& contents) {
  erase_where(contents.manifest.mutable_findings(), [](const auto& finding) {
    return is_profile_finding(finding.kind()) && !finding.has_host();
  });
  for (const auto find :
       {find_hot_program, find_hot_path, find_contention, find_heap_sites, find_crowd}) {
    survive(contents.manifest, "a finding", [&] { find(contents); });
  }
  sort_findings(contents.manifest);
}

bool is_profile_finding(std::string_view kind) {
  constexpr std::array kKinds{"hot_program", "hot_path", "lock_contention", "heap_sites",
                              "many_threads"};
  return std::ranges::count(kKinds, kind) > 0;
}

}  // namespace profpack
