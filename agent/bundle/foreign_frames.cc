#include "agent/bundle/foreign_frames.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "agent/formats/profile_totals.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

std::string_view module_of(const pprof::Profile& profile, std::uint64_t mapping_id) {
  if (mapping_id == 0) return {};
  return file_name_of(
      text_at(profile, profile.mapping(static_cast<int>(mapping_id - 1)).filename()));
}

bool is_in_allocator(const pprof::Profile& profile, const pprof::Location& location) {
  constexpr std::array kPrefixes{"tcmalloc::", "tc_malloc",   "tc_calloc",         "tc_realloc",
                                 "tc_new",     "tc_memalign", "tc_posix_memalign", "je_",
                                 "_rjem_",     "imalloc",     "prof_backtrace"};
  const std::string_view module = module_of(profile, location.mapping_id());
  if (module.starts_with("libtcmalloc") || module.starts_with("libjemalloc")) return true;
  if (location.line().empty()) return false;
  const std::string& name =
      text_at(profile, function_of(profile, *location.line().rbegin()).name());
  return std::ranges::any_of(kPrefixes,
                             [&](const char* prefix) { return name.starts_with(prefix); });
}

std::vector<SourceFrame> place_of(const pprof::Profile& profile, const pprof::Location& location) {
  constexpr std::size_t kLongestFileName = 255;
  std::string name = fmt::format("{:#x}", location.address());
  if (location.mapping_id() != 0) {
    const pprof::Mapping& mapping = profile.mapping(static_cast<int>(location.mapping_id() - 1));
    const std::string_view module = module_of(profile, mapping.id());
    if (!module.empty() && module.size() <= kLongestFileName &&
        location.address() >= mapping.memory_start()) {
      name = fmt::format("{}+{:#x}", module,
                         location.address() - mapping.memory_start() + mapping.file_offset());
    }
  }
  return {SourceFrame{name, name}};
}

}  // namespace

void name_frames(pprof::Profile& profile, const FrameNamer& names_of) {
  const auto add_text = [&](std::string_view text) {
    return text.empty() ? 0 : append_text(profile, printable(text));
  };
  std::map<std::array<std::string, 3>, std::uint64_t> ids;
  for (pprof::Location& location : *profile.mutable_location()) {
    if (!location.line().empty()) continue;
    for (const SourceFrame& frame : names_of(location)) {
      const auto [entry, is_new] =
          ids.try_emplace({frame.system_name, frame.name, frame.file}, profile.function_size() + 1);
      pprof::Line& line = *location.add_line();
      line.set_function_id(entry->second);
      line.set_line(frame.line);
      if (!is_new) continue;
      pprof::Function& function = *profile.add_function();
      function.set_id(entry->second);
      function.set_name(add_text(frame.name));
      function.set_system_name(frame.system_name == frame.name ? function.name()
                                                               : add_text(frame.system_name));
      function.set_filename(add_text(frame.file));
    }
  }
}

std::optional<std::string_view> module_of_unnamed(std::string_view frame) {
  const std::size_t plus = frame.rfind("+0x");
  if (plus == std::string_view::npos || !parse_number<std::uint64_t>(frame.substr(plus + 1), 16)) {
    return std::nullopt;
  }
  return frame.substr(0, plus);
}

std::optional<double> named_share(
    const pprof::Profile& profile,
    const std::function<std::optional<double>(const pprof::Location&)>& is_named) {
  std::vector<std::optional<double>> by_location(profile.location_size());
  std::ranges::transform(profile.location(), by_location.begin(), is_named);
  Share share;
  for (const pprof::Sample& sample : profile.sample()) {
    const double weight = std::abs(static_cast<double>(sample.value(0)));
    for (const std::uint64_t id : sample.location_id()) {
      if (const std::optional<double>& named = by_location[id - 1]) share.add(weight, *named);
    }
  }
  return share.value();
}

void drop_allocator_frames(pprof::Profile& profile) {
  if (text_at(profile, profile.period_type().type()) != "space") return;
  for (pprof::Sample& sample : *profile.mutable_sample()) {
    auto& stack = *sample.mutable_location_id();
    const auto entry = std::find_if(stack.rbegin(), stack.rend(), [&](std::uint64_t id) {
      return is_in_allocator(profile, location_at(profile, id));
    });
    if (entry != stack.rbegin()) stack.erase(stack.begin(), entry.base());
  }
}

void finish_profile(pprof::Profile& profile, manifest::Profile& entry) {
  if (!entry.has_named() && !entry.has_sha256()) {
    const auto has_lines = [](const pprof::Location& one) { return one.line().empty() ? 0. : 1.; };
    if (const auto share = named_share(profile, has_lines)) entry.set_named(*share);
  }
  name_frames(profile,
              [&](const pprof::Location& location) { return place_of(profile, location); });
  entry.clear_sample_types();
  for (const auto& type : profile.sample_type()) {
    entry.add_sample_types(text_at(profile, type.type()));
  }
  set_total(entry, profile);
}

void set_total(manifest::Profile& entry, const pprof::Profile& profile) {
  const int column = shown_column(profile);
  entry.set_total(total_of(profile, column));
  entry.set_unit(text_at(profile, profile.sample_type(column).unit()));
}

std::string program_of(const pprof::Profile& profile) {
  if (profile.mapping().empty()) return {};
  const std::string_view name = module_of(profile, 1);
  const bool is_library = name.ends_with(".so") || name.find(".so.") != std::string_view::npos;
  return is_library || name.starts_with('[') ? "" : std::string{name};
}

}  // namespace profpack
