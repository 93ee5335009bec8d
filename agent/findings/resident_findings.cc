// The functions that touched the memory by which a process grew.
#include <fmt/format.h>

#include <algorithm>

#include "agent/findings/live_findings.h"
#include "agent/findings/profile_sites.h"
#include "collectors/base/units.h"

namespace profpack {
namespace {

constexpr double kLeastGrowth = 256 << 10;
constexpr double kLeastGrowthAfterStartUp = 1 << 20;
constexpr double kLargeGrowth = 16 << 20;
constexpr std::size_t kSitesShown = 3;

struct Site {
  std::string name;
  double bytes = 0;
  double late_bytes = 0;
  const RawSample* heaviest = nullptr;
};

// The part of the time in which a process grew, and the kernel's figure for it.
struct Growth {
  double bytes;
  double Site::* part;
};

// A process that grew early and then stopped has reached its working size. In one that was past
// its start-up, a large step is news all the same.
std::optional<Growth> growth_in(const ResidentCheck& check, bool is_window) {
  const bool is_steady = check.late_growth > check.growth / 8;
  const bool goes_on = is_steady ? check.growth >= kLeastGrowth
                                 : !is_window && check.late_growth >= kLeastGrowthAfterStartUp;
  if (check.has_ended && check.growth < kLargeGrowth) return std::nullopt;
  if (goes_on) return Growth{check.late_growth, &Site::late_bytes};
  const bool is_step = is_window && !check.includes_start_up && check.growth >= kLargeGrowth;
  return is_step ? std::optional{Growth{check.growth, &Site::bytes}} : std::nullopt;
}

// Copies and pages that others map too take no more of the host's memory than was there.
bool is_growth(const RawSample& sample) {
  const Stack& stack = sample.stack;
  return !stack.frames.empty() && std::ranges::none_of(stack.frames, &Frame::is_in_probe) &&
         stack.root != StackRoot::kCopiedAfterFork &&
         std::ranges::count(sample.labels, Label{"memory", kSharedWithOthers}) == 0;
}

std::vector<Site> sites_of(pid_t pid, const RawProfile& profile, const ProfileSites& finder) {
  std::map<std::string, Site> sites;
  for (const RawSample& sample : profile.samples) {
    if (sample.pid() != pid || !is_growth(sample)) continue;
    const std::string name = finder.site(sample.stack).name;
    Site& site = sites.try_emplace(name, Site{name, 0, 0, &sample}).first->second;
    site.late_bytes = site.bytes += static_cast<double>(sample.values[0]);
    if (sample.values[0] > site.heaviest->values[0]) site.heaviest = &sample;
  }
  for (const RawSample& sample : profile.baseline->samples) {
    if (sample.pid() != pid || !is_growth(sample)) continue;
    sites[finder.site(sample.stack).name].late_bytes -= static_cast<double>(sample.values[0]);
  }
  std::vector<Site> listed;
  listed.reserve(sites.size());
  for (auto& [name, site] : sites) listed.push_back(std::move(site));
  return listed;
}

// Null unless the heap profile has most of this growth, and so knows who allocated it.
manifest::Finding* heap_finding_for(const RuleContext& context, const ResidentCheck& check) {
  const RawProfile* heap = profile_named(context.outcomes, "heap");
  for (manifest::Finding& finding : *context.manifest.mutable_findings()) {
    if (finding.kind() != "heap_growth" || finding.pid() != check.process.pid) continue;
    const double pace = check.growth / std::chrono::duration<double>{check.length}.count();
    if (heap_growth_per_second(*heap, check.process.pid) >= pace / 2) return &finding;
  }
  return nullptr;
}

void report(const RuleContext& context, const ResidentCheck& check, bool is_young,
            std::span<const Site> sites, const ProfileSites& finder) {
  const auto touched = [&](const Site& site) {
    return fmt::format("{} touched {} that {} resident", kFunction, about_size(site.bytes),
                       check.has_ended ? "at the end was still" : "is still");
  };
  manifest::Finding* finding = heap_finding_for(context, check);
  if (finding != nullptr) {
    sites = sites.first(1);
  } else {
    finding = &context.report(
        "resident_growth", Severity::kInfo, check.process,
        fmt::format("resident memory growing: {}; the process grew by {} in {}{}",
                    touched(sites[0]), about_size(check.growth), about_duration(check.length),
                    is_young ? ", and may still be starting up" : ""));
    set_function(*finding, sites[0].name);
  }
  for (const Site& site : sites) {
    const std::string text = fmt::format("{}, {} of it in the later half of that time",
                                         touched(site), about_size(site.late_bytes));
    set_function(add_evidence(*finding, text, finder.lines(site.heaviest->stack)), site.name);
  }
}

}  // namespace

void find_resident_growth(const RuleContext& context) {
  const RawProfile* profile = profile_named(context.outcomes, "resident");
  if (profile == nullptr) return;
  std::multimap<double, std::pair<const ResidentCheck*, Growth>, std::greater<>> grown;
  for (const auto& [pid, check] : profile->resident_checks) {
    if (const auto growth = growth_in(check, profile->covers == "window")) {
      grown.emplace(growth->bytes, std::pair{&check, *growth});
    }
  }
  if (grown.empty()) return;
  const ProfileSites finder{*profile, 0, Blame::kMemory, context.symbolizer};
  for (const auto& [bytes, found] : grown) {
    const auto [check, growth] = found;
    std::vector<Site> sites = sites_of(check->process.pid, *profile, finder);
    std::ranges::stable_sort(sites, std::greater{}, growth.part);
    double explained = 0;
    for (const Site& site : sites) explained += site.*growth.part;
    // Far more than the growth is turnover, in which the largest site need not be one that grows.
    if (explained < bytes / 4 || explained > 3 * bytes) continue;
    const double least = sites.front().*growth.part / 20;
    std::erase_if(sites, [&, part = growth.part](const Site& site) { return site.*part < least; });
    const bool is_young = check->includes_start_up && profile->covers == "window";
    report(context, *check, is_young, std::span{sites}.first(std::min(sites.size(), kSitesShown)),
           finder);
  }
}

}  // namespace profpack
