#include "agent/findings/profile_sites.h"

#include <algorithm>

#include "agent/encoding/profile_encoder.h"

namespace profpack {

ProfileSites::ProfileSites(const RawProfile& profile, std::size_t column, Blame blame,
                           Symbolizer& symbolizer)
    : symbolizer_(symbolizer), stacks_(name_all(profile, column)), finder_(stacks_, blame) {}

Stacks ProfileSites::name_all(const RawProfile& profile, std::size_t column) {
  Stacks stacks;
  FunctionIndex index{stacks.functions};
  stacks.samples.reserve(profile.samples.size());
  for (const RawSample& sample : profile.samples) {
    for (const Frame& frame : sample.stack.frames) {
      const auto [known, is_new] = functions_.try_emplace(frame);
      if (!is_new) continue;
      for (const auto& source : readable_frames({{frame}, StackRoot::kFirstFrame}, symbolizer_)) {
        known->second.push_back(index.add(function_of(source), source.is_inlined));
      }
    }
    std::vector<std::uint32_t> frames = functions_in(sample.stack);
    if (!frames.empty()) stacks.samples.push_back({std::move(frames), {sample.values[column]}});
  }
  return stacks;
}

std::vector<std::uint32_t> ProfileSites::functions_in(const Stack& stack) const {
  std::vector<std::uint32_t> functions;
  functions.reserve(stack.frames.size());
  for (const Frame& frame : stack.frames) {
    const auto known = functions_.find(frame);
    if (known == functions_.end()) return {};
    functions.insert(functions.end(), known->second.begin(), known->second.end());
  }
  return functions;
}

// `rest` is the end of a stack of that depth.
ProfileSites::Site ProfileSites::site_at(SiteFinder::Frames rest, std::size_t depth) const {
  return {short_name(stacks_.functions[rest.front()].name), depth - rest.size()};
}

ProfileSites::Site ProfileSites::site(const Stack& stack) const {
  const std::vector<std::uint32_t> functions = functions_in(stack);
  if (functions.empty()) return {site_of(lines(stack, {}))};
  return site_at(finder_.from_site(functions), functions.size());
}

StackLines ProfileSites::lines(const Stack& stack) const { return lines(stack, site(stack)); }

StackLines ProfileSites::lines(const Stack& stack, const Site& site) const {
  StackLines lines = lines_of(readable_frames(stack, symbolizer_));
  if (site.line) lines.set_site(*site.line);
  return lines;
}

std::optional<ProfileSites::Site> ProfileSites::helper(const Stack& stack) const {
  const std::vector<std::uint32_t> functions = functions_in(stack);
  const std::size_t above = finder_.from_site(functions).size();
  SiteFinder::Frames helper;
  for (auto next = finder_.from_own_code(functions); next.size() > above; next = next.subspan(1)) {
    const Stacks::Function& function = stacks_.functions[next.front()];
    if (kind_of(function) > CodeKind::kLibrary) continue;
    if (function.name.find("lloc") != std::string::npos) return {};
    if (finder_.is_named(next.front())) helper = next;
  }
  if (helper.empty()) return {};
  return site_at(helper, functions.size());
}

}  // namespace profpack
