#include "agent/analysis/merger.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "agent/findings/finding.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

constexpr std::size_t kMostNotes = 20;

// Only the file's name: its folders could reveal private paths.
std::string source_name(const std::string& path) {
  const std::filesystem::path normal = std::filesystem::path{path}.lexically_normal();
  return printable((normal.has_filename() ? normal : normal.parent_path()).filename().string());
}

manifest::Source source_of(const Input& input) {
  const manifest::Manifest& manifest = input.contents.manifest;
  manifest::Source source;
  source.set_name(source_name(input.name));
  source.set_host(manifest.host());
  source.set_start(manifest.start());
  source.set_end(manifest.end());
  *source.mutable_tags() = manifest.tags();
  for (const manifest::Process& process : manifest.processes()) {
    if (process.pid() != 0) source.add_pids(process.pid());
  }
  return source;
}

// A manifest must stay within what a reader takes, however large the fleet.
void keep_readable(manifest::Manifest& manifest) {
  constexpr std::size_t kMostBytes = 4 << 20;
  constexpr int kKept = 1000;
  if (manifest.ByteSizeLong() <= kMostBytes) return;
  auto& findings = *manifest.mutable_findings();
  for (int at = kKept; at < findings.size(); ++at) findings[at].clear_evidence();
  auto& processes = *manifest.mutable_processes();
  processes.erase(processes.begin() + std::min(processes.size(), kKept), processes.end());
  for (manifest::Source& source : *manifest.mutable_sources()) {
    source.mutable_pids()->Truncate(std::min(source.pids_size(), 1));
    source.clear_tags();
  }
  manifest.add_notes(fmt::format(
      "to keep the manifest small, it has only {0} processes, evidence for only {0} findings, and "
      "no tags of the sources",
      kKept));
}

}  // namespace

void Merger::add(Input input, bool is_deduplicated) {
  Contents& contents = input.contents;
  const manifest::Manifest& manifest = contents.manifest;
  manifest::Source source = source_of(input);
  google::protobuf::RepeatedPtrField<manifest::Source> inner = manifest.sources();
  for (const manifest::Profile& entry : manifest.profiles()) {
    MergedProfile& merged = profile_named(entry.name());
    const auto found = contents.profiles.find(entry.name());
    if (found == contents.profiles.end()) {
      merged.add_absence({entry.reason(), entry.remedy()});
      continue;
    }
    PackedProfile& message = found->second.message;
    if (!message) {
      merged.add_absence({"timelines cannot be added up", "open the trace of each input"});
      continue;
    }
    const double weight =
        kind_named(entry.name()).has_length() ? static_cast<double>(message->duration_nanos()) : 1;
    if (merged.add(source.name(), manifest, entry, std::move(*message), is_deduplicated)) {
      weigh_hosts(manifest, entry.name(), weight);
      source.add_profiles(entry.name());
    } else {
      const auto is_it = [&](const std::string& name) { return name == entry.name(); };
      for (manifest::Source& each : inner) erase_where(each.mutable_profiles(), is_it);
    }
    contents.profiles.erase(found);
  }
  add_header(manifest);
  add_processes(manifest);
  add_findings(manifest);
  for (const std::string& note : manifest.notes()) add_note(note);
  if (inner.empty()) inner.Add(std::move(source));
  manifest_.mutable_sources()->MergeFrom(inner);

  has_files_ = has_files_ || !contents.files.empty();
  only_input_ = ++added_ == 1 ? std::optional{std::move(contents)} : std::nullopt;
}

void Merger::add_baseline(Contents contents) {
  only_input_.reset();
  for (auto& [name, stored] : contents.profiles) {
    if (auto& message = stored.message) {
      profile_named(name).add_baseline(contents.manifest.host(), std::move(*message));
    }
  }
}

// An earlier merge does not say how long each host's windows were, so they count as equal.
void Merger::weigh_hosts(const manifest::Manifest& manifest, const std::string& name,
                         double weight) {
  if (manifest.sources().empty()) weights_[name][manifest.host()] += weight;
  std::vector<std::string> hosts;
  for (const manifest::Source& source : manifest.sources()) {
    if (std::ranges::count(source.profiles(), name) > 0) hosts.push_back(source.host());
  }
  for (const std::string& host : hosts) {
    weights_[name][host] +=
        kind_named(name).has_length() ? weight / static_cast<double>(hosts.size()) : 1;
  }
}

void Merger::skip(const std::string& name, const std::string& reason) {
  manifest::Source& source = *manifest_.add_sources();
  source.set_name(source_name(name));
  std::string text = printable(reason);
  for (std::size_t at = 0; !name.empty() && (at = text.find(name, at)) != std::string::npos;) {
    text.replace(at, name.size(), source.name());
    at += std::max<std::size_t>(source.name().size(), 1);
  }
  source.set_skipped(text);
  ++skipped_;
}

bool Merger::is_complete() const {
  return skipped_ == 0 && std::ranges::none_of(profiles_, [](const auto& entry) {
           return entry.second.has_refused_any();
         });
}

