#include "agent/report/top_rows.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "agent/report/wall_states.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

using Frames = SiteFinder::Frames;
using Path = std::vector<std::string_view>;  // leaf first

constexpr std::size_t kPathLength = 3;
constexpr std::string_view kGap = "...";

class Paths {
 public:
  Paths(const Stacks& stacks, Blame blame) : sites_(stacks, blame, stacks.default_column) {
    for (const Stacks::Function& function : stacks.functions) {
      names_.push_back(short_name(function.name));
      is_kernel_.push_back(kind_of(function) == CodeKind::kKernel);
    }
  }

  // Neither an address nor the name of a kernel function says what the program was doing.
  [[nodiscard]] Path of_work(Frames frames) const {
    const Frames user = without_kernel(frames);
    if (user.empty() || (user.size() == frames.size() && sites_.is_named(user.front()))) {
      return {names_[frames.front()]};
    }
    const Frames own = sites_.from_own_code(user);
    const bool is_in_kernel = user.size() < frames.size();
    Path path{is_in_kernel ? std::string_view{"[kernel]"} : names_[user.front()]};
    if (own.size() < user.size() && (is_in_kernel || sites_.is_named(own.data()[-1]))) {
      path.push_back(names_[own.data()[-1]]);
    }
    if (is_in_kernel || own.size() < user.size()) path.push_back(names_[own.front()]);
    add_name(own, path);
    return path;
  }

  [[nodiscard]] Path of_site(Frames frames) const {
    const Frames own = sites_.from_own_code(frames);
    Frames last = sites_.from_site(frames);
    Path path;
    if (own.size() < frames.size()) path.push_back(names_[own.data()[-1]]);
    if (own.size() > last.size()) {
      // Of the helpers on the way, only the last one with a name is shown.
      Frames helper = own;
      for (Frames next = own; next.size() > last.size(); next = sites_.from_named_caller(next)) {
        helper = next;
      }
      if (helper.size() < own.size() && !path.empty()) path.push_back(kGap);
      path.push_back(names_[helper.front()]);
    }
    path.push_back(names_[last.front()]);
    while (path.size() < kPathLength && last.size() > 1) {
      const Frames named = sites_.from_named_caller(last);
      const bool skips = !sites_.is_named(last[1]) && !named.empty();
      if (skips) path.push_back(kGap);
      last = skips ? named : last.subspan(1);
      path.push_back(names_[last.front()]);
    }
    return path;
  }

 private:
  [[nodiscard]] Frames without_kernel(Frames frames) const {
    return {std::ranges::find_if(frames, [&](std::uint32_t frame) { return !is_kernel_[frame]; }),
            frames.end()};
  }

  // The path ends with the first of these frames.
  void add_name(Frames frames, Path& path) const {
    if (sites_.is_named(frames.front())) return;
    const Frames named = sites_.from_named_caller(frames);
    if (named.empty()) return;
    if (named.size() + 1 < frames.size()) path.push_back(kGap);
    path.push_back(names_[named.front()]);
  }

  SiteFinder sites_;
  std::vector<std::string> names_;
  std::vector<bool> is_kernel_;
};

}  // namespace

Blame blame_in(std::string_view profile, const Stacks& stacks) {
  if (has_states(stacks)) return Blame::kWaiting;
  if (profile == "cpu" || stacks.column_named("cpu")) return Blame::kWork;
  if (std::ranges::count(stacks.columns, "bytes", &ValueType::unit) > 0) return Blame::kMemory;
  return profile == "mutex" ? Blame::kHolding : Blame::kWaiting;
}

SampleSites::SampleSites(const Stacks& stacks, Blame blame)
    : stacks_(stacks), blamed_(stacks, blame, stacks.default_column), working_(stacks) {
  for (const Stacks::Function& function : stacks.functions) kinds_.push_back(kind_of(function));
}

std::uint32_t SampleSites::of(const Stacks::Sample& sample) const {
  const Frames user{
      std::ranges::find_if(sample.frames,
                           [&](std::uint32_t frame) { return kinds_[frame] < CodeKind::kKernel; }),
      sample.frames.end()};
  if (user.empty()) return sample.frames.front();
  const std::string_view state = stacks_.label(sample, "state");
  const bool is_working = state == wall::kRunning || state == wall::kRunnable;
  return (is_working ? working_ : blamed_).from_site(user).front();
}

std::vector<TopRow> top_rows(const Stacks& stacks, Blame blame, std::size_t most) {
  const Paths paths{stacks, blame};
  std::map<Path, double> sums;
  for (const Stacks::Sample& sample : stacks.samples) {
    const std::int64_t value = sample.values[stacks.default_column];
    if (value == 0) continue;
    sums[blame == Blame::kWork ? paths.of_work(sample.frames) : paths.of_site(sample.frames)] +=
        static_cast<double>(value);
  }
  std::vector<std::pair<Path, double>> top(std::min(sums.size(), most));
  std::partial_sort_copy(
      sums.begin(), sums.end(), top.begin(), top.end(),
      [](const auto& a, const auto& b) { return std::abs(a.second) > std::abs(b.second); });
  std::vector<TopRow> rows;
  rows.reserve(top.size());
  for (const auto& [path, value] : top) rows.push_back({join(path, " < "), value});
  return rows;
}

}  // namespace profpack
