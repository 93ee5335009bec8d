#include "agent/analysis/diff.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <unordered_map>

#include "agent/analysis/columns.h"
#include "agent/bundle/foreign_frames.h"
#include "agent/report/call_site.h"
#include "agent/report/facts.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

using Diff = views::Diff;

struct Pair {
  double before = 0;
  double after = 0;

  [[nodiscard]] double change() const { return after - std::round(before); }
};

void set_change(Diff::Change& out, const Pair& pair) {
  out.set_before(std::round(pair.before));
  out.set_after(pair.after);
  out.set_change(pair.change());
}

// The figures of both profiles, under one numbering of the functions.
class Tally {
 public:
  void add(const Stacks& stacks, std::size_t column, double scale, double Pair::* side) {
    std::vector<std::uint32_t> numbers(stacks.functions.size());
    std::ranges::transform(stacks.functions, numbers.begin(),
                           [&](const Stacks::Function& function) { return number(function.name); });
    for (const FunctionCost& cost : top_functions(stacks, column)) {
      Function& function = functions_[numbers[cost.function]];
      function.flat.*side += scale * static_cast<double>(cost.flat);
      function.cumulative.*side += scale * static_cast<double>(cost.cumulative);
    }
    const SiteFinder sites{stacks};
    for (const Stacks::Sample& sample : stacks.samples) {
      const auto telling = sites.from_site(sample.frames);
      std::vector<std::uint32_t> frames{telling.begin(), telling.end()};
      for (std::uint32_t& frame : frames) frame = numbers[frame];
      stacks_[std::move(frames)].*side += scale * static_cast<double>(sample.values[column]);
    }
    total_.*side = scale * static_cast<double>(stacks.total(column));
  }

  void write(Diff::Profile& out, const Listing& listing) && {
    set_change(*out.mutable_total(), total_);
    write_stack(out);
    const auto rank = [&](const Function& function) {
      const double flat = function.flat.change();
      const double cumulative = function.cumulative.change();
      return listing.ranking == Ranking::kFlat ? std::pair{flat, cumulative}
                                               : std::pair{cumulative, flat};
    };
    std::ranges::stable_sort(functions_, std::greater{}, [&](const Function& function) {
      const auto [first, second] = rank(function);
      return std::pair{std::abs(first), std::abs(second)};
    });
    for (const Function& function : functions_) {
      const double change = rank(function).first;
      if (change == 0) break;
      auto& list = *(change > 0 ? out.mutable_grew() : out.mutable_shrank());
      if (static_cast<std::size_t>(list.size()) == listing.most_functions) continue;
      Diff::Function& row = *list.Add();
      row.set_name(function.name);
      set_change(*row.mutable_flat(), function.flat);
      set_change(*row.mutable_cumulative(), function.cumulative);
    }
  }

 private:
  struct Function {
    std::string name;
    Pair flat;
    Pair cumulative;
  };

  std::uint32_t number(const std::string& name) {
    const auto [known, is_new] = numbers_.try_emplace(name, functions_.size());
    if (is_new) functions_.push_back({name});
    return known->second;
  }

  // The site of a leak may be a shared helper, so the whole stack is shown too.
  void write_stack(Diff::Profile& out) const {
    const auto most = std::ranges::max_element(
        stacks_, {}, [](const auto& entry) { return entry.second.change(); });
    if (most == stacks_.end() || most->second.change() <= 0) return;
    for (const std::uint32_t frame : most->first) out.add_stack(functions_[frame].name);
    set_change(*out.mutable_stack_value(), most->second);
  }

  std::unordered_map<std::string, std::uint32_t> numbers_;
  std::vector<Function> functions_;
  std::map<std::vector<std::uint32_t>, Pair> stacks_;
  Pair total_;
};

// One input's version of a profile.
struct Side {
  std::string_view age;  // "old" or "new"
  const manifest::Profile& entry;
  pprof::Profile& message;
  std::ptrdiff_t bundles;  // how many bundles were merged into it

  [[nodiscard]] bool covers_window() const {
    if (entry.has_covers()) return entry.covers() == "window";
    return kind_named(entry.name()).has_length() || message.duration_nanos() > 0;
  }

