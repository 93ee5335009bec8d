#include "agent/report/stacks.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <stdexcept>
#include <unordered_map>
#include <utility>

#include "collectors/base/text.h"
#include "collectors/base/units.h"

namespace profpack {
namespace {

void add_to(std::int64_t& sum, std::int64_t value) { sum = saturated_sum(sum, value); }

template <typename Message>
auto by_id(const google::protobuf::RepeatedPtrField<Message>& table) {
  std::unordered_map<std::uint64_t, const Message*> index;
  for (const Message& entry : table) index.emplace(entry.id(), &entry);
  return index;
}

class Namer {
 public:
  Namer(const pprof::Profile& tables, std::size_t sample_count)
      : profile_(tables),
        mappings_(by_id(tables.mapping())),
        functions_(by_id(tables.function())),
        locations_(by_id(tables.location())) {
    add_columns();
    stacks_.samples.reserve(sample_count);
  }

  void add(const pprof::Sample& sample) {
    if (sample.value_size() != profile_.sample_type_size()) {
      throw std::runtime_error{"a sample of the profile has the wrong number of values"};
    }
    Stacks::Sample& named = stacks_.samples.emplace_back();
    named.values.assign(sample.value().begin(), sample.value().end());
    named.frames.reserve(sample.location_id_size());
    for (const std::uint64_t id : sample.location_id()) {
      const std::vector<std::uint32_t>& frames = frames_at(id);
      frame_count_ += frames.size();
      if (frame_count_ > kMostFrames) {
        throw std::runtime_error{
            fmt::format("the profile's stacks have more than {} frames", kMostFrames)};
      }
      for (const std::uint32_t frame : frames) named.frames.push_back(frame);
    }
    if (named.frames.empty()) named.frames.push_back(index_.add({"[no stack]"}));
    named.labels.reserve(sample.label_size());
    for (const pprof::Label& label : sample.label()) named.labels.push_back(intern(label));
  }

  Stacks finish() && { return std::move(stacks_); }

 private:
  [[nodiscard]] const std::string& bytes(std::int64_t index) const {
    if (index < 0 || index >= profile_.string_table_size()) {
      throw std::runtime_error{"the profile refers to a string that it lacks"};
    }
    return profile_.string_table(static_cast<int>(index));
  }

  // Many entries may share one string, so its length is bounded.
  static std::string bounded(std::string_view text) {
    constexpr std::size_t kLongest = 4096;
    return text.size() <= kLongest ? printable(text) : printable(text.substr(0, kLongest)) + "...";
  }
  [[nodiscard]] std::string text(std::int64_t index) const { return bounded(bytes(index)); }

  void add_columns() {
    if (profile_.sample_type().empty()) throw std::runtime_error{"the profile has no sample type"};
    for (const pprof::ValueType& type : profile_.sample_type()) {
      stacks_.columns.push_back({text(type.type()), text(type.unit())});
    }
    const std::string wanted = text(profile_.default_sample_type());
    const auto named = wanted.empty() ? std::nullopt : stacks_.column_named(wanted);
    stacks_.default_column = named.value_or(stacks_.columns.size() - 1);
  }

  const std::vector<std::uint32_t>& frames_at(std::uint64_t location_id) {
    // Ids usually run from 1, and then need no hashing.
    std::vector<std::uint32_t>& frames =
        location_id < frames_.size() ? frames_[location_id] : other_frames_[location_id];
    if (!frames.empty()) return frames;
    const pprof::Location& location = *locations_.at(location_id);
    for (const pprof::Line& line : location.line()) frames.push_back(frame_of(location, line));
    if (frames.empty()) frames.push_back(unnamed(location));
    return frames;
  }

  std::uint32_t frame_of(const pprof::Location& location, const pprof::Line& line) {
    const auto found = functions_.find(line.function_id());
    if (found == functions_.end()) return unnamed(location);
    const pprof::Function& function = *found->second;
    const std::int64_t name =
        bytes(function.name()).empty() ? function.system_name() : function.name();
    if (bytes(name).empty()) return unnamed(location);
    const auto [known, is_new] = by_strings_.try_emplace({name, function.filename()});
    if (is_new) {
      known->second = index_.add({text(name), text(function.filename()), module_of(location),
                                  text(function.system_name())},
                                 &line != &*location.line().rbegin());
    }
    return known->second;
  }

  [[nodiscard]] std::string module_of(const pprof::Location& location) const {
    const auto found = mappings_.find(location.mapping_id());
    return found == mappings_.end() ? "" : printable(file_name_of(text(found->second->filename())));
  }

  std::uint32_t unnamed(const pprof::Location& location) {
    const std::string module = module_of(location);
    if (module.empty()) return index_.add({fmt::format("{:#x}", location.address())});
    const pprof::Mapping& mapping = *mappings_.at(location.mapping_id());
    const std::uint64_t offset =
        location.address() - mapping.memory_start() + mapping.file_offset();
    return index_.add({fmt::format("{}+{:#x}", module, offset), "", module});
  }

  std::uint32_t intern(const pprof::Label& label) {
    const auto [known, is_new] =
        labels_.try_emplace({label.key(), label.str(), label.num()}, stacks_.labels.size());
    if (is_new) {
      stacks_.labels.push_back(
          {text(label.key()), label.str() != 0 ? text(label.str()) : std::to_string(label.num())});
    }
    return known->second;
  }

