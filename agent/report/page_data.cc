#include "agent/report/page_data.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <unordered_map>

#include "agent/report/top_rows.h"
#include "collectors/base/text.h"
#include "collectors/model/wall.h"

namespace profpack {
namespace {

constexpr std::size_t kMostColumns = 64;

// The labels by which a reader can filter a profile.
struct Facets {
  struct Facet {
    std::string key;
    // A name, and for a process or a thread its id. Both are empty for samples without the label.
    std::vector<std::pair<std::string, std::string>> values;
  };
  std::vector<Facet> facets;
  // Each combination that occurs: for each facet, an index into its values.
  std::vector<std::vector<std::uint32_t>> groups;
  std::vector<std::uint32_t> group_of_sample;
  std::vector<std::string> left_out;  // keys that have too many values to choose among
};

constexpr std::size_t kMostFacets = 8;
constexpr std::size_t kMostKeysTried = 32;
constexpr std::size_t kMostGroups = 20'000;
constexpr std::size_t kLongestValue = 200;

struct Keys {
  std::string_view name;
  std::string_view id;
};

std::vector<Keys> keys_of(const Stacks& stacks) {
  // pid and tid are shown with their names. The others differ for nearly every sample.
  constexpr std::array<std::string_view, 6> kPassedOver{"pid",       "tid",   "bytes",
                                                        "waits_for", "owner", wall::kAgoLabel};
  std::vector<Keys> keys{{"host"}, {"process", "pid"}, {"thread", "tid"}};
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
  if (values.empty() || (values.size() == 1 && values.contains({}))) return;
  const auto menus = std::ranges::count_if(
      facets.facets, [](const Facets::Facet& other) { return other.values.size() > 1; });
  if (groups.size() > kMostGroups || (values.size() > 1 && menus == kMostFacets)) {
    facets.left_out.push_back(facet.key);
    return;
  }
  facets.facets.push_back(std::move(facet));
  facets.groups = std::move(groups);
  facets.group_of_sample = std::move(group_of_sample);
}

// A label that is the same for all samples is kept, since another profile's filter may name it.
Facets facets_of(const Stacks& stacks) {
  Facets facets;
  facets.groups.emplace_back();
  facets.group_of_sample.resize(stacks.samples.size());
  for (const Keys& keys : keys_of(stacks)) refine(facets, stacks, keys);
  return facets;
}

// With no '<', so that nothing in it can end the script element or open a comment.
std::string json_string(std::string_view bytes) {
  std::string json = "\"";
  for (const char letter : printable(bytes)) {
    if (letter == '"' || letter == '\\') json += '\\';
    if (letter == '<') {
      json += "\\u003c";
    } else {
      json += letter;
    }
  }
  return json + '"';
}

class JsonArray {
 public:
  void add(std::string_view json) {
    if (!items_.empty()) items_ += ',';
    items_ += json;
  }
  void add(std::int64_t number) {
    const fmt::format_int digits{number};
    add({digits.data(), digits.size()});
  }
  [[nodiscard]] std::string json() const { return "[" + items_ + "]"; }

