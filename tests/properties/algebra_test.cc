// The laws of merge and diff.
#include <set>

#include "agent/analysis/diff.h"
#include "agent/analysis/merger.h"
#include "random_profile.h"
#include "repeats.h"
#include "testing.h"

namespace profpack::test::properties {
namespace {

// By function: the change in its own cost, and in that with its callees.
using Changes = std::map<std::string, std::pair<double, double>>;

struct Algebra {
  [[nodiscard]] pprof::Profile merged(const std::vector<pprof::Profile>& parts) const {
    Merger merger;
    for (const pprof::Profile& part : parts) merger.add(input_with(name, part));
    CHECK(merger.is_complete());
    return profile_in(std::move(merger).finish(), name);
  }

  [[nodiscard]] views::Diff::Profile diff(const pprof::Profile& from, const pprof::Profile& to,
                                          Ranking ranking) const {
    Input before = input_with(name, from);
    Input after = input_with(name, to);
    const views::Diff all = compare(before, after, std::nullopt, {.ranking = ranking});
    REQUIRE(all.profiles_size() == 1);
    return all.profiles(0);
  }

  [[nodiscard]] Changes changes(const pprof::Profile& from, const pprof::Profile& to) const {
    Changes found;
    for (const Ranking ranking : {Ranking::kFlat, Ranking::kCumulative}) {
      const views::Diff::Profile listed = diff(from, to, ranking);
      for (const auto* functions : {&listed.grew(), &listed.shrank()}) {
        for (const auto& function : *functions) {
          found[function.name()] = {function.flat().change(), function.cumulative().change()};
        }
      }
    }
    return found;
  }

  std::string name = each_of({"cpu", "mutex", "heap"});
};

Changes changes_between(const Table& from, const Table& to) {
  Changes changes;
  for (const auto& [table, sign] : {std::pair{&from, -1.0}, {&to, 1.0}}) {
    for (const auto& [key, values] : *table) {
      const double value = sign * static_cast<double>(values.back());
      changes[key.stack.front()].first += value;
      for (const std::string& name : std::set(key.stack.begin(), key.stack.end())) {
        changes[name].second += value;
      }
    }
  }
  std::erase_if(changes, [](const auto& entry) { return entry.second == std::pair{0.0, 0.0}; });
  return changes;
}

}  // namespace

TEST_SUITE_BEGIN("properties");

TEST_CASE_FIXTURE(Algebra, "a merge is the sum of its parts, in any order and any grouping") {
  for (int seed = 0; seed < repeats(8, 1000); ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const auto [a, a_table] = random_profile(name, random);
    const auto [b, b_table] = random_profile(name, random);
    const auto [c, c_table] = random_profile(name, random);
    const Table sum = a_table + b_table + c_table;
    const pprof::Profile at_once = merged({a, b, c});
    CHECK((table_of(merged({a})) == a_table));
    CHECK((table_of(at_once) == sum));
    for (const pprof::Profile& other :
         {merged({c, a, b}), merged({merged({a, b}), c}), merged({a, merged({b, c})})}) {
      CHECK((table_of(other) == sum));
      CHECK(other.sample_size() == at_once.sample_size());
    }
    CHECK(merged({a, a}).sample_size() == a.sample_size());
  }
}

TEST_CASE_FIXTURE(Algebra, "a diff is a subtraction, and undoes a merge") {
  for (int seed = 0; seed < repeats(8, 1000); ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const auto [a, a_table] = random_profile(name, random);
    const auto [b, b_table] = random_profile(name, random);
    CHECK(changes(a, a).empty());
    CHECK((changes(a, b) == changes_between(a_table, b_table)));
    CHECK((changes(a, merged({a, b})) == changes_between({}, b_table)));
    CHECK(diff(a, b, Ranking::kFlat).total().change() ==
          -diff(b, a, Ranking::kFlat).total().change());
  }
}

TEST_SUITE_END();

}  // namespace profpack::test::properties
