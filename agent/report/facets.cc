#include "agent/report/facets.h"

#include <algorithm>
#include <array>
#include <map>

namespace profpack {
namespace {

constexpr std::size_t kMostFacets = 8;
constexpr std::size_t kMostKeysTried = 32;
constexpr std::size_t kMostGroups = 20'000;
constexpr std::size_t kLongestValue = 200;

struct Keys {
  std::string_view name;
  std::string_view id;
};

std::vector<Keys> keys_of(const Stacks& stacks) {
  // Ids go with their names. The others are nearly unique to a sample.
  constexpr std::array<std::string_view, 5> kPassedOver{"pid", "tid", "bytes", "waits_for",
                                                        "owner"};
  std::vector<Keys> keys{{"process", "pid"}, {"thread", "tid"}};
  for (const Stacks::Label& label : stacks.labels) {
    if (keys.size() == kMostKeysTried) break;
    if (std::ranges::count(kPassedOver, label.key) +
            std::ranges::count(keys, label.key, &Keys::name) ==
        0) {
      keys.push_back({label.key});
    }
  }
  return keys;
}

// Splits each group by one more label.
void refine(Facets& facets, const Stacks& stacks, const Keys& keys) {
  Facets::Facet facet{std::string{keys.name}};
  std::map<std::pair<std::string_view, std::string_view>, std::uint32_t> values;
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::uint32_t> splits;
  std::vector<std::vector<std::uint32_t>> groups;
  std::vector<std::uint32_t> group_of_sample = facets.group_of_sample;
  for (std::size_t index = 0; index < stacks.samples.size(); ++index) {
    const Stacks::Sample& sample = stacks.samples[index];
    const std::string_view name = stacks.label(sample, keys.name);
    const std::string_view id = keys.id.empty() ? "" : stacks.label(sample, keys.id);
    const auto [value, is_new_value] = values.try_emplace({name, id}, values.size());
    if (is_new_value)
      facet.values.emplace_back(name.substr(0, kLongestValue), id.substr(0, kLongestValue));

    std::uint32_t& group = group_of_sample[index];
    const auto [split, is_new_group] = splits.try_emplace({group, value->second}, splits.size());
    if (is_new_group) groups.emplace_back(facets.groups[group]).push_back(value->second);
    group = split->second;
    if (groups.size() > kMostGroups) break;
  }
  if (values.size() < 2) return;
  if (groups.size() > kMostGroups || facets.facets.size() == kMostFacets) {
    facets.left_out.push_back(facet.key);
    return;
  }
  facets.facets.push_back(std::move(facet));
  facets.groups = std::move(groups);
  facets.group_of_sample = std::move(group_of_sample);
}

}  // namespace

Facets facets_of(const Stacks& stacks) {
  Facets facets;
  facets.groups.emplace_back();
  facets.group_of_sample.resize(stacks.samples.size());
  for (const Keys& keys : keys_of(stacks)) refine(facets, stacks, keys);
  return facets;
}

}  // namespace profpack