  // Memory and waits are charged to their sites, and not to the allocator or the lock.
  [[nodiscard]] Stacks stacks() const {
    Stacks stacks = stacks_of(message);
    if (kind_named(entry.name()).needs == ProfileKind::Needs::kCpuSource) return stacks;
    const SiteFinder sites{stacks};
    for (Stacks::Sample& sample : stacks.samples) {
      auto& frames = sample.frames;
      frames.erase(frames.begin(), frames.end() - std::ssize(sites.from_site(frames)));
    }
    return stacks;
  }
};

// Throws Mismatch if there is nothing to compare.
Side side_of(Contents& contents, const std::string& name, std::string_view age) {
  const auto& entries = contents.manifest.profiles();
  const auto entry = std::ranges::find(entries, name, &manifest::Profile::name);
  const auto found = contents.profiles.find(name);
  if (entry == entries.end() || found == contents.profiles.end()) {
    const bool has_reason = entry != entries.end() && entry->has_reason();
    throw Mismatch{fmt::format("the {} one lacks it{}{}", age, has_reason ? ": " : "",
                               has_reason ? entry->reason() : "")};
  }
  PackedProfile& message = found->second.message;
  if (!message) throw Mismatch{"it is no pprof profile"};
  const auto has_it = [&](const manifest::Source& source) {
    return std::ranges::count(source.profiles(), name) > 0;
  };
  const auto bundles = std::ranges::count_if(contents.manifest.sources(), has_it);
  return {age, *entry, *message, std::max<std::ptrdiff_t>(bundles, 1)};
}

void set_scale(Diff::Profile& out, const Side& before, const Side& after) {
  out.set_scale(1);
  if (before.covers_window() != after.covers_window()) {
    out.add_notes(fmt::format("only the {} one covers a window of time, so they differ in kind",
                              before.covers_window() ? before.age : after.age));
  }
  if (!before.covers_window() || !after.covers_window()) {
    // Without scaling, a merge of three hosts would seem triple that of one.
    if (before.bundles == after.bundles) return;
    out.set_scale(static_cast<double>(after.bundles) / static_cast<double>(before.bundles));
    out.add_notes(fmt::format("the old values are scaled from a sum of {} to one of {}",
                              counted(before.bundles, "bundle"), after.bundles));
    return;
  }
  const auto old_ns = static_cast<double>(before.message.duration_nanos());
  const auto new_ns = static_cast<double>(after.message.duration_nanos());
  if (old_ns <= 0 || new_ns <= 0) {
    out.add_notes("not scaled to equal time, because a window's length is unknown");
    return;
  }
  out.set_scale(new_ns / old_ns);
  if (std::abs(out.scale() - 1) < 0.01) return;
  out.add_notes(fmt::format("the old values are scaled from a window of {} to one of {}",
                            value_text(old_ns, "nanoseconds"), value_text(new_ns, "nanoseconds")));
}

// Modules that have unnamed frames and differ in build, so that offsets cannot be matched.
std::set<std::string> rebuilt_without_names(const Side& before, const Side& after) {
  std::map<std::string, std::set<std::string>> builds;
  std::set<std::string> unnamed;
  for (const pprof::Profile* profile : {&before.message, &after.message}) {
    for (const pprof::Mapping& mapping : profile->mapping()) {
      builds[std::string{file_name_of(text_at(*profile, mapping.filename()))}].insert(
          text_at(*profile, mapping.build_id()));
    }
    for (const pprof::Function& function : profile->function()) {
      if (const auto module = module_of_unnamed(text_at(*profile, function.name()))) {
        unnamed.emplace(*module);
      }
    }
  }
  std::erase_if(unnamed, [&](const std::string& module) { return builds[module].size() < 2; });
  return unnamed;
}

