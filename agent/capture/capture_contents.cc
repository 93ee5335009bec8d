#include "agent/capture/capture_contents.h"

#include <fmt/format.h>
#include <malloc.h>

#include <algorithm>

#include "agent/capture/attachments.h"
#include "agent/encoding/profile_encoder.h"
#include "agent/findings/finding.h"
#include "agent/findings/live_findings.h"
#include "agent/formats/gzip.h"
#include "agent/formats/profile_totals.h"
#include "agent/privacy/anonymize.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

std::uint32_t clamped(std::uint64_t number) {
  return static_cast<std::uint32_t>(std::min<std::uint64_t>(number, UINT32_MAX));
}

void set_obstacles(manifest::Profile& entry, std::span<const Obstacle> obstacles) {
  constexpr std::size_t kMostTold = 8;
  std::vector<std::string_view> reasons;
  std::vector<std::string_view> remedies;
  for (const Obstacle& obstacle : obstacles.first(std::min(obstacles.size(), kMostTold))) {
    reasons.push_back(obstacle.reason);
    if (std::ranges::count(remedies, obstacle.remedy) == 0) remedies.push_back(obstacle.remedy);
  }
  if (obstacles.size() > kMostTold) reasons.emplace_back("and more");
  entry.set_reason(printable(join(reasons, "; ")));
  entry.set_remedy(printable(join(remedies, "; ")));
}

StoredProfile encode(const RawProfile& raw, Symbolizer& symbolizer, manifest::Profile& entry) {
  if (raw.trace) {
    entry.set_total(static_cast<double>(raw.trace->events));
    entry.set_unit("events");
    return {.opaque = gzip(encode_trace(*raw.trace, symbolizer))};
  }
  EncodedProfile encoded = encode_profile(raw, symbolizer);
  if (encoded.rooted) entry.set_rooted(*encoded.rooted);
  if (encoded.named) entry.set_named(*encoded.named);
  if (encoded.inferred > 0) entry.set_inferred(encoded.inferred.value_or(0));
  const pprof::Profile& tables = encoded.message.tables();
  const int column = shown_column(tables);
  entry.set_total(total_of(encoded.message, column));
  entry.set_unit(text_at(tables, tables.sample_type(column).unit()));
  return {.message = std::move(encoded.message)};
}

void note_32_bit_code(RawProfile& profile) {
  const auto has_it = [](const RawSample& sample) {
    const auto& frames = sample.stack.frames;
    return !frames.empty() && frames.back().module->image &&
           frames.back().module->image->is_32_bit();
  };
  if (std::ranges::none_of(profile.samples, has_it)) return;
  add_gap(profile, {"a 32-bit process has only its leaf functions, with no callers",
                    "build it for 64 bits, or ask gdb for its stacks"});
}

void describe_profile(const RawProfile& raw, manifest::Profile& entry) {
  entry.set_source(raw.source);
  entry.set_covers(raw.covers);
  for (const ValueType& type : raw.shape.sample_types) entry.add_sample_types(type.type);
  entry.set_lost(clamped(raw.lost));
  if (raw.is_estimate) entry.set_estimated(true);
  if (raw.is_contradicted) entry.set_contradicted(true);
  if (!raw.gaps.empty()) set_obstacles(entry, raw.gaps);
}

void describe_capture(manifest::Manifest& manifest, const Capture& capture) {
  manifest.set_end(utc_text(capture.end));
  manifest.set_cancelled(capture.was_cancelled);
  for (const auto& member : capture.session->tree().members()) {
    manifest::Process& process = *manifest.add_processes();
    process.set_pid(member->pid());
    process.set_name(printable(member->label().name));
    process.set_ended(member->has_ended());
  }
  if (capture.session->tree().root().has_restarted_probe()) {
    manifest.add_notes("the target called exec, and the probe's figures count from there");
  }
  manifest.mutable_stops()->set_count(capture.stops.count);
  manifest.mutable_stops()->set_longest_us(clamped(capture.stops.longest / 1us));
}

void describe_process(const ProcessFacts& facts, manifest::Process& process) {
  if (facts.executable) process.set_executable(printable(*facts.executable));
  process.set_threads(clamped(facts.threads));
  if (facts.descriptors) process.set_descriptors(clamped(*facts.descriptors));
  process.set_resident_bytes(static_cast<double>(facts.resident_bytes));
  process.set_started(utc_text(facts.started));
}

void describe_package(const CodeOrigins& origins, manifest::Process& process) {
  const auto origin = origins.find(std::string{without_deleted_suffix(process.executable())});
  if (origin == origins.end() || origin->second.package.empty()) return;
  process.set_package(printable(origin->second.package));
}

// "fd 7, a socket" becomes "fd 7, a socket, 10.0.0.5:5432".
void name_awaited_descriptors(RawProfile& threads, const std::map<pid_t, Descriptor>& awaited) {
  for (RawSample& thread : threads.samples) {
    const auto found = awaited.find(thread.owner.tid);
    if (found == awaited.end()) continue;
    const Descriptor& descriptor = found->second;
    std::vector<Label> labels{thread.labels.begin(), thread.labels.end()};
    for (Label& label : labels) {
      if (label.key != "waits_for") continue;
      auto& object = std::get<std::string>(label.value);
      if (object.empty()) object = fmt::format("fd {}", descriptor.number);
      object += ", " + descriptor.name;
    }
    thread.labels = std::move(labels);
  }
}