Contents Merger::finish() && {
  Contents contents{.manifest = std::move(manifest_)};
  manifest::Manifest& manifest = contents.manifest;
  add_cautions(manifest);
  for (const std::string& name : order_) {
    if (only_input_ && only_input_->profiles.contains(name)) {
      const auto& entries = only_input_->manifest.profiles();
      *manifest.add_profiles() = *std::ranges::find(entries, name, &manifest::Profile::name);
      contents.profiles.insert(only_input_->profiles.extract(name));
    } else {
      std::move(profiles_.at(name)).write_to(contents, name);
    }
  }
  if (only_input_) {
    contents.files = std::move(only_input_->files);
  } else {
    manifest.clear_cause();
    manifest.clear_death();
    manifest.clear_memory();
    manifest.clear_system();
    if (has_files_) {
      manifest.add_notes(
          "threads.txt and system/ describe one capture, and are left out, as are any attachments");
    }
  }
  manifest.mutable_notes()->Add(notes_.begin(), notes_.end());
  std::move(crashes_).write_to(manifest);
  for (manifest::Finding& finding : host_findings_) {
    // With a single host, the findings about the merged profiles repeat these.
    if (is_profile_finding(finding.kind()) && (!finding.has_host() || !manifest.host().empty()))
      continue;
    *manifest.add_findings() = std::move(finding);
  }
  add_odd_hosts(contents, weights_);
  add_profile_findings(contents);
  keep_readable(manifest);
  return contents;
}

void Merger::add_cautions(manifest::Manifest& manifest) const {
  constexpr std::size_t kMostNames = 5;
  if (skipped_ > 0) {
    manifest.add_notes(fmt::format("{} of {} inputs could not be read whole, and are left out",
                                   skipped_, added_ + skipped_));
  }
  if (programs_.size() > 1) {
    const auto end = std::ranges::next(programs_.begin(), kMostNames, programs_.end());
    manifest.add_notes(fmt::format("the inputs are of {} different programs: {}{}",
                                   programs_.size(), fmt::join(programs_.begin(), end, ", "),
                                   end != programs_.end() ? ", ..." : ""));
  }
  if (anonymized_ > 1) {
    manifest.add_notes(
        "anonymized bundles all name their host alike, so processes of different hosts with one "
        "pid and start count as one");
  }
}

// Keeps what all the inputs agree on, and the span of their times.
void Merger::add_header(const manifest::Manifest& manifest) {
  if (added_ == 0) {
    auto skipped = std::move(*manifest_.mutable_sources());
    manifest_ = manifest;
    *manifest_.mutable_sources() = std::move(skipped);
    manifest_.clear_processes();
    manifest_.clear_profiles();
    manifest_.clear_findings();
    manifest_.clear_notes();
    return;
  }
  if (manifest_.host() != manifest.host()) manifest_.clear_host();
  if (!manifest.start().empty() &&
      (manifest_.start().empty() || manifest.start() < manifest_.start())) {
    manifest_.set_start(manifest.start());
  }
  if (manifest.end() > manifest_.end()) manifest_.set_end(manifest.end());
  if (!manifest.anonymized()) manifest_.clear_anonymized();
  if (manifest.cancelled()) manifest_.set_cancelled(true);
  auto& tags = *manifest_.mutable_tags();
  for (auto tag = tags.begin(); tag != tags.end();) {
    const auto theirs = manifest.tags().find(tag->first);
    const bool agrees = theirs != manifest.tags().end() && theirs->second == tag->second;
    tag = agrees ? std::next(tag) : tags.erase(tag);
  }
  manifest::Stops& stops = *manifest_.mutable_stops();
  stops.set_count(stops.count() + manifest.stops().count());
  stops.set_longest_us(std::max(stops.longest_us(), manifest.stops().longest_us()));
}

void Merger::add_processes(const manifest::Manifest& manifest) {
  if (manifest.anonymized()) ++anonymized_;
  if (!manifest.processes().empty() && manifest.processes(0).pid() != 0) {
    programs_.insert(manifest.processes(0).name());
  }
  for (const manifest::Process& process : manifest.processes()) {
    if (processes_.insert(identity_of(manifest, process)).second) {
      *manifest_.add_processes() = process;
    }
  }
}

// A finding that recurs in several bundles of one process is listed once.
void Merger::add_findings(const manifest::Manifest& manifest) {
  decltype(findings_) own;
  for (manifest::Finding finding : manifest.findings()) {
    const bool is_of_sums = !manifest.sources().empty() && !finding.has_host();
    if (finding.kind() == kOddHostKind || (is_of_sums && is_profile_finding(finding.kind())))
      continue;
    if (!finding.has_host() && !manifest.host().empty()) finding.set_host(manifest.host());
    if (finding.has_crash()) {
      crashes_.add(std::move(finding), manifest);
      continue;
    }
    const int root = manifest.processes().empty() ? 0 : manifest.processes(0).pid();
    const std::tuple key{finding.host(), finding.has_pid() ? finding.pid() : root, finding.kind(),
                         finding.severity()};
    if (findings_.contains(key)) continue;
    own.insert(key);
    host_findings_.push_back(std::move(finding));
  }
  findings_.merge(own);
}

void Merger::add_note(const std::string& note) {
  if (std::ranges::count(notes_, note) != 0 || notes_.size() > kMostNotes) return;
  notes_.push_back(notes_.size() < kMostNotes ? note : "the inputs have more notes");
}

MergedProfile& Merger::profile_named(const std::string& name) {
  const auto [entry, is_new] = profiles_.try_emplace(name);
  if (is_new) order_.push_back(name);
  return entry->second;
}

}  // namespace profpack
