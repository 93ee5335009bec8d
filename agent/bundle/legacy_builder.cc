#include "agent/bundle/legacy_forms.h"
#include "collectors/linux/proc_text.h"

namespace profpack {
namespace {

std::optional<Mapping> parse_code_mapping(std::string_view line) {
  std::string_view rest = line;
  const auto start = parse_number<std::uint64_t>(take_word(rest, "-"), 16);
  const auto end = parse_number<std::uint64_t>(take_word(rest, "-: "), 16);
  if (!start || !end || *start >= *end) return std::nullopt;
  if (rest.starts_with(':')) {
    rest.remove_prefix(1);
    return Mapping{.start = *start, .end = *end, .path = std::string{take_word(rest)}};
  }
  std::vector<Mapping> parsed = parse_maps(line);
  if (parsed.empty() || !parsed.front().is_executable) return std::nullopt;
  return std::move(parsed.front());
}

// A line such as `build=/opt/app` lets later paths start with `$build`.
std::vector<Mapping> parse_memory_map(std::string_view text, ProfileQuotas& quotas) {
  std::vector<Mapping> mappings;
  std::map<std::string_view, std::string_view> variables;
  while (!text.empty()) {
    const std::string_view line = take_line(text);
    if (std::optional<Mapping> mapping = parse_code_mapping(line)) {
      const std::string_view head =
          std::string_view{mapping->path}.substr(0, mapping->path.find('/'));
      const auto found = head.starts_with('$') ? variables.find(head.substr(1)) : variables.end();
      if (found != variables.end()) mapping->path.replace(0, head.size(), found->second);
      quotas.records.spend();
      quotas.bytes.spend(mapping->path.size());
      mappings.push_back(std::move(*mapping));
    } else if (const std::size_t equals = line.find('='); equals != std::string_view::npos) {
      quotas.records.spend();
      variables[line.substr(0, equals)] = line.substr(equals + 1);
    }
  }
  return mappings;
}

}  // namespace

LegacyBuilder::LegacyBuilder(const ProfileShape& shape, ProfileQuotas& quotas)
    : builder_(shape), quotas_(quotas) {}

std::uint64_t LegacyBuilder::location(std::uint64_t address, const ProfileBuilder::Line& line) {
  quotas_.frames.spend();
  std::uint64_t& id = locations_[{address, line.name, line.number}];
  if (id == 0) {
    quotas_.records.spend(3);  // the location, its line and its function
    id = builder_.add_location(0, address, {&line, line.name.empty() ? 0U : 1U});
  }
  return id;
}

std::uint64_t LegacyBuilder::location_in(std::string_view file, std::uint64_t address,
                                         std::string_view name) {
  quotas_.frames.spend();
  std::uint64_t& mapping = files_[file];
  if (mapping == 0 && !file.empty()) mapping = builder_.add_mapping({file, "", 0, UINT64_MAX, 0});
  std::uint64_t& id = in_files_[{mapping, address, name}];
  if (id == 0) {
    quotas_.records.spend(4);
    const ProfileBuilder::Line line{name, name};
    id = builder_.add_location(mapping, address, {&line, name.empty() ? 0U : 1U});
  }
  return id;
}

void LegacyBuilder::add_sample(std::span<const std::uint64_t> stack,
                               std::span<const std::int64_t> values,
                               std::span<const Label> labels) {
  quotas_.records.spend(1 + labels.size());
  builder_.add_sample(stack, values, labels);
}

pprof::Profile LegacyBuilder::finish(std::string_view memory_map) && {
  std::map<std::uint64_t, std::uint64_t> ids_by_end;
  for (const Mapping& mapping : parse_memory_map(memory_map, quotas_)) {
    ids_by_end[mapping.end] =
        builder_.add_mapping({mapping.path, "", mapping.start, mapping.end, mapping.file_offset});
  }
  pprof::Profile profile = std::move(builder_).finish();
  profile.clear_time_nanos();  // the legacy forms record no time
  for (pprof::Location& location : *profile.mutable_location()) {
    const auto found = ids_by_end.upper_bound(location.address());
    if (found == ids_by_end.end()) continue;
    pprof::Mapping& mapping = *profile.mutable_mapping(static_cast<int>(found->second - 1));
    if (location.address() < mapping.memory_start()) continue;
    location.set_mapping_id(mapping.id());
    // This lets pprof look for names in the binary.
    if (location.line().empty()) mapping.set_has_functions(false);
  }
  return profile;
}

}  // namespace profpack
