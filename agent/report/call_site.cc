#include "agent/report/call_site.h"

#include <algorithm>

namespace profpack {
namespace {

constexpr auto kNowhere = std::string_view::npos;

// Such as xmalloc, ztrycalloc_usable and ngx_palloc.
bool wraps_allocator(std::string_view name) {
  if (name.find("+0x") != kNowhere) return false;  // unnamed, so the text is a module's name
  name = name.substr(0, name.find('<'));
  name.remove_prefix(name.find_last_of(":.") + 1);
  const auto has = [&](std::string_view word) { return name.find(word) != kNowhere; };
  return has("malloc") || has("calloc") || has("realloc") || name.ends_with("alloc") ||
         name.ends_with("Alloc") || name.ends_with("strdup");
}

bool is_plumbing_function(const Stacks::Function& function) {
  return kind_of(function) > CodeKind::kLibrary || wraps_allocator(function.name);
}

std::size_t site_index(std::span<const std::string> lines) {
  const auto site = std::ranges::find_if(
      lines, [](const std::string& line) { return !FrameLine{line}.is_plumbing(); });
  return site == lines.end() ? 0 : site - lines.begin();
}

}  // namespace

SiteFinder::SiteFinder(const Stacks& stacks) : is_plumbing_(stacks.functions.size()) {
  std::transform(stacks.functions.begin(), stacks.functions.end(), is_plumbing_.begin(),
                 is_plumbing_function);
}

std::span<const std::uint32_t> SiteFinder::from_site(std::span<const std::uint32_t> frames) const {
  const auto site =
      std::ranges::find_if(frames, [&](std::uint32_t frame) { return !is_plumbing(frame); });
  return site == frames.end() ? frames : frames.subspan(site - frames.begin());
}

FrameLine::FrameLine(std::string_view line) : name(line) {
  const std::size_t start = line.rfind(" (");
  if (start == kNowhere || !line.ends_with(')') || line.find(':', start) == kNowhere) return;
  name = line.substr(0, start);
  place = line.substr(start);
}

bool FrameLine::is_plumbing() const { return is_plumbing_function({std::string{name}}); }

std::size_t first_shown_frame(std::span<const std::string> lines) {
  return std::max<std::size_t>(site_index(lines), 1) - 1;
}

std::string site_of(std::span<const std::string> lines) {
  return lines.empty() ? "an unknown place" : short_name(FrameLine{lines[site_index(lines)]}.name);
}

}  // namespace profpack
