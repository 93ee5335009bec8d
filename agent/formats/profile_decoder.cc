#include "agent/formats/profile_decoder.h"

#include <fmt/format.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <unordered_map>

#include "collectors/base/text.h"

namespace profpack {
namespace {

namespace protobuf = google::protobuf;

protobuf::io::CodedInputStream stream_of(std::string_view bytes) {
  return protobuf::io::CodedInputStream{reinterpret_cast<const std::uint8_t*>(bytes.data()),
                                        static_cast<int>(bytes.size())};
}

struct WireField {
  int number = 0;
  std::string_view whole;                   // with its tag
  std::optional<std::string_view> payload;  // if it is delimited by a length
};

std::optional<WireField> take_field(std::string_view& bytes) {
  enum WireType : std::uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };
  auto stream = stream_of(bytes);
  const std::uint32_t tag = stream.ReadTag();
  std::uint64_t size = 0;
  switch (tag & 7) {
    case kVarint:
    case kDelimited:
      if (!stream.ReadVarint64(&size)) return std::nullopt;
      if ((tag & 7) == kVarint) size = 0;
      break;
    case kFixed64: size = 8; break;
    case kFixed32: size = 4; break;
    default: return std::nullopt;
  }
  const std::size_t start = stream.CurrentPosition();
  if (tag >> 3 == 0 || size > bytes.size() - start) return std::nullopt;
  WireField field{static_cast<int>(tag >> 3), bytes.substr(0, start + size)};
  if ((tag & 7) == kDelimited) field.payload = field.whole.substr(start);
  bytes.remove_prefix(field.whole.size());
  return field;
}

// Two encoded bytes can take a hundred in memory, so a message is counted against the quotas before
// it is parsed. Returns whether it is well formed.
bool charge(std::string_view bytes, const protobuf::Descriptor& type, ProfileQuotas& quotas) {
  while (!bytes.empty()) {
    const std::optional<WireField> field = take_field(bytes);
    if (!field) return false;
    const protobuf::FieldDescriptor* known = type.FindFieldByNumber(field->number);
    if (known != nullptr && known->is_packable()) {
      const auto ends_a_number = [](char byte) { return (byte & 0x80) == 0; };
      quotas.frames.spend(field->payload ? std::ranges::count_if(*field->payload, ends_a_number)
                                         : 1);
    } else if (known == nullptr || field->payload) {
      quotas.records.spend();
      const protobuf::Descriptor* inner = known != nullptr ? known->message_type() : nullptr;
      if (inner != nullptr && !charge(field->payload.value_or(""), *inner, quotas)) return false;
    }
  }
  return true;
}

// protobuf refuses strings that are not UTF-8 and pprof does not, so they are copied by hand.
std::optional<pprof::Profile> parse(std::string_view bytes) {
  pprof::Profile profile;
  while (const std::optional<WireField> field = take_field(bytes)) {
    if (field->number == pprof::Profile::kStringTableFieldNumber && field->payload) {
      profile.add_string_table(printable(*field->payload));
      continue;
    }
    if (field->number == pprof::Profile::kTimeNanosFieldNumber && profile.time_nanos() != 0) {
      throw Malformed{"it is several profiles joined into one file; keep each in its own"};
    }
    auto stream = stream_of(field->whole);
    if (!profile.MergeFromCodedStream(&stream)) return std::nullopt;
  }
  profile.DiscardUnknownFields();
  return profile;
}

[[noreturn]] void refuse(const std::string& flaw) {
  throw Malformed{fmt::format("it is not a valid pprof profile: {}; get it again", flaw)};
}

// Gives a table the ids 1 to n, and translates the old ones.
class Renumbering {
 public:
  template <typename Table>
  Renumbering(Table& table, std::string_view noun) : noun_(noun) {
    ids_.reserve(table.size());
    for (auto& entry : table) {
      if (entry.id() == 0 || !ids_.try_emplace(entry.id(), ids_.size() + 1).second) {
        refuse(fmt::format("the {} id {} is zero or repeated", noun, entry.id()));
      }
      entry.set_id(ids_.size());
    }
  }

  [[nodiscard]] std::uint64_t or_zero(std::uint64_t old_id) const {
    const auto found = ids_.find(old_id);
    return found != ids_.end() ? found->second : 0;
  }

  [[nodiscard]] std::uint64_t at(std::uint64_t old_id) const {
    const std::uint64_t id = or_zero(old_id);
    if (id == 0) refuse(fmt::format("{} {} is missing", noun_, old_id));
    return id;
  }

 private:
  std::string_view noun_;
  std::unordered_map<std::uint64_t, std::uint64_t> ids_;
};

void renumber(pprof::Profile& profile, Quota& frames) {
  const Renumbering mappings{*profile.mutable_mapping(), "mapping"};
  const Renumbering functions{*profile.mutable_function(), "function"};
  const Renumbering locations{*profile.mutable_location(), "location"};
  for (pprof::Location& location : *profile.mutable_location()) {
    location.set_mapping_id(mappings.or_zero(location.mapping_id()));
    for (pprof::Line& line : *location.mutable_line()) {
      line.set_function_id(functions.at(line.function_id()));
    }
  }
  for (pprof::Sample& sample : *profile.mutable_sample()) {
    for (std::uint64_t& id : *sample.mutable_location_id()) {
      id = locations.at(id);
      // Inlined frames count too, since readers expand them.
      frames.spend(std::max(profile.location(static_cast<int>(id - 1)).line_size() - 1, 0));
    }
  }
}

void check_values_and_strings(const pprof::Profile& profile) {
  const auto check = [&](std::initializer_list<std::int64_t> indexes) {
    for (const std::int64_t index : indexes) {
      if (index < 0 || index >= profile.string_table_size()) {
        refuse(fmt::format("string {} is missing", index));
      }
    }
  };
  check({profile.drop_frames(), profile.keep_frames(), profile.default_sample_type(),
         profile.doc_url(), profile.period_type().type(), profile.period_type().unit()});
  if (!profile.string_table(0).empty()) refuse("its first string is not empty");
  for (const std::int64_t comment : profile.comment()) check({comment});
  for (const auto& type : profile.sample_type()) check({type.type(), type.unit()});
  for (const auto& mapping : profile.mapping()) check({mapping.filename(), mapping.build_id()});
  for (const auto& function : profile.function()) {
    check({function.name(), function.system_name(), function.filename()});
  }
  for (const pprof::Sample& sample : profile.sample()) {
    if (sample.value_size() != profile.sample_type_size()) {
      refuse(fmt::format("a sample has {} values for {} sample types", sample.value_size(),
                         profile.sample_type_size()));
    }
    for (const auto& label : sample.label()) check({label.key(), label.str(), label.num_unit()});
  }
}

}  // namespace

std::optional<pprof::Profile> decode_profile(std::string_view bytes, ProfileQuotas& quotas) {
  if (!charge(bytes, *pprof::Profile::descriptor(), quotas)) return std::nullopt;
  std::optional<pprof::Profile> profile = parse(bytes);
  if (!profile || profile->sample_type().empty()) return std::nullopt;
  check_values_and_strings(*profile);
  renumber(*profile, quotas.frames);
  return profile;
}

}  // namespace profpack
