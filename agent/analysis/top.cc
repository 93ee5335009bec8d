#include "agent/analysis/top.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "collectors/base/obstacle.h"
#include "collectors/base/text.h"

namespace profpack {

std::string find_profile(const Contents& contents, const std::string& asked) {
  const ProfileKind* kind = find_profile_kind(asked);
  std::string name{kind != nullptr && !contents.profiles.contains(asked) ? kind->name : asked};
  if (const auto found = contents.profiles.find(name); found != contents.profiles.end()) {
    if (found->second.message) return name;
    throw BadInput{fmt::format(
        "--profile: {} is no pprof profile; unpack the bundle, and open it in a trace viewer",
        name)};
  }
  std::vector<std::string_view> present;
  for (const manifest::Profile& entry : contents.manifest.profiles()) {
    if (entry.name() == name) {
      throw std::runtime_error{fmt::format("there is no {} profile: {}{}{}", name,
                                           entry.has_reason() ? entry.reason() : "it is missing",
                                           entry.remedy().empty() ? "" : "; ", entry.remedy())};
    }
    if (contents.profiles.contains(entry.name())) present.push_back(entry.name());
  }
  throw BadInput{
      fmt::format("--profile: there is no '{}'; choose from: {}", asked, join(present, ", "))};
}

std::size_t column_of(const Stacks& stacks, const Listing& listing) {
  if (!listing.sample_type) return stacks.default_column;
  if (const auto column = stacks.column_named(*listing.sample_type)) return *column;
  std::vector<std::string_view> types(stacks.columns.size());
  std::ranges::transform(stacks.columns, types.begin(), &ValueType::type);
  throw BadInput{fmt::format("--sample-type: there is no '{}'; choose from: {}",
                             *listing.sample_type, join(types, ", "))};
}

views::Top top_of(const std::string& name, const Stacks& stacks, const Listing& listing) {
  const std::size_t column = column_of(stacks, listing);
  std::vector<FunctionCost> costs = top_functions(stacks, column, listing.ranking);
  views::Top top;
  top.set_profile(name);
  top.set_sample_type(stacks.columns[column].type);
  top.set_unit(stacks.columns[column].unit);
  top.set_total(static_cast<double>(stacks.total(column)));
  top.set_function_count(static_cast<std::uint32_t>(costs.size()));
  costs.resize(std::min(costs.size(), listing.most_functions));
  for (const FunctionCost& cost : costs) {
    views::Top::Function& function = *top.add_functions();
    function.set_name(stacks.functions[cost.function].name);
    function.set_flat(static_cast<double>(cost.flat));
    function.set_cumulative(static_cast<double>(cost.cumulative));
  }
  return top;
}

std::string top_text(const views::Top& top) {
  std::string text = fmt::format("{} ({}): {} in total\n", top.profile(), top.sample_type(),
                                 value_text(top.total(), top.unit()));
  if (top.functions().empty()) return text;
  constexpr std::string_view kRow = "{:>11} {:>6} {:>11} {:>6}  {}\n";
  text += fmt::format(kRow, "flat", "%", "cumulative", "%", "function");
  for (const views::Top::Function& function : top.functions()) {
    text += fmt::format(kRow, value_text(function.flat(), top.unit()),
                        share_text(function.flat(), top.total()),
                        value_text(function.cumulative(), top.unit()),
                        share_text(function.cumulative(), top.total()), function.name());
  }
  if (const auto rest = top.function_count() - top.functions_size(); rest > 0) {
    text += fmt::format("and {} more; --top 0 lists them all\n", rest);
  }
  return text;
}

void fold(const Stacks& stacks, std::size_t column,
          const std::function<void(std::string_view)>& write) {
  // The format has no way to quote its separator, which Rust's array types hold.
  std::vector<std::string> names(stacks.functions.size());
  std::ranges::transform(stacks.functions, names.begin(), &Stacks::Function::name);
  for (std::string& name : names) std::ranges::replace(name, ';', ':');

  const auto root_first = [&](const Stacks::Sample* left, const Stacks::Sample* right) {
    return std::lexicographical_compare(left->frames.rbegin(), left->frames.rend(),
                                        right->frames.rbegin(), right->frames.rend(),
                                        [&](std::uint32_t one, std::uint32_t other) {
                                          return one != other && names[one] < names[other];
                                        });
  };
  std::map<const Stacks::Sample*, __int128, decltype(root_first)> sums{root_first};
  for (const Stacks::Sample& sample : stacks.samples) sums[&sample] += sample.values[column];

  for (const auto& [sample, sum] : sums) {
    if (sum == 0) continue;
    for (std::size_t depth = sample->frames.size(); depth-- > 0;) {
      write(names[sample->frames[depth]]);
      write(depth > 0 ? ";" : " ");
    }
    write(fmt::format("{}\n", sum));
  }
}

}  // namespace profpack
