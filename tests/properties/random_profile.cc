#include "random_profile.h"

#include <algorithm>

#include "agent/bundle/foreign_frames.h"
#include "agent/report/stacks.h"
#include "collectors/base/text.h"

namespace profpack::test::properties {
namespace {

constexpr std::array kNames{
    "main",           "work",           "ns::Map<int, std::vector<char> >::at",
    "operator\"\"_x", "naïve 日本",     "a;b",
    "tab\there",      "bad\xff\x1b[0m", "{lambda(int)#1}::operator()",
    "</script>",      "back\\slash",    "_ZN3foo3barEv"};
constexpr std::array kLabelValues{"worker", "two words", "say \"hi\"", "a\\b", "é\n"};

ProfileShape shape_of(const std::string& name) {
  if (name == "goroutine") return {{{"goroutine", "count"}}, {"goroutine", "count"}};
  if (name == "mutex") {
    return {{{"contentions", "count"}, {"delay", "nanoseconds"}}, {"contentions", "count"}};
  }
  if (name == "cpu") {
    return {.sample_types = {{"samples", "count"}, {"cpu", "nanoseconds"}},
            .period_type = {"cpu", "nanoseconds"},
            .period = 10'000'000};
  }
  return {{{"alloc_objects", "count"},
           {"alloc_space", "bytes"},
           {"inuse_objects", "count"},
           {"inuse_space", "bytes"}},
          {"space", "bytes"}};
}

void add_row(Table& table, const Key& key, const std::vector<std::int64_t>& values) {
  std::vector<std::int64_t>& sums = table[key];
  sums.resize(values.size());
  std::ranges::transform(sums, values, sums.begin(), std::plus{});
  if (std::ranges::count(sums, 0) == std::ssize(sums)) table.erase(key);
}

// The same place in the program always has the same names: every third has a call inlined.
std::vector<ProfileBuilder::Line> lines_at(std::size_t place) {
  std::vector<ProfileBuilder::Line> lines;
  for (std::size_t depth = 0; depth < (place % 3 == 0 ? 2 : 1); ++depth) {
    const char* name = kNames.at((place + 5 * depth) % kNames.size());
    lines.push_back({name, name, "/src/my file.cc", static_cast<std::int64_t>(place + 1)});
  }
  return lines;
}

}  // namespace

Table operator+(Table left, const Table& right) {
  for (const auto& [key, values] : right) add_row(left, key, values);
  return left;
}

Table table_of(const pprof::Profile& profile) {
  const Stacks stacks = stacks_of(profile);
  Table table;
  for (const Stacks::Sample& sample : stacks.samples) {
    Key key;
    for (const std::uint32_t frame : sample.frames)
      key.stack.push_back(stacks.functions[frame].name);
    for (const std::uint32_t label : sample.labels) {
      key.labels[stacks.labels[label].key] = stacks.labels[label].value;
    }
    add_row(table, key, sample.values);
  }
  return table;
}

RandomProfile random_profile(const std::string& name, std::mt19937& random) {
  const ProfileShape shape = shape_of(name);
  ProfileBuilder builder{shape};
  const std::uint64_t start = std::uint64_t{1 + random() % 1000} << 32;
  const std::uint64_t program = builder.add_mapping({"/opt/app", "c0ffee", start, start + 4096, 0});
  std::vector<std::uint64_t> locations(1 + random() % 20);
  for (std::size_t place = 0; place < locations.size(); ++place) {
    locations[place] = builder.add_location(program, start + 16 * place, lines_at(place));
  }

  Table table;
  for (auto left = random() % 30; left > 0; --left) {
    Key key;
    std::vector<std::uint64_t> stack(1 + random() % (1 + random() % 8));
    for (std::uint64_t& id : stack) {
      const std::size_t place = random() % locations.size();
      id = locations[place];
      for (const auto& line : lines_at(place)) key.stack.push_back(printable(line.name));
    }
    std::vector<Label> labels;
    if (name == "goroutine" || name == "cpu") {
      const char* thread = kLabelValues.at(random() % kLabelValues.size());
      labels.push_back({"thread", thread});
      key.labels["thread"] = printable(thread);
    }
    std::vector<std::int64_t> values(shape.sample_types.size());
    for (std::int64_t& value : values)
      value = 1 + static_cast<std::int64_t>(random() >> random() % 32);
    builder.add_sample(stack, values, labels);
    add_row(table, key, values);
  }
  return {std::move(builder).finish(), std::move(table)};
}

Input input_with(const std::string& name, pprof::Profile profile) {
  Input input;
  input.name = "random";
  manifest::Manifest& manifest = input.contents.manifest;
  manifest.set_format(kBundleFormat);
  manifest.add_processes()->set_name("app");
  manifest::Profile& entry = *manifest.add_profiles();
  entry.set_name(name);
  entry.set_status("ok");
  finish_profile(profile, entry);
  input.contents.profiles[name].message = std::move(profile);
  return input;
}

pprof::Profile profile_in(const Contents& contents, const std::string& name) {
  return contents.profiles.at(name).message.value_or(pprof::Profile{});
}

}  // namespace profpack::test::properties
