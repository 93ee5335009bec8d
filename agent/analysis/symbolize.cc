#include "agent/analysis/symbolize.h"

#include <fmt/format.h>

#include <algorithm>

#include "agent/analysis/module_match.h"
#include "agent/analysis/profile_sum.h"
#include "agent/analysis/renames.h"
#include "agent/bundle/foreign_frames.h"
#include "agent/findings/finding.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

using Frames = Renames::Frames;

const std::string& name_of(const pprof::Profile& profile, const pprof::Location& location) {
  return text_at(profile, function_of(profile, location.line(0)).name());
}

bool is_unnamed(std::string_view name) {
  return module_of_unnamed(name) || name.starts_with("0x") || name == "[kernel.kallsyms]";
}

// Null unless the location is in a file and has no source line yet.
const pprof::Mapping* mapping_to_name(const pprof::Profile& profile,
                                      const pprof::Location& location) {
  const auto has_source = [&](const pprof::Line& line) {
    return !text_at(profile, function_of(profile, line).filename()).empty();
  };
  if (location.mapping_id() == 0 || std::ranges::any_of(location.line(), has_source))
    return nullptr;
  const pprof::Mapping& mapping = profile.mapping(static_cast<int>(location.mapping_id() - 1));
  const std::string& path = text_at(profile, mapping.filename());
  const bool is_known = !path.empty() || !text_at(profile, mapping.build_id()).empty();
  return is_known && !path.starts_with('[') ? &mapping : nullptr;
}

bool is_in_kernel(const pprof::Profile& profile, const pprof::Location& location) {
  if (location.mapping_id() == 0) return false;
  const pprof::Mapping& mapping = profile.mapping(static_cast<int>(location.mapping_id() - 1));
  return text_at(profile, mapping.filename()).starts_with("[kernel");
}

// An address that lacks a name or a line, in however many profiles.
struct Site {
  std::string old_name;
  Frames frames;  // once they are found
};

struct Job {
  WantedModule module;
  std::map<std::pair<Placement, std::uint64_t>, Site> sites;
  std::map<std::uint64_t, Site> trace_sites;  // by link-time address
};
using Jobs = std::map<std::pair<std::string, std::string>, Job>;  // by path and build ID

// For each location, its site if it has one.
using Sites = std::vector<const Site*>;

Sites add_jobs(const pprof::Profile& profile, Jobs& jobs) {
  std::vector<bool> is_caller(profile.location_size());
  const bool starts_with_call = text_at(profile, profile.period_type().type()) == "space";
  for (const pprof::Sample& sample : profile.sample()) {
    if (starts_with_call && !sample.location_id().empty())
      is_caller[sample.location_id(0) - 1] = true;
    for (int depth = 1; depth < sample.location_id_size(); ++depth) {
      // What the kernel interrupted made no call.
      if (is_in_kernel(profile, location_at(profile, sample.location_id(depth - 1)))) continue;
      is_caller[sample.location_id(depth) - 1] = true;
    }
  }
  Sites sites(profile.location_size());
  for (const pprof::Location& location : profile.location()) {
    const pprof::Mapping* mapping = mapping_to_name(profile, location);
    if (mapping == nullptr) continue;
    const std::string& path = text_at(profile, mapping->filename());
    const std::string& build_id = text_at(profile, mapping->build_id());
    Job& job = jobs.try_emplace({path, build_id}, Job{{path, build_id}}).first->second;
    const Placement placement{mapping->memory_start(), mapping->memory_limit(),
                              mapping->file_offset()};
    std::set<std::uint64_t>& calls = job.module.calls[placement];
    if (is_caller[location.id() - 1]) calls.insert(location.address());
    Site& site = job.sites[{placement, location.address()}];
    site.old_name = name_of(profile, location);
    sites[location.id() - 1] = &site;
  }
  return sites;
}

// The trace may have addresses that no profile has. It knows modules only by file name.
void add_trace_sites(const Contents& contents, Jobs& jobs) {
  for (const std::string& name : unnamed_frames_in_trace(contents)) {
    const std::string_view module = module_of_unnamed(name).value_or("");
    const auto address = parse_number<std::uint64_t>(name.substr(module.size() + 1), 16);
    for (auto& [key, job] : jobs) {
      if (file_name_of(job.module.path) != module || job.module.build_id.empty()) continue;
      if (address) job.trace_sites[*address].old_name = name;
    }
  }
}

Frames if_better(Frames frames, const std::string& old_name) {
  if (frames.empty() || (!is_unnamed(old_name) && frames.front().file.empty())) return {};
  for (SourceFrame& frame : frames) {
    frame.name = printable(frame.name);
    frame.system_name = printable(frame.system_name);
    frame.file = printable(frame.file);
  }
  return frames;
}

