#include "bundle.h"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <nettle/sha2.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cmath>

#include "gzip.h"
#include "json.h"
#include "profile_encoder.h"
#include "text.h"
#include "thread_text.h"
#include "trace_encoder.h"

namespace profpack {
namespace {

using std::chrono::system_clock;

constexpr const char* kManifestPath = "manifest.json";

std::string utc(system_clock::time_point time) {
  return fmt::format("{:%FT%TZ}", fmt::gmtime(system_clock::to_time_t(time)));
}

std::string host_name() {
  utsname system{};
  uname(&system);
  return printable(system.nodename);
}

std::string sha256(std::string_view bytes) {
  sha256_ctx context{};
  sha256_init(&context);
  sha256_update(&context, bytes.size(), reinterpret_cast<const std::uint8_t*>(bytes.data()));
  std::array<std::uint8_t, SHA256_DIGEST_SIZE> digest{};
  sha256_digest(&context, digest.size(), digest.data());
  return to_hex(std::as_bytes(std::span{digest}));
}

std::uint32_t clamped(std::uint64_t number) {
  return static_cast<std::uint32_t>(std::min<std::uint64_t>(number, UINT32_MAX));
}

// Down, so that 1 means all.
double to_four_places(double share) { return std::floor(share * 1e4) / 1e4; }

void set_obstacles(manifest::Profile& entry, std::span<const Obstacle> obstacles) {
  constexpr std::size_t kMostTold = 8;
  std::vector<std::string_view> reasons;
  std::vector<std::string_view> remedies;
  for (const Obstacle& obstacle : obstacles.first(std::min(obstacles.size(), kMostTold))) {
    reasons.push_back(obstacle.reason);
    if (std::ranges::count(remedies, obstacle.remedy) == 0) remedies.push_back(obstacle.remedy);
  }
  if (obstacles.size() > kMostTold) reasons.emplace_back("and more");
  entry.set_reason(printable(fmt::format("{}", fmt::join(reasons, "; "))));
  entry.set_remedy(printable(fmt::format("{}", fmt::join(remedies, "; "))));
}

// The sum of the column that pprof opens on.
void set_total(manifest::Profile& entry, const RawProfile& raw) {
  const auto& types = raw.shape.sample_types;
  const auto shown = std::ranges::find(types.begin(), types.end() - 1,
                                       raw.shape.default_sample_type, &ValueType::type);
  double total = 0;
  for (const RawSample& sample : raw.samples) {
    total += static_cast<double>(sample.values[shown - types.begin()]);
  }
  entry.set_total(total);
  entry.set_unit(shown->unit);
}

std::string encode(const RawProfile& raw, Symbolizer& symbolizer, manifest::Profile& entry) {
  if (raw.trace) {
    entry.set_total(static_cast<double>(raw.trace->events));
    entry.set_unit("events");
    return encode_trace(*raw.trace, symbolizer);
  }
  const EncodedProfile encoded = encode_profile(raw, symbolizer);
  if (encoded.rooted) entry.set_rooted(to_four_places(*encoded.rooted));
  if (encoded.named) entry.set_named(to_four_places(*encoded.named));
  set_total(entry, raw);
  return encoded.message.SerializeAsString();
}

std::string pack_profile(const RawProfile& raw, Symbolizer& symbolizer, manifest::Profile& entry) {
  std::string bytes = gzip(encode(raw, symbolizer, entry));
  entry.set_path(fmt::format("profiles/{}.pb.gz", entry.name()));

  entry.set_source(raw.source);
  entry.set_covers(raw.covers);
  for (const ValueType& type : raw.shape.sample_types) entry.add_sample_types(type.type);
  entry.set_lost(clamped(raw.lost));
  if (raw.is_estimate) entry.set_estimated(true);
  entry.set_sha256(sha256(bytes));
  if (!raw.gaps.empty()) set_obstacles(entry, raw.gaps);
  return bytes;
}

void add_outcome(Bundle& bundle, const Outcome& outcome, Symbolizer& symbolizer) {
  manifest::Profile& entry = *bundle.manifest.add_profiles();
  entry.set_name(std::string{outcome.name});
  entry.set_status(std::string{outcome.status()});
  entry.set_collect_ms(clamped(outcome.elapsed / 1ms));
  if (!outcome.profile) {
    set_obstacles(entry, {&outcome.why_not, 1});
    return;
  }
  try {
    if (!outcome.profile->note.empty()) bundle.manifest.add_notes(printable(outcome.profile->note));
    std::string bytes = pack_profile(*outcome.profile, symbolizer, entry);
    bundle.entries.push_back({entry.path(), std::move(bytes), outcome.end});
  } catch (const std::exception& error) {
    entry.set_status("failed");
    set_obstacles(entry, std::array{Obstacle{fmt::format("cannot encode it: {}", error.what()),
                                             "free some memory, and capture again"}});
  }
}

void describe_capture(manifest::Manifest& manifest, const Capture& capture) {
  manifest.set_format(kBundleFormat);
  manifest.set_version(std::string{profpack_version()});
  manifest.set_host(host_name());
  manifest.set_start(utc(capture.start));
  manifest.set_end(utc(capture.outcomes.back().end));
  manifest.set_cancelled(capture.was_cancelled);
  for (const auto& [key, value] : capture.tags) {
    (*manifest.mutable_tags())[printable(key)] = printable(value);
  }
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

}  // namespace

std::string_view profpack_version() { return PROFPACK_VERSION; }

Bundle make_bundle(const Capture& capture, SymbolCache& symbols) {
  Bundle bundle;
  describe_capture(bundle.manifest, capture);
  Symbolizer symbolizer{symbols};
  for (const Outcome& outcome : capture.outcomes) add_outcome(bundle, outcome, symbolizer);
  for (const Outcome& outcome : capture.outcomes) {
    if (outcome.name == "goroutine" && outcome.profile) {
      bundle.entries.push_back(
          {"threads.txt", thread_dump_text(*outcome.profile, symbolizer), outcome.end});
    }
  }
  for (const std::string& note : symbolizer.notes()) bundle.manifest.add_notes(printable(note));
  bundle.entries.push_back({kManifestPath, to_json(bundle.manifest), system_clock::now()});
  return bundle;
}

Bundle read_bundle(std::string_view archive) {
  Bundle bundle{.entries = read_archive(archive)};
  if (bundle.entries.empty() || bundle.entries.back().path != kManifestPath) {
    throw std::runtime_error{"the bundle is cut short: it has no manifest"};
  }
  parse_json(bundle.entries.back().bytes, bundle.manifest);
  if (bundle.manifest.processes().empty()) {
    throw std::runtime_error{"the bundle's manifest names no process"};
  }
  return bundle;
}

std::string default_file_name(const manifest::Manifest& manifest) {
  const manifest::Process& root = manifest.processes(0);
  std::string time = manifest.start();
  std::erase_if(time, [](char letter) { return letter == '-' || letter == ':'; });
  std::string name = fmt::format("profpack-{}-{}-{}.tar.gz", root.name(), time, root.pid());
  std::ranges::replace_if(
      name,
      [](unsigned char letter) {
        return std::isalnum(letter) == 0 && letter != '-' && letter != '.';
      },
      '_');
  return name;
}

}  // namespace profpack