void add_cautions(Diff::Profile& out, const Side& before, const Side& after, bool is_one_process) {
  for (const Side* side : {&before, &after}) {
    if (side->entry.status() != "partial") continue;
    out.add_notes(fmt::format("the {} one is partial: {}", side->age, side->entry.reason()));
  }
  if (before.entry.estimated() || after.entry.estimated()) {
    out.add_notes("estimated by sampling from outside");
  }
  if (after.entry.covers() == "since_attach" && out.sample_type().starts_with("inuse_")) {
    out.add_notes("a block that replaced one from before the injection counts as growth here");
  }
  const bool accumulates = after.entry.covers().starts_with("since_") &&
                           !out.sample_type().starts_with("inuse_") &&
                           !kind_named(out.name()).shows_live_memory;
  if (accumulates && !is_one_process) {
    out.add_notes("each counts from its own process's start");
  }
  if ((before.entry.covers() == "between_bundles") != (after.entry.covers() == "between_bundles")) {
    out.add_notes("only one counts between bundles, so they differ in kind; give --repeats last");
  }
  if (out.unit() == "count" && have_different_clocks(before.message, after.message)) {
    out.add_notes("they were sampled at different rates, so their counts are not comparable");
  }
  if (const auto modules = rebuilt_without_names(before, after); !modules.empty()) {
    out.add_notes(
        fmt::format("unnamed frames of {} cannot be matched across builds; symbolize "
                    "both bundles first",
                    join(modules, ", ")));
  }
}

ColumnPair choose_column(const std::vector<ColumnPair>& shared, const Stacks& after,
                         const Listing& listing) {
  const auto wanted =
      listing.sample_type ? after.column_named(*listing.sample_type) : after.default_column;
  for (const ColumnPair& pair : shared) {
    if (wanted == static_cast<std::size_t>(pair.right)) return pair;
  }
  if (!listing.sample_type) return shared.back();
  throw Mismatch{fmt::format("they share no sample type '{}'", *listing.sample_type)};
}

Diff::Profile compare_profile(const Side& before, const Side& after, const Listing& listing,
                              bool is_one_process) {
  const std::vector<ColumnPair> shared = unify_columns(before.message, after.message);
  const Stacks stacks = after.stacks();
  const ColumnPair column = choose_column(shared, stacks, listing);
  after.message.set_default_sample_type(after.message.sample_type(column.right).type());
  Diff::Profile out;
  out.set_name(after.entry.name());
  out.set_sample_type(stacks.columns[column.right].type);
  out.set_unit(stacks.columns[column.right].unit);
  set_scale(out, before, after);
  add_cautions(out, before, after, is_one_process);

  Tally tally;
  tally.add(stacks, column.right, 1, &Pair::after);
  tally.add(before.stacks(), column.left, out.scale(), &Pair::before);
  std::move(tally).write(out, listing);
  return out;
}

// A loose profile may be named after its file, and two files are then meant as a pair.
void pair_loose_profiles(Contents& before, const Contents& after) {
  const auto is_loose = [](const Contents& contents) {
    return contents.manifest.format() == 0 && contents.manifest.profiles_size() == 1 &&
           contents.profiles.size() == 1;
  };
  if (!is_loose(before) || !is_loose(after)) return;
  auto profile = before.profiles.extract(before.profiles.begin());
  profile.key() = after.profiles.begin()->first;
  before.manifest.mutable_profiles(0)->set_name(profile.key());
  before.profiles.insert(std::move(profile));
}

void describe_input(Diff::Input& out, const Input& input) {
  const manifest::Manifest& manifest = input.contents.manifest;
  out.set_name(input.name);
  out.set_host(manifest.host());
  out.set_time(manifest.end());
  if (manifest.processes(0).pid() != 0 && manifest.sources_size() <= 1) {
    out.set_process(manifest.processes(0).name());
    out.set_pid(manifest.processes(0).pid());
  }
  out.mutable_damage()->Add(input.damage.begin(), input.damage.end());
}

// Of all the live processes, as the profiles are.
struct TreeTotals {
  explicit TreeTotals(const manifest::Manifest& manifest) : resident(resident_bytes_of(manifest)) {
    for (const manifest::Process& process : manifest.processes()) {
      if (!process.has_threads()) continue;
      ++processes;
      threads += process.threads();
      descriptors += process.descriptors();
      knows_descriptors &= process.has_descriptors();
    }
  }

  std::optional<double> resident;
  double processes = 0;
  double threads = 0;
  double descriptors = 0;
  bool knows_descriptors = true;
};

