#include "agent/report/changes.h"

#include <algorithm>
#include <cmath>

#include "agent/report/graph_links.h"
#include "agent/report/top_rows.h"

namespace profpack {
namespace {

constexpr std::size_t kMostChanges = 5;
constexpr std::size_t kMostOfOneProfile = 2;
constexpr double kLeastShare = 0.03;

const std::string& unit_of(const PageProfile& profile) {
  return profile.stacks.columns[profile.stacks.default_column].unit;
}

// In a profile that is all but empty, any change is a large share.
double least_change(std::string_view unit) {
  if (unit == "nanoseconds") return 50e6;
  return unit == "bytes" ? 1 << 20 : 2;
}

void keep_largest(std::vector<Change>& changes, std::size_t most) {
  std::ranges::stable_sort(changes, std::greater{}, &Change::share);
  changes.resize(std::min(changes.size(), most));
}

std::vector<Change> changes_in(const PageProfile& profile, std::size_t index) {
  const Stacks& stacks = profile.stacks;
  const auto [old_scale, new_scale] = profile.scales.value_or(std::array{1.0, 1.0});
  const std::size_t old_column = stacks.default_column;
  const std::size_t new_column = old_column + stacks.columns.size() / 2;
  const SampleSites sites{stacks, profile.blame};
  std::vector<Change> changes(stacks.functions.size(), {.profile = index});
  for (const Stacks::Sample& sample : stacks.samples) {
    Change& change = changes[sites.of(sample)];
    change.before += old_scale * static_cast<double>(sample.values[old_column]);
    change.after += new_scale * static_cast<double>(sample.values[new_column]);
  }
  const double whole = std::max({old_scale * static_cast<double>(stacks.total(old_column)),
                                 new_scale * static_cast<double>(stacks.total(new_column)), 1.0});
  const double least = std::max(kLeastShare * whole, least_change(unit_of(profile)));
  std::vector<Change> large;
  for (std::size_t function = 0; function < changes.size(); ++function) {
    Change& change = changes[function];
    const double size = std::abs(change.after - change.before);
    if (!(size >= least)) continue;
    change.function = short_name(stacks.functions[function].name);
    change.share = size / whole;
    large.push_back(std::move(change));
  }
  keep_largest(large, kMostOfOneProfile);
  return large;
}

}  // namespace

std::vector<Change> largest_changes(std::span<const PageProfile> comparisons) {
  std::vector<Change> changes;
  for (std::size_t index = 0; index < comparisons.size(); ++index) {
    std::ranges::move(changes_in(comparisons[index], index), std::back_inserter(changes));
  }
  keep_largest(changes, kMostChanges);
  return changes;
}

Markup changes_section(std::span<const Change> changes, std::span<const PageProfile> comparisons) {
  Markup list;
  for (const Change& change : changes) {
    const PageProfile& profile = comparisons[change.profile];
    const auto text = [&](double value) { return value_text(value, unit_of(profile)); };
    const bool grew = change.after > change.before;
    list.add(
        R"(<div class="finding {0}"><div class="line"><span class="badge">{0}</span>)"
        R"(<span class="text"><b>{1}</b> {2}{3} in {4}, from {5} to {6}</span>{7}</div></div>)",
        grew ? "grew" : "shrank", change.function, grew ? "+" : "",
        text(change.after - change.before), profile.name, text(change.before), text(change.after),
        graph_link(profile, std::array{change.function}));
  }
  if (list.empty()) list.add(R"(<p class="line">No one function changed much.</p>)");
  return Markup{
      R"(<section id="changes"><h2>What changed most</h2><div class="card list">{}</div></section>)",
      list};
}

}  // namespace profpack
