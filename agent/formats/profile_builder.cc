#include "agent/formats/profile_builder.h"

#include <algorithm>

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
  scratch_.Clear();
  scratch_.mutable_location_id()->Add(locations.begin(), locations.end());
  scratch_.SerializeToString(&scratch_key_);
  const std::size_t location_bytes = scratch_key_.size();
  scratch_.Clear();
  for (const Label& label : labels) {
    const auto* text = std::get_if<std::string>(&label.value);
    if (text != nullptr && text->empty()) continue;
    pprof::Label& out = *scratch_.add_label();
    out.set_key(intern(label.key));
    if (text != nullptr) {
      out.set_str(intern(*text));
    } else {
      out.set_num(std::get<std::int64_t>(label.value));
    }
  }
  scratch_.AppendToString(&scratch_key_);
  const std::size_t columns = profile_.sample_type_size();
  const std::size_t index = find_or_add(location_bytes, scratch_key_);
  const auto sums = std::span{values_}.subspan(index * columns, columns);
  std::ranges::transform(sums, values, sums.begin(), [](std::uint64_t sum, std::uint64_t value) {
    return static_cast<std::int64_t>(sum + value);  // a target's counters may be anything
  });
}

std::string_view ProfileBuilder::text_of(const Key& key) const {
  return std::string_view{keys_}.substr(key.start, key.bytes);
}

// The one that has the key's sample, or else the empty one that would.
std::uint32_t& ProfileBuilder::slot_of(std::string_view key) {
  for (std::size_t place = TextHash{}(key);; ++place) {
    std::uint32_t& slot = slots_[place & (slots_.size() - 1)];
    if (slot == 0 || text_of(samples_[slot - 1]) == key) return slot;
  }
}

std::size_t ProfileBuilder::find_or_add(std::size_t location_bytes, std::string_view key) {
  if (2 * samples_.size() >= slots_.size()) {
    slots_.assign(std::max<std::size_t>(64, 4 * slots_.size()), 0);
    std::uint32_t number = 0;
    for (const Key& known : samples_) slot_of(text_of(known)) = ++number;
  }
  std::uint32_t& slot = slot_of(key);
  if (slot == 0) {
    samples_.push_back({keys_.size(), static_cast<std::uint32_t>(location_bytes),
                        static_cast<std::uint32_t>(key.size())});
    keys_ += key;
    values_.resize(values_.size() + profile_.sample_type_size());
    slot = static_cast<std::uint32_t>(samples_.size());
  }
  return slot - 1;
}

void ProfileBuilder::add_comment(std::string_view text) { profile_.add_comment(intern(text)); }

// Serialized fields can simply be joined. In their numbers' order, they are as protobuf writes
// them.
PackedProfile ProfileBuilder::pack() && {
  const std::size_t columns = profile_.sample_type_size();
  std::string packed;
  packed.reserve(keys_.size() + values_.size() * sizeof(std::int64_t));
  std::string sample;
  for (std::size_t index = 0; index < samples_.size(); ++index) {
    const auto values = std::span{values_}.subspan(index * columns, columns);
    if (std::ranges::count(values, 0) == std::ssize(values)) continue;
    const std::string_view key = text_of(samples_[index]);
    sample = key.substr(0, samples_[index].location_bytes);
    scratch_.Clear();
    scratch_.mutable_value()->Add(values.begin(), values.end());
    scratch_.AppendToString(&sample);
    append_sample(packed, sample += key.substr(samples_[index].location_bytes));
  }
  return {std::move(profile_), std::move(packed)};
}

std::int64_t ProfileBuilder::intern(std::string_view text) {
  if (const auto known = strings_.find(text); known != strings_.end()) return known->second;
  profile_.add_string_table(printable(text));
  return strings_[std::string{text}] = profile_.string_table_size() - 1;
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