void compare_processes(Diff& diff, const manifest::Manifest& before,
                       const manifest::Manifest& after) {
  if (!diff.before().has_pid() || !diff.after().has_pid()) return;
  diff.set_same_process(identity_of(before, before.processes(0)) ==
                        identity_of(after, after.processes(0)));
  const TreeTotals was{before};
  const TreeTotals is{after};
  if (was.processes == 0 || is.processes == 0) return;
  set_change(*diff.mutable_processes(), {was.processes, is.processes});
  set_change(*diff.mutable_threads(), {was.threads, is.threads});
  if (was.knows_descriptors && is.knows_descriptors) {
    set_change(*diff.mutable_descriptors(), {was.descriptors, is.descriptors});
  }
  if (was.resident && is.resident) {
    set_change(*diff.mutable_resident_bytes(), {*was.resident, *is.resident});
    return;
  }
  Diff::Omission& omission = *diff.add_not_compared();
  omission.set_name("resident memory");
  omission.set_reason(fmt::format("the {} one does not say how much its processes share",
                                  was.resident ? "new" : "old"));
}

// Alarms are matched by kind, since the figures in their texts always differ.
void add_alarms_only_in(const manifest::Manifest& one, const manifest::Manifest& other,
                        google::protobuf::RepeatedPtrField<std::string>& out) {
  std::set<std::string> kinds;
  for (const manifest::Finding& finding : other.findings()) {
    if (is_alarm(finding)) kinds.insert(finding.kind());
  }
  for (const manifest::Finding& finding : one.findings()) {
    if (is_alarm(finding) && !kinds.contains(finding.kind())) *out.Add() = finding.text();
  }
}

void withdraw(Input& before, Input& after, const std::string& name) {
  const auto is_it = [&](const manifest::Profile& entry) { return entry.name() == name; };
  remove_profiles_if(before.contents, is_it);
  remove_profiles_if(after.contents, is_it);
}

std::vector<std::string> profile_names(const Contents& before, const Contents& after) {
  std::vector<std::string> names;
  for (const Contents* contents : {&after, &before}) {
    for (const manifest::Profile& entry : contents->manifest.profiles()) {
      if (std::ranges::count(names, entry.name()) == 0) names.push_back(entry.name());
    }
  }
  return names;
}

}  // namespace

Diff compare(Input& before, Input& after, const std::optional<std::string>& only_profile,
             const Listing& listing) {
  Diff diff;
  describe_input(*diff.mutable_before(), before);
  describe_input(*diff.mutable_after(), after);
  const manifest::Manifest& old_manifest = before.contents.manifest;
  const manifest::Manifest& new_manifest = after.contents.manifest;
  compare_processes(diff, old_manifest, new_manifest);
  add_alarms_only_in(new_manifest, old_manifest, *diff.mutable_new_alarms());
  add_alarms_only_in(old_manifest, new_manifest, *diff.mutable_ended_alarms());

  pair_loose_profiles(before.contents, after.contents);
  const std::string only = only_profile ? find_profile(after.contents, *only_profile) : "";
  for (const std::string& name : profile_names(before.contents, after.contents)) {
    if (only_profile && name != only) {
      withdraw(before, after, name);
      continue;
    }
    try {
      const Side is = side_of(after.contents, name, "new");
      const Side was = side_of(before.contents, name, "old");
      diff.mutable_profiles()->Add(compare_profile(was, is, listing, diff.same_process()));
      if (was.message.time_nanos() > 0 && is.message.time_nanos() > 0) {
        const std::int64_t apart_ns = is.message.time_nanos() - was.message.time_nanos();
        diff.set_seconds_apart(static_cast<double>(apart_ns) / 1e9);
      }
    } catch (const Mismatch& mismatch) {
      if (before.contents.profiles.contains(name) && after.contents.profiles.contains(name)) {
        withdraw(before, after, name);
        manifest::Profile& entry = *after.contents.manifest.add_profiles();
        entry.set_name(name);
        entry.set_status("unavailable");
        entry.set_reason(mismatch.what());
      }
      Diff::Omission& omission = *diff.add_not_compared();
      omission.set_name(name);
      omission.set_reason(mismatch.what());
    }
  }
  return diff;
}

}  // namespace profpack