void run_job(Job& job, DebugStore& store, Symbolized& result, manifest::Manifest& manifest) {
  ModuleMatch match{job.module, store};
  for (auto& [address, site] : job.trace_sites) {
    site.frames = if_better(match.look_up_linked(address), site.old_name);
  }
  std::size_t named = 0;
  std::size_t unnamed = 0;
  for (auto& [place, site] : job.sites) {
    site.frames = if_better(match.look_up(place.first, place.second), site.old_name);
    if (!site.frames.empty()) {
      ++named;
    } else if (is_unnamed(site.old_name)) {
      ++unnamed;
    }
  }
  if (named == 0 && unnamed == 0 && !match.has_refused()) return;
  if (unnamed > 0 && !match.is_found()) result.is_complete = false;

  const std::string outcome = match.is_found()
                                  ? fmt::format("{} of {} addresses named", named, job.sites.size())
                                  : fmt::format("{} addresses stay unnamed", unnamed);
  result.account.push_back(printable(
      fmt::format("{}: {}; {}", file_name_of(job.module.path), outcome, match.account())));
  if (named > 0 || match.has_refused()) manifest.add_notes("symbolize: " + result.account.back());
}

// Tells pprof what the mapping has now, so that it does not look for the binary.
void note_names(pprof::Mapping& mapping, const Frames& frames) {
  mapping.set_has_functions(true);
  if (std::ranges::all_of(frames, &std::string::empty, &SourceFrame::file)) return;
  mapping.set_has_filenames(true);
  mapping.set_has_line_numbers(true);
  mapping.set_has_inline_frames(true);
}

bool is_renamed(const Site* site) { return site != nullptr && !site->frames.empty(); }

void rewrite(pprof::Profile& profile, const Sites& sites) {
  for (pprof::Location& location : *profile.mutable_location()) {
    const Site* site = sites[location.id() - 1];
    if (!is_renamed(site)) continue;
    location.clear_line();
    note_names(*profile.mutable_mapping(static_cast<int>(location.mapping_id() - 1)), site->frames);
  }
  name_frames(profile,
              [&](const pprof::Location& location) { return sites[location.id() - 1]->frames; });
  // Copying the profile through a ProfileSum drops the old names and duplicate strings.
  ProfileSum tidy{ProfileSum::Addresses::kKept};
  tidy.add(std::move(profile));
  profile = std::move(tidy).finish();
}

// The dump shows one frame of a thread's creator. New names can reveal that frame as std::thread's
// own, and then the threadcreate profile supplies its caller.
void add_creators(const pprof::Profile& threadcreate, const Sites& sites, Renames& renames) {
  constexpr int kMostLocations = 16;
  for (const pprof::Sample& sample : threadcreate.sample()) {
    const Site* first = nullptr;
    Frames stack;
    for (int depth = 0; depth < std::min(sample.location_id_size(), kMostLocations); ++depth) {
      const Site* site = sites[sample.location_id(depth) - 1];
      if (!is_renamed(site) && first != nullptr) break;
      if (!is_renamed(site)) continue;
      if (first == nullptr) first = site;
      stack.insert(stack.end(), site->frames.begin(), site->frames.end());
    }
    if (first != nullptr) renames.add_creator(first->old_name, first->frames, stack);
  }
}

void update_named_share(const pprof::Profile& profile, manifest::Profile& entry) {
  const auto is_named = [&](const pprof::Location& location) -> std::optional<double> {
    if (is_unnamed(name_of(profile, location))) return 0;
    return location.mapping_id() != 0 ? std::optional{1.} : std::nullopt;  // or it is made up
  };
  if (const auto share = named_share(profile, is_named)) entry.set_named(*share);
}

}  // namespace

Symbolized symbolize(Contents& contents, DebugStore& store) {
  Jobs jobs;
  std::map<std::string, Sites> sites;
  for (const auto& [name, stored] : contents.profiles) {
    if (stored.message) sites[name] = add_jobs(*stored.message, jobs);
  }
  add_trace_sites(contents, jobs);

  Symbolized result;
  Renames renames;
  for (auto& [key, job] : jobs) {
    run_job(job, store, result, contents.manifest);
    for (const auto& [place, site] : job.sites) renames.add(site.old_name, site.frames);
    for (const auto& [place, site] : job.trace_sites) renames.add(site.old_name, site.frames);
  }

  for (manifest::Profile& entry : *contents.manifest.mutable_profiles()) {
    const Sites& its_sites = sites[entry.name()];
    if (std::ranges::none_of(its_sites, is_renamed)) continue;
    pprof::Profile* profile = message_of(contents, entry.name());
    if (entry.name() == "threadcreate") add_creators(*profile, its_sites, renames);
    rewrite(*profile, its_sites);
    update_named_share(*profile, entry);
  }
  renames.apply_to(contents);
  add_profile_findings(contents);
  return result;
}

}  // namespace profpack
