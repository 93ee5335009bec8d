#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "agent/bundle/bundle_forms.h"
#include "agent/bundle/foreign_frames.h"
#include "agent/bundle/profile_parser.h"
#include "agent/formats/profile_totals.h"
#include "collectors/base/clock.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

using namespace std::string_view_literals;

constexpr std::array kInfluxFiles{"shards.txt"sv, "stats.txt"sv, "diagnostics.txt"sv};
constexpr std::array kProfileEndings{".pb.gz"sv, ".pb"sv, ".pprof"sv, ".prof"sv, ".heap"sv};

std::size_t rank_of(std::string_view name) {
  return std::ranges::find(profile_kinds(), name, &ProfileKind::name) - profile_kinds().begin();
}

bool has(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// The file's name without extensions such as .pb.gz, and with only safe characters.
std::string stem_of(std::string_view path) {
  constexpr std::size_t kLongest = 64;
  std::string_view name = file_name_of(path);
  for (const std::string_view ending : {".gz", ".zst", ".pb", ".pprof", ".prof", ".txt", ".out"}) {
    if (name.ends_with(ending)) name.remove_suffix(ending.size());
  }
  const std::string stem = safe_in_names(std::string{name.substr(0, kLongest)});
  return is_safe_name(stem) ? stem : "profile" + stem;
}

// The contents cannot tell block from mutex, nor as text heap from allocs, so the file name does.
std::string name_for(const ParsedProfile& profile, const std::string& stem) {
  if (profile.kind == "heap") {
    const bool has_allocs = profile.message.sample_type_size() == 4;
    if (has_allocs && has(stem, "allocs")) return "allocs";
    if (stem != "allocs" && kind_named(stem).format == ProfileKind::Format::kHeap) return stem;
  }
  if (is_safe_name(profile.kind)) return profile.kind;
  if (text_at(profile.message, profile.message.sample_type(0).type()) == "contentions" &&
      has(stem, "mutex") != has(stem, "block")) {
    return has(stem, "mutex") ? "mutex" : "block";
  }
  return stem;
}

void open_on_allocations(pprof::Profile& profile) {
  for (const pprof::ValueType& type : profile.sample_type()) {
    if (text_at(profile, type.type()) == "alloc_space")
      profile.set_default_sample_type(type.type());
  }
}

// profpack repeats a profile's gaps in its comments, so they outlive the manifest.
std::string gaps_told_in(const pprof::Profile& profile) {
  constexpr std::string_view kMark = "partial: ";
  constexpr std::size_t kEnough = 1000;
  std::string gaps;
  for (const std::int64_t index : profile.comment()) {
    const std::string& comment = text_at(profile, index);
    if (!comment.starts_with(kMark) || gaps.size() > kEnough) continue;
    gaps += (gaps.empty() ? "" : "; ") + comment.substr(kMark.size());
  }
  return gaps;
}

class ForeignReader {
 public:
  explicit ForeignReader(InputFiles& input) : input_(input), reading_{.damage = input.damage} {}

  Reading read() && {
    for (InputFile& file : input_.files) add(file);
    if (contents().profiles.empty()) refuse();
    if (is_own_ && reading_.damage.empty()) reading_.damage.emplace_back("its manifest is missing");
    if (!passed_over_.empty()) {
      manifest().add_notes(fmt::format("passed over {} of its files as no profiles, such as {}",
                                       passed_over_.size(), passed_over_.front()));
    }
    auto& entries = *manifest().mutable_profiles();
    std::stable_sort(entries.pointer_begin(), entries.pointer_end(), [](auto* left, auto* right) {
      return rank_of(left->name()) < rank_of(right->name());
    });
    describe_time();
    describe_process();
    return std::move(reading_);
  }

 private:
  Contents& contents() { return reading_.contents; }
  manifest::Manifest& manifest() { return reading_.contents.manifest; }

  void add(InputFile& file) {
    const std::string_view name = file_name_of(file.path);
    try {
      if (input_.is_loose || !add_attachment(file)) add_profile(file);
    } catch (const Malformed& error) {
      if (input_.is_loose && reading_.damage.empty()) throw;
      const auto ends_name = [&](std::string_view ending) { return name.ends_with(ending); };
      if (input_.is_loose) return;
      if (!kind_named(stem_of(name)).name.empty() ||
          std::ranges::any_of(kProfileEndings, ends_name)) {
        manifest::Profile& entry = add_entry(stem_of(name), file);
        mark(entry, "failed", error.what(), file);
      } else {
        passed_over_.push_back(printable(file.path));
      }
    }
  }

  // Returns whether the file is one of those that come with the profiles of a bundle.
  bool add_attachment(InputFile& file) {
    const std::string name{file_name_of(file.path)};
    const std::size_t system = ("/" + file.path).rfind("/system/");
    std::string path;
    if (std::ranges::count(kInfluxFiles, name) > 0) {
      is_influx_ = true;
      path = "system/" + name;
    } else if (name == kThreadsPath || name == kSummaryPath || name == kReportPath) {
      is_own_ = true;
      if (name == kThreadsPath) path = name;
    } else if (system != std::string::npos && name.ends_with(".txt")) {
      path = file.path.substr(system);
    } else {
      return name == kManifestPath;
    }
    if (is_safe_path(path) &&
        std::ranges::count(contents().files, path, &ArchiveEntry::path) == 0) {
      contents().files.push_back({path, file.read(), file.time});
    }
    return true;
  }

  void add_profile(InputFile& file) {
    std::string bytes = file.read();
    const std::string stem = stem_of(file.path);
    const bool is_trace = is_go_trace(bytes) || file.path.ends_with("profiles/trace.pb.gz");
    if (is_trace && !input_.is_loose) {
      if (names_.contains("trace")) throw Malformed{"it is a second trace"};
      store(add_entry("trace", file), {.opaque = std::move(bytes), .time = file.time});
      return;
    }
    ParsedProfile parsed = parse_profile(bytes, quotas_);
    const std::string name = name_for(parsed, stem);
    if (name == "allocs" && parsed.kind != name) open_on_allocations(parsed.message);
    manifest::Profile& entry = add_entry(is_timeline(name) ? name + "-profile" : name, file);
    finish_profile(parsed.message, entry);
    if (parsed.message.duration_nanos() > 0 && !is_timeline(name) && kind_named(name).has_length())
      entry.set_covers("window");
    if (!parsed.note.empty()) manifest().add_notes(entry.name() + ": " + parsed.note);
    const std::string known_gaps = gaps_told_in(parsed.message);
    store(entry, {.message = std::move(parsed.message), .time = file.time});
    if (!known_gaps.empty()) {
      entry.set_status("partial");
      entry.set_reason(known_gaps);
    }
    if (!parsed.gap.empty()) mark(entry, "partial", parsed.gap, file);
  }

  // A second profile of a kind goes by its file's name, unless that would make it a trace.
  manifest::Profile& add_entry(std::string name, const InputFile& file) {
    const std::string stem = stem_of(file.path);
    for (int number = 1; !names_.insert(name).second; ++number) {
      name = number == 1 && !is_timeline(stem) ? stem : fmt::format("{}-{}", stem, number);
    }
    manifest::Profile& entry = *manifest().add_profiles();
    entry.set_name(name);
    return entry;
  }

  void store(manifest::Profile& entry, StoredProfile stored) {
    entry.set_path(profile_path(entry.name()));
    entry.set_status("ok");
    contents().profiles[entry.name()] = std::move(stored);
  }

  void mark(manifest::Profile& entry, const char* status, const std::string& what,
            const InputFile& file) {
    reading_.damage.push_back(input_.is_loose ? what : printable(file.path) + ": " + what);
    set_trouble(entry, status, {what, "get the file again, just as it was written"});
  }

  [[noreturn]] void refuse() const {
    if (!reading_.damage.empty()) {
      throw Malformed{"no profile in it is whole: " + reading_.damage.front() + "; get it again"};
    }
    if (input_.is_loose) throw Malformed{"it is empty; get it again"};
    if (passed_over_.empty()) throw Malformed{"it holds no profile; check the path"};
    throw Malformed{fmt::format("it holds no profile, but files such as {}; name one bundle",
                                passed_over_.front())};
  }

  void describe_time() {
    using Time = std::chrono::system_clock::time_point;
    std::vector<Time> times;
    for (auto& [name, stored] : contents().profiles) {
      if (!stored.message || stored.message->time_nanos() <= 0) continue;
      const Duration start{stored.message->time_nanos()};
      // Only the profile of a window is sure to be stamped with its start.
      const Duration length{kind_named(name).has_length() ? stored.message->duration_nanos() : 0};
      stored.time = Time{start + std::clamp(length, 0ns, Duration::max() - start)};
      times.insert(times.end(), {Time{start}, stored.time});
    }
    if (times.empty()) return;
    manifest().set_start(utc_text(std::ranges::min(times)));
    manifest().set_end(utc_text(std::ranges::max(times)));
  }

  void describe_process() {
    manifest::Process& process = *manifest().add_processes();
    for (const manifest::Profile& entry : manifest().profiles()) {
      const pprof::Profile* message = message_of(contents(), entry.name());
      if (message != nullptr && process.name().empty()) process.set_name(program_of(*message));
    }
    if (process.name().empty()) process.set_name(is_influx_ ? "influxd" : "unknown");
  }

  InputFiles& input_;
  Reading reading_;
  ProfileQuotas quotas_;
  std::set<std::string> names_;
  std::vector<std::string> passed_over_;
  bool is_own_ = false;
  bool is_influx_ = false;
};

}  // namespace

Reading read_foreign_bundle(InputFiles& input) { return ForeignReader{input}.read(); }

}  // namespace profpack