  const pprof::Profile& profile_;
  std::unordered_map<std::uint64_t, const pprof::Mapping*> mappings_;
  std::unordered_map<std::uint64_t, const pprof::Function*> functions_;
  std::unordered_map<std::uint64_t, const pprof::Location*> locations_;
  std::vector<std::vector<std::uint32_t>> frames_{locations_.size() + 1};  // by location
  std::unordered_map<std::uint64_t, std::vector<std::uint32_t>> other_frames_;
  std::map<std::array<std::int64_t, 2>, std::uint32_t> by_strings_;  // by name and file
  std::map<std::array<std::int64_t, 3>, std::uint32_t> labels_;
  std::size_t frame_count_ = 0;
  Stacks stacks_;
  FunctionIndex index_{stacks_.functions};
};

std::string with_commas(double count) {
  std::string digits = fmt::format("{:.0f}", count);
  for (std::size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, 1, ',');
  return digits;
}

std::string time_text(double nanoseconds) {
  constexpr double kHour = 3600e9;
  if (nanoseconds >= 10 * kHour) return with_commas(nanoseconds / kHour) + "h";
  return about_duration(Duration{std::llround(nanoseconds)});
}

}  // namespace

std::int64_t saturated_sum(std::int64_t a, std::int64_t b) {
  std::int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) return b < 0 ? INT64_MIN : INT64_MAX;
  return sum;
}

// With only line tables, an inlined function has no qualified name. The runtime's `allocate` must
// then not become one with the program's.
std::uint32_t FunctionIndex::add(Stacks::Function function, bool is_inlined) {
  const std::string_view head = std::string_view{function.name}.substr(0, function.name.find('<'));
  const bool is_bare = is_inlined && !head.empty() && head.find("::") == std::string_view::npos;
  const CodeKind kind = kind_of(function);
  auto& numbers = is_bare && kind == CodeKind::kRuntime ? runtimes_by_bare_name_ : by_name_;
  const auto [known, is_new] = numbers.try_emplace(function.name, functions_.size());
  if (is_new) {
    functions_.push_back(std::move(function));
  } else if (Stacks::Function& first = functions_[known->second]; first.file != function.file) {
    // Some instructions of the program's own function may have a header's lines.
    if (kind < kind_of(first)) first = std::move(function);
    first.has_other_files = true;
  }
  return known->second;
}

std::optional<std::size_t> Stacks::column_named(std::string_view type) const {
  const auto found = std::ranges::find(columns, type, &ValueType::type);
  if (found == columns.end()) return std::nullopt;
  return found - columns.begin();
}

std::int64_t Stacks::total(std::size_t column) const {
  std::int64_t sum = 0;
  for (const Sample& sample : samples) add_to(sum, sample.values[column]);
  return sum;
}

std::string_view Stacks::label(const Sample& sample, std::string_view key) const {
  for (const std::uint32_t index : sample.labels) {
    if (labels[index].key == key) return labels[index].value;
  }
  return {};
}

Stacks stacks_of(const pprof::Profile& profile) {
  Namer namer(profile, profile.sample_size());
  for (const pprof::Sample& sample : profile.sample()) namer.add(sample);
  return std::move(namer).finish();
}

Stacks stacks_of(const PackedProfile& profile) {
  Namer namer{profile.tables(), profile.sample_count()};
  profile.for_each_sample([&](const pprof::Sample& sample) { namer.add(sample); });
  return std::move(namer).finish();
}

std::vector<FunctionCost> top_functions(const Stacks& stacks, std::size_t column, Ranking ranking) {
  std::vector<FunctionCost> costs(stacks.functions.size());
  std::vector<const Stacks::Sample*> last_counted(costs.size());
  for (const Stacks::Sample& sample : stacks.samples) {
    add_to(costs[sample.frames.front()].flat, sample.values[column]);
    for (const std::uint32_t function : sample.frames) {
      if (std::exchange(last_counted[function], &sample) == &sample) continue;
      costs[function].function = function;
      add_to(costs[function].cumulative, sample.values[column]);
    }
  }
  std::erase_if(costs, [](const auto& cost) { return cost.flat == 0 && cost.cumulative == 0; });
  std::ranges::stable_sort(costs, std::greater{}, [ranking](const FunctionCost& cost) {
    const double flat = std::abs(static_cast<double>(cost.flat));
    const double cumulative = std::abs(static_cast<double>(cost.cumulative));
    return ranking == Ranking::kFlat ? std::pair{flat, cumulative} : std::pair{cumulative, flat};
  });
  return costs;
}

std::string value_text(double value, std::string_view unit) {
  if (!std::isfinite(value)) return "?";
  if (value < 0) return "-" + value_text(-value, unit);
  if (unit == "bytes") return about_size(value);
  if (unit == "nanoseconds") return time_text(value);
  if (unit == "microseconds") return time_text(value * 1e3);
  if (unit == "milliseconds") return time_text(value * 1e6);
  if (unit == "seconds") return time_text(value * 1e9);
  if (unit.empty() || unit == "count") return with_commas(value);
  return fmt::format("{} {}", with_commas(value), printable(unit));
}

std::string share_text(double part, double whole) {
  return whole == 0 ? "-" : fmt::format("{:.1f}%", 100 * part / whole);
}

}  // namespace profpack
