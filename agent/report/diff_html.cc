#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "agent/report/changes.h"
#include "agent/report/html.h"
#include "agent/report/sections.h"

namespace profpack {
namespace {

constexpr std::size_t kMostColumns = 16;

struct Side {
  const Stacks& stacks;
  double scale;
  std::vector<std::size_t> columns;  // those that the other side has too
};

double scale_of(const DiffSide& side, const std::string& profile) {
  const auto found = side.scales.find(profile);
  return found != side.scales.end() && std::isfinite(found->second) ? found->second : 1;
}

// Appends one side's samples, with zeros in the other side's columns.
void add_samples(Stacks& both, const Side& side, std::size_t first_column) {
  std::unordered_map<std::string, std::uint32_t> by_name;
  for (const Stacks::Function& function : both.functions)
    by_name.emplace(function.name, by_name.size());
  std::vector<std::uint32_t> ids;
  for (const Stacks::Function& function : side.stacks.functions) {
    const auto [known, is_new] = by_name.try_emplace(function.name, by_name.size());
    if (is_new) both.functions.push_back(function);
    ids.push_back(known->second);
  }
  const auto first_label = static_cast<std::uint32_t>(both.labels.size());
  both.labels.insert(both.labels.end(), side.stacks.labels.begin(), side.stacks.labels.end());

  for (const Stacks::Sample& sample : side.stacks.samples) {
    Stacks::Sample& copy = both.samples.emplace_back();
    for (const std::uint32_t frame : sample.frames) copy.frames.push_back(ids[frame]);
    copy.values.resize(both.columns.size());
    for (std::size_t column = 0; column < side.columns.size(); ++column) {
      copy.values[first_column + column] = sample.values[side.columns[column]];
    }
    for (const std::uint32_t label : sample.labels) {
      // Pids and tids change with a restart, so only names are compared.
      const std::string& key = side.stacks.labels[label].key;
      if (key != "pid" && key != "tid") copy.labels.push_back(first_label + label);
    }
  }
}

// Empty if they have no column in common.
std::optional<PageProfile> compare(const std::string& name, Side before, Side after) {
  Stacks both;
  for (std::size_t column = 0; column < after.stacks.columns.size(); ++column) {
    const ValueType& type = after.stacks.columns[column];
    const auto old = before.stacks.column_named(type.type);
    if (!old || before.stacks.columns[*old].unit != type.unit) continue;
    if (column <= after.stacks.default_column) both.default_column = both.columns.size();
    before.columns.push_back(*old);
    after.columns.push_back(column);
    both.columns.push_back(type);
    if (both.columns.size() == kMostColumns) break;
  }
  const std::size_t count = both.columns.size();
  if (count == 0) return std::nullopt;
  for (const std::size_t column : after.columns)
    both.columns.push_back(after.stacks.columns[column]);
  add_samples(both, before, 0);
  add_samples(both, after, count);

  const double change = after.scale * static_cast<double>(both.total(count + both.default_column)) -
                        before.scale * static_cast<double>(both.total(both.default_column));
  const auto scaling = [](std::string_view which, double scale) {
    return scale == 1
               ? ""
               : fmt::format("{} values are multiplied by {:.3g}, for equal time", which, scale);
  };
  std::string total =
      (change > 0 ? "+" : "") + value_text(change, both.columns[both.default_column].unit);
  return PageProfile{name, std::move(total),
                     joined({scaling("old", before.scale), scaling("new", after.scale)}),
                     std::move(both), std::array{before.scale, after.scale}};
}

const ShownProfile* find_in(const ProfileSurvey& survey, const std::string& name) {
  const auto found = std::ranges::find_if(
      survey.shown, [&](const ShownProfile& shown) { return shown.entry.name() == name; });
  return found == survey.shown.end() ? nullptr : &*found;
}

void add_gaps(std::vector<Gap>& gaps, std::string_view which, const ProfileSurvey& survey,
              const ProfileSurvey& other) {
  for (Gap gap : survey.gaps) {
    gap.reason = fmt::format("in the {} bundle: {}", which, gap.reason);
    gaps.push_back(std::move(gap));
  }
  for (const ShownProfile& shown : survey.shown) {
    if (find_in(other, shown.entry.name()) != nullptr) continue;
    gaps.push_back(
        {shown.entry.name(), "not compared", fmt::format("only the {} bundle has it", which)});
  }
}

Markup side_card(std::string_view title, const DiffSide& side) {
  const manifest::Manifest& manifest = side.contents.manifest;
  return facts_card(title,
                    std::array{Fact{"File", side.name},
                               Fact{"Of", joined({title_of(manifest), setting_of(manifest)})}});
}

}  // namespace

std::string diff_html(const DiffSide& before, const DiffSide& after) {
  const ProfileSurvey old_survey = survey_profiles(before.contents);
  const ProfileSurvey new_survey = survey_profiles(after.contents);
  std::vector<PageProfile> profiles;
  std::vector<Gap> gaps;
  for (const ShownProfile& shown : new_survey.shown) {
    const std::string& name = shown.entry.name();
    const ShownProfile* old = find_in(old_survey, name);
    if (old == nullptr) continue;
    if (auto profile = compare(name, {old->stacks, scale_of(before, name)},
                               {shown.stacks, scale_of(after, name)})) {
      profiles.push_back(std::move(*profile));
    } else {
      gaps.push_back({name, "not compared", "the two have no sample type in common"});
    }
  }
  add_gaps(gaps, "old", old_survey, new_survey);
  add_gaps(gaps, "new", new_survey, old_survey);
  const std::vector<Change> changes = largest_changes(profiles);
  const Markup lead = changes_section(changes, profiles);
  if (!changes.empty()) {
    // The page opens on its first profile.
    const auto first = profiles.begin() + static_cast<std::ptrdiff_t>(changes.front().profile);
    std::rotate(profiles.begin(), first, first + 1);
  }
  return page_html({
      .title = "What changed in " + title_of(after.contents.manifest),
      .subtitle = "Functions are matched by name. Red grew, and blue shrank.",
      .above = Markup{R"({}<div class="cards">{}{}</div>)", lead, side_card("Old", before),
                      side_card("New", after)},
      .profiles = profiles,
      .below = gaps_section(gaps, {}),
  });
}

}  // namespace profpack
