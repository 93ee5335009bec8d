#include "agent/formats/profile_builder.h"

#include <algorithm>

#include "agent/formats/profile_totals.h"
#include "collectors/base/text.h"

namespace profpack {

ProfileBuilder::ProfileBuilder(const ProfileShape& shape) {
  intern("");
  for (const ValueType& type : shape.sample_types) fill(*profile_.add_sample_type(), type);
  fill(*profile_.mutable_period_type(), shape.period_type);
  profile_.set_period(shape.period);
  profile_.set_default_sample_type(intern(shape.default_sample_type));
  profile_.set_time_nanos(std::chrono::nanoseconds{shape.time.time_since_epoch()}.count());
  profile_.set_duration_nanos(shape.duration.count());
}

std::uint64_t ProfileBuilder::add_mapping(const Mapping& mapping) {
  pprof::Mapping& out = *profile_.add_mapping();
  out.set_id(profile_.mapping_size());
  out.set_memory_start(mapping.start);
  out.set_memory_limit(mapping.end);
  out.set_file_offset(mapping.file_offset);
  out.set_filename(intern(mapping.path));
  out.set_build_id(intern(mapping.build_id));
  // Every location gets a name. Without this, pprof would ask whatever file is now at that path.
  out.set_has_functions(true);
  return out.id();
}

std::uint64_t ProfileBuilder::add_location(std::uint64_t mapping_id, std::uint64_t address,
                                           std::span<const Line> lines) {
  pprof::Location& out = *profile_.add_location();
  out.set_id(profile_.location_size());
  out.set_mapping_id(mapping_id);
  out.set_address(address);
  for (const Line& line : lines) {
    pprof::Line& out_line = *out.add_line();
    out_line.set_function_id(function_id(line));
    out_line.set_line(line.number);
    if (mapping_id == 0 || line.file.empty()) continue;
    pprof::Mapping& mapping = *profile_.mutable_mapping(static_cast<int>(mapping_id - 1));
    mapping.set_has_filenames(true);
    mapping.set_has_line_numbers(true);
    mapping.set_has_inline_frames(true);
  }
  return out.id();
}

void ProfileBuilder::add_sample(std::span<const std::uint64_t> locations,
                                std::span<const std::int64_t> values,
                                std::span<const Label> labels) {
  pprof::Sample sample;
  sample.mutable_location_id()->Add(locations.begin(), locations.end());
  for (const Label& label : labels) {
    const auto* text = std::get_if<std::string>(&label.value);
    if (text != nullptr && text->empty()) continue;
    pprof::Label& out = *sample.add_label();
    out.set_key(intern(label.key));
    if (text != nullptr) {
      out.set_str(intern(*text));
    } else {
      out.set_num(std::get<std::int64_t>(label.value));
    }
  }
  const auto [entry, is_new] =
      samples_.try_emplace(sample.SerializeAsString(), profile_.sample_size());
  if (is_new) {
    sample.mutable_value()->Resize(profile_.sample_type_size(), 0);
    *profile_.add_sample() = std::move(sample);
  }
  auto& sums = *profile_.mutable_sample(entry->second)->mutable_value();
  std::ranges::transform(sums, values, sums.begin(), [](std::uint64_t sum, std::uint64_t value) {
    return static_cast<std::int64_t>(sum + value);  // a target's counters may be anything
  });
}

void ProfileBuilder::add_comment(std::string_view text) { profile_.add_comment(intern(text)); }

pprof::Profile ProfileBuilder::finish() && {
  drop_zero_samples(profile_);
  return std::move(profile_);
}

std::int64_t ProfileBuilder::intern(std::string_view text) {
  const auto [entry, is_new] =
      strings_.try_emplace(std::string{text}, profile_.string_table_size());
  if (is_new) profile_.add_string_table(printable(text));
  return entry->second;
}

void ProfileBuilder::fill(pprof::ValueType& out, const ValueType& type) {
  out.set_type(intern(type.type));
  out.set_unit(intern(type.unit));
}

std::uint64_t ProfileBuilder::function_id(const Line& line) {
  const std::array key{intern(line.name), intern(line.system_name), intern(line.file)};
  const auto [entry, is_new] = functions_.try_emplace(key, functions_.size() + 1);
  if (is_new) {
    pprof::Function& out = *profile_.add_function();
    out.set_id(entry->second);
    out.set_name(key[0]);
    out.set_system_name(key[1]);
    out.set_filename(key[2]);
  }
  return entry->second;
}

}  // namespace profpack