bool is_thread_dump(const Outcome& outcome) {
  return kind_named(outcome.name).needs == ProfileKind::Needs::kStacks;
}

void describe_system(const SystemFacts& seen, manifest::Manifest& manifest) {
  manifest::System& system = *manifest.mutable_system();
  system.set_kernel(printable(seen.host.kernel));
  system.set_distribution(printable(seen.distribution));
  system.set_cpu(printable(seen.host.cpu));
  system.set_cpus(seen.host.cpus);
  system.set_memory_bytes(static_cast<double>(seen.host.memory_bytes));
  for (manifest::Process& process : *manifest.mutable_processes()) {
    const auto facts = std::ranges::find(seen.processes, process.pid(),
                                         [](const ProcessFacts& one) { return one.label.pid; });
    if (facts != seen.processes.end()) describe_process(*facts, process);
    if (const auto origins = seen.origins.find(process.pid()); origins != seen.origins.end()) {
      describe_package(origins->second, process);
    }
    if (const auto given = seen.arguments.find(process.pid()); given != seen.arguments.end()) {
      for (const std::string& argument : given->second) process.add_args(printable(argument));
    }
  }
  for (const std::string& advice : seen.runtime_advice) manifest.add_notes(advice);
  for (const std::string& note : seen.notes) manifest.add_notes(printable(note));
}

void add_system_facts(Contents& contents, const Capture& capture, Symbolizer& symbolizer) {
  const SystemFacts& seen = *capture.system;
  manifest::Manifest& manifest = contents.manifest;
  describe_system(seen, manifest);
  survive(manifest, "system/", [&] {
    std::ranges::move(system_files(seen, capture.end), std::back_inserter(contents.files));
  });
  survive(manifest, "the split of memory", [&] {
    if (!seen.memory.empty())
      *manifest.mutable_memory() = split_memory(seen.memory, capture.outcomes);
  });
  add_live_findings({capture.outcomes, capture.session->tree().root().label(), capture.stops.count,
                     seen, symbolizer, manifest});
}

}  // namespace

void add_outcome(Contents& contents, const Outcome& outcome, Symbolizer& symbolizer) {
  manifest::Profile& entry = *contents.manifest.add_profiles();
  entry.set_name(std::string{outcome.name});
  entry.set_status(std::string{outcome.status()});
  entry.set_collect_ms(clamped(outcome.elapsed / 1ms));
  if (!outcome.profile) {
    set_obstacles(entry, {&outcome.why_not, 1});
    return;
  }
  try {
    const std::string note = printable(outcome.profile->note);
    if (!note.empty() && std::ranges::count(contents.manifest.notes(), note) == 0) {
      contents.manifest.add_notes(note);
    }
    StoredProfile stored = encode(*outcome.profile, symbolizer, entry);
    stored.time = outcome.end;
    contents.profiles[entry.name()] = std::move(stored);
    describe_profile(*outcome.profile, entry);
  } catch (const std::exception& error) {
    entry.set_status("failed");
    set_obstacles(entry, std::array{Obstacle{fmt::format("cannot encode it: {}", error.what()),
                                             "free some memory, and capture again"}});
  }
}

Contents contents_of(Capture capture, SymbolCache& symbols) {
  Contents contents{new_manifest(capture.start, capture.tags)};
  describe_capture(contents.manifest, capture);
  Symbolizer symbolizer{symbols};
  for (Outcome& outcome : capture.outcomes) {
    if (outcome.profile) note_32_bit_code(*outcome.profile);
    if (capture.system && outcome.profile && is_thread_dump(outcome)) {
      name_awaited_descriptors(*outcome.profile, capture.system->awaited);
    }
    add_outcome(contents, outcome, symbolizer);
  }
  for (const Outcome& outcome : capture.outcomes) {
    if (!outcome.profile) continue;
    if (is_thread_dump(outcome)) {
      contents.files.push_back(
          {kThreadsPath, thread_dump_text(*outcome.profile, symbolizer), outcome.end});
    }
    for (const auto& [path, text] : outcome.profile->attachments) {
      contents.files.push_back({path, text, outcome.end});
    }
  }
  if (capture.system) add_system_facts(contents, capture, symbolizer);
  // The collectors' threads allocated these, so this thread could not reuse the memory.
  capture.outcomes.clear();
  malloc_trim(0);
  if (capture.system) {
    survive(contents.manifest, "a finding", [&] { find_recent_spikes(contents); });
    add_profile_findings(contents);
  }
  for (const std::string& note : symbolizer.notes()) contents.manifest.add_notes(printable(note));
  attach(contents, capture.attachments);
  if (capture.anonymizes) {
    anonymize(contents, capture.system ? capture.system->identities : Identities{});
  }
  return contents;
}

}  // namespace profpack
