#include "agent/analysis/columns.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace profpack {
namespace {

struct Unit {
  std::string_view name;
  std::string_view base;
  std::int64_t size;
};

// As pprof understands them.
constexpr std::array<Unit, 8> kUnits{{{"nanoseconds", "nanoseconds", 1},
                                      {"microseconds", "nanoseconds", 1000},
                                      {"milliseconds", "nanoseconds", 1'000'000},
                                      {"seconds", "nanoseconds", 1'000'000'000},
                                      {"bytes", "bytes", 1},
                                      {"kilobytes", "bytes", 1 << 10},
                                      {"megabytes", "bytes", 1 << 20},
                                      {"gigabytes", "bytes", 1 << 30}}};

Unit unit_of(const pprof::Profile& profile, const pprof::ValueType& type) {
  const std::string_view name = text_at(profile, type.unit());
  const auto* known = std::ranges::find(kUnits, name, &Unit::name);
  return known != kUnits.end() ? *known : Unit{name, name, 1};
}

// gperftools leaves the prefix out for as long as its live and allocated figures are equal.
std::string_view meaning_of(std::string_view type) {
  if (type == "space") return "inuse_space";
  return type == "objects" ? "inuse_objects" : type;
}

std::int64_t times(std::int64_t value, std::int64_t factor) {
  if (__builtin_mul_overflow(value, factor, &value)) {
    throw Mismatch{"its values pass 64 bits in the finer unit"};
  }
  return value;
}

void convert_column(pprof::Profile& profile, int column, const Unit& wanted) {
  const std::int64_t factor = unit_of(profile, profile.sample_type(column)).size / wanted.size;
  if (factor <= 1) return;
  // All or nothing.
  for (const pprof::Sample& sample : profile.sample()) times(sample.value(column), factor);
  for (pprof::Sample& sample : *profile.mutable_sample()) {
    sample.set_value(column, sample.value(column) * factor);
  }
  profile.mutable_sample_type(column)->set_unit(append_text(profile, std::string{wanted.name}));
}

void convert_period(pprof::Profile& profile, const Unit& wanted) {
  const std::int64_t factor = unit_of(profile, profile.period_type()).size / wanted.size;
  if (factor <= 1) return;
  profile.set_period(times(profile.period(), factor));
  profile.mutable_period_type()->set_unit(append_text(profile, std::string{wanted.name}));
}

void unify_periods(pprof::Profile& left, pprof::Profile& right) {
  const std::string& left_event = text_at(left, left.period_type().type());
  const std::string& right_event = text_at(right, right.period_type().type());
  if (left_event.empty() || right_event.empty()) return;
  const Unit left_unit = unit_of(left, left.period_type());
  const Unit right_unit = unit_of(right, right.period_type());
  if (left_event != right_event || left_unit.base != right_unit.base) {
    throw Mismatch{fmt::format("it was sampled by {}/{}, not by {}/{}", right_event,
                               right_unit.name, left_event, left_unit.name)};
  }
  convert_period(left, right_unit);
  convert_period(right, left_unit);
}

void rename_column(pprof::Profile& profile, int column) {
  pprof::ValueType& type = *profile.mutable_sample_type(column);
  const std::string& name = text_at(profile, type.type());
  if (meaning_of(name) != name) type.set_type(append_text(profile, std::string{meaning_of(name)}));
}

std::string describe_columns(const pprof::Profile& profile) {
  std::string text;
  for (const pprof::ValueType& type : profile.sample_type()) {
    text += (text.empty() ? "" : ", ") + text_at(profile, type.type());
    text += "/" + text_at(profile, type.unit());
  }
  return text;
}

std::vector<ColumnPair> common_columns(const pprof::Profile& left, const pprof::Profile& right) {
  const auto measure = [](const pprof::Profile& profile, int column) {
    const pprof::ValueType& type = profile.sample_type(column);
    return std::pair{meaning_of(text_at(profile, type.type())), unit_of(profile, type).base};
  };
  std::vector<ColumnPair> pairs;
  for (int mine = 0; mine < left.sample_type_size(); ++mine) {
    for (int theirs = 0; theirs < right.sample_type_size(); ++theirs) {
      if (measure(left, mine) != measure(right, theirs)) continue;
      if (std::ranges::count(pairs, theirs, &ColumnPair::right) != 0) continue;
      pairs.push_back({mine, theirs});
      break;
    }
  }
  return pairs;
}

}  // namespace

std::vector<ColumnPair> unify_columns(pprof::Profile& left, pprof::Profile& right) {
  std::vector<ColumnPair> pairs = common_columns(left, right);
  if (pairs.empty()) {
    throw Mismatch{
        fmt::format("it has {}, not {}", describe_columns(right), describe_columns(left))};
  }
  unify_periods(left, right);
  for (const ColumnPair& pair : pairs) {
    convert_column(right, pair.right, unit_of(left, left.sample_type(pair.left)));
    convert_column(left, pair.left, unit_of(right, right.sample_type(pair.right)));
    if (text_at(left, left.sample_type(pair.left).type()) !=
        text_at(right, right.sample_type(pair.right).type())) {
      rename_column(left, pair.left);
      rename_column(right, pair.right);
    }
  }
  return pairs;
}

bool have_different_clocks(const pprof::Profile& left, const pprof::Profile& right) {
  return unit_of(left, left.period_type()).base == "nanoseconds" && left.period() != 0 &&
         right.period() != 0 && left.period() != right.period();
}

}  // namespace profpack