 private:
  std::string items_;
};

// All the samples of one group that have one stack.
struct Row {
  std::vector<std::uint32_t> frames;  // root first
  std::uint32_t group = 0;
  std::vector<std::int64_t> values;
  std::vector<std::uint32_t> samples;  // their indexes
  std::uint32_t site = 0;              // the function that it is charged to
  double weight = 0;                   // its largest share of any column
};

void add_values(std::vector<std::int64_t>& sums, const std::vector<std::int64_t>& values) {
  sums.resize(values.size());
  std::ranges::transform(sums, values, sums.begin(), saturated_sum);
}

// Sorted by stack, so that neighbours share their first frames.
std::vector<Row> rows_of(const Stacks& stacks, const Facets& facets, Blame blame) {
  const auto bytes_of = [](const std::vector<std::uint32_t>& frames) {
    const auto bytes = std::as_bytes(std::span{frames});
    return std::string_view{reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  };
  std::vector<Row> rows;
  std::vector<std::unordered_map<std::string_view, std::size_t>> known(facets.groups.size());
  for (std::uint32_t index = 0; index < stacks.samples.size(); ++index) {
    const Stacks::Sample& sample = stacks.samples[index];
    const std::uint32_t group = facets.group_of_sample[index];
    const auto [row, is_new] = known[group].try_emplace(bytes_of(sample.frames), rows.size());
    if (is_new) rows.push_back({{sample.frames.rbegin(), sample.frames.rend()}, group});
    add_values(rows[row->second].values, sample.values);
    rows[row->second].samples.push_back(index);
  }
  const SampleSites sites{stacks, blame};
  for (Row& row : rows) row.site = sites.of(stacks.samples[row.samples.front()]);
  // Any order will do, and that of bytes is the quickest.
  std::ranges::sort(rows, {},
                    [&](const Row& row) { return std::pair{bytes_of(row.frames), row.group}; });
  return rows;
}

// For each row, how many are heavier.
std::vector<std::size_t> ranks_of(std::vector<Row>& rows, std::size_t columns) {
  for (std::size_t column = 0; column < columns; ++column) {
    const auto size = [&](const Row& row) {
      return std::abs(static_cast<double>(row.values[column]));
    };
    double total = 1;
    for (const Row& row : rows) total += size(row);
    for (Row& row : rows) row.weight = std::max(row.weight, size(row) / total);
  }
  std::vector<std::size_t> order(rows.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{},
                           [&](std::size_t row) { return rows[row].weight; });
  std::vector<std::size_t> ranks(rows.size());
  for (std::size_t rank = 0; rank < order.size(); ++rank) ranks[order[rank]] = rank;
  return ranks;
}

// The members "functions", "stacks", "sites" and "values". Only the functions that are used get a
// number.
class StackWriter {
 public:
  explicit StackWriter(const Stacks& stacks)
      : stacks_(stacks),
        numbers_(stacks.functions.size() + 1, -1),
        values_(std::min(stacks.columns.size(), kMostColumns)),
        row_of_sample_(stacks.samples.size()) {}

  void add(const Row& row) {
    const std::span frames{row.frames};
    const auto fresh = std::ranges::mismatch(frames, previous_).in1;
    stream_.add(row.group);
    stream_.add(fresh - frames.begin());
    stream_.add(frames.end() - fresh);
    for (const std::uint32_t function : std::span{fresh, frames.end()})
      stream_.add(number_of(function));
    sites_.add(number_of(row.site));
    for (std::size_t column = 0; column < values_.size(); ++column)
      values_[column].add(row.values[column]);
    previous_.assign(frames.begin(), frames.end());
    for (const std::uint32_t sample : row.samples) row_of_sample_[sample] = rows_;
    ++rows_;
  }

  [[nodiscard]] const std::vector<std::uint32_t>& row_of_sample() const { return row_of_sample_; }

  [[nodiscard]] std::string members() const {
    JsonArray columns;
    for (const JsonArray& column : values_) columns.add(column.json());
    return fmt::format(R"("functions":{},"stacks":{},"sites":{},"values":{})", functions_.json(),
                       stream_.json(), sites_.json(), columns.json());
  }

 private:
  std::int64_t number_of(std::uint32_t id) {
    if (numbers_[id] >= 0) return numbers_[id];
    const Stacks::Function function =
        id < stacks_.functions.size() ? stacks_.functions[id] : Stacks::Function{"[pruned]"};
    const std::string label = short_name(function.name);
    functions_.add(fmt::format("[{},{},{},{}{}]", json_string(function.name),
                               json_string(function.module),
                               json_string(function.has_other_files ? "" : function.file),
                               static_cast<int>(kind_of(function)),
                               label == function.name ? "" : "," + json_string(label)));
    return numbers_[id] = count_++;
  }

  const Stacks& stacks_;
  std::vector<std::int64_t> numbers_;  // by function, and last for "[pruned]"
  std::int64_t count_ = 0;
  std::vector<std::uint32_t> previous_;
  JsonArray functions_;
  JsonArray stream_;
  JsonArray sites_;
  std::vector<JsonArray> values_;
  std::uint32_t rows_ = 0;
  std::vector<std::uint32_t> row_of_sample_;
};

// Moves a row into its group's "[pruned]", which is the function after the last.
void prune(const Row& row, const Stacks& stacks, std::map<std::uint32_t, Row>& pruned) {
  Row& sum = pruned[row.group];
  sum.site = static_cast<std::uint32_t>(stacks.functions.size());
  sum.frames = {sum.site};
  sum.group = row.group;
  add_values(sum.values, row.values);
  sum.samples.insert(sum.samples.end(), row.samples.begin(), row.samples.end());
}

std::string stack_members(const PageProfile& profile, const Facets& facets, std::size_t all_bytes) {
  const Stacks& stacks = profile.stacks;
  const std::size_t most_bytes = profile.timeline ? all_bytes / 2 : all_bytes;
  std::vector<Row> rows = rows_of(stacks, facets, profile.blame);
  std::vector<std::size_t> ranks;
  for (std::size_t kept = rows.size();;) {
    StackWriter writer{stacks};
    std::map<std::uint32_t, Row> pruned;
    for (std::size_t index = 0; index < rows.size(); ++index) {
      const Row& row = rows[index];
      if (ranks.empty() || ranks[index] < kept) {
        writer.add(row);
      } else {
        prune(row, stacks, pruned);
      }
    }
    for (const auto& [group, row] : pruned) writer.add(row);
    const std::string members = writer.members();
    if (members.size() <= most_bytes || kept == 0) {
      const std::size_t left = all_bytes - std::min(members.size(), all_bytes);
      return fmt::format(
          R"({},"pruned":{},"timeline":{})", members, rows.size() - kept,
          profile.timeline ? timeline_json(*profile.timeline, stacks, writer.row_of_sample(), left)
                           : "null");
    }
    if (ranks.empty()) ranks = ranks_of(rows, stacks.columns.size());
    constexpr double kMargin = 0.9;  // with fewer stacks, fewer frames are shared
    kept = static_cast<std::size_t>(kMargin * static_cast<double>(kept * most_bytes) /
                                    static_cast<double>(members.size()));
  }
}

std::string facet_members(const Facets& facets) {
  JsonArray list;
  for (const Facets::Facet& facet : facets.facets) {
    JsonArray values;
    for (const auto& [name, id] : facet.values)
      values.add(fmt::format("[{},{}]", json_string(name), json_string(id)));
    list.add(fmt::format(R"({{"key":{},"values":{}}})", json_string(facet.key), values.json()));
  }
  JsonArray groups;
  for (const auto& group : facets.groups) groups.add(fmt::format("[{}]", fmt::join(group, ",")));
  JsonArray left_out;
  for (const std::string& key : facets.left_out) left_out.add(json_string(key));
  return fmt::format(R"("facets":{},"groups":{},"unfiltered":{})", list.json(), groups.json(),
                     left_out.json());
}

std::string profile_json(const PageProfile& profile, std::size_t most_bytes) {
  const Stacks& stacks = profile.stacks;
  const std::size_t shown =
      std::min(stacks.columns.size(), kMostColumns) / (profile.scales ? 2 : 1);
  JsonArray columns;
  for (const ValueType& column : std::span{stacks.columns}.first(shown)) {
    columns.add(fmt::format(R"({{"type":{},"unit":{}}})", json_string(column.type),
                            json_string(column.unit)));
  }
  const Facets facets = facets_of(stacks);
  const std::string head =
      fmt::format(R"("name":{},"total":{},"about":{},"columns":{},"column":{},"scales":{},{})",
                  json_string(profile.name), json_string(profile.total), json_string(profile.about),
                  columns.json(), std::min(stacks.default_column, shown - 1),
                  profile.scales ? fmt::format("[{}]", fmt::join(*profile.scales, ",")) : "null",
                  facet_members(facets));
  return fmt::format(
      "{{{},{}}}", head,
      stack_members(profile, facets, most_bytes - std::min(head.size(), most_bytes)));
}

}  // namespace

std::string page_data(std::span<const PageProfile> profiles, std::size_t most_bytes) {
  // The smallest profiles go first, and leave the rest of their share of the bytes to the others.
  std::vector<std::size_t> order(profiles.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {},
                    [&](std::size_t index) { return profiles[index].stacks.samples.size(); });
  std::vector<std::string> objects(profiles.size());
  std::size_t waiting = profiles.size();
  for (const std::size_t index : order) {
    objects[index] = profile_json(profiles[index], most_bytes / waiting--);
    most_bytes -= std::min(objects[index].size(), most_bytes);
  }
  return fmt::format("[{}]", join(objects, ",\n"));
}

}  // namespace profpack
