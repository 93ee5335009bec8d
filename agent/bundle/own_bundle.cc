#include <fmt/format.h>
#include <google/protobuf/struct.pb.h>

#include <algorithm>
#include <cctype>
#include <ranges>
#include <set>

#include "agent/bundle/bundle_forms.h"
#include "agent/bundle/foreign_frames.h"
#include "agent/bundle/profile_parser.h"
#include "agent/formats/gzip.h"
#include "agent/formats/json.h"
#include "agent/formats/message_text.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

namespace protobuf = google::protobuf;

constexpr Quota kManifestBytes{32U << 20, "32 MiB of manifest"};
constexpr Quota kManifestValues{1'000'000, "a million values in its manifest"};

bool try_parse_json(const std::string& json, protobuf::Message& message) {
  try {
    parse_json(json, message);
    return true;
  } catch (const std::runtime_error&) {
    return false;
  }
}

// A newer format may have changed any key but these two, so they are read without the schema.
void check_format(const std::string& json) {
  protobuf::Struct object;
  if (!try_parse_json(json, object)) return;
  auto& keys = *object.mutable_fields();
  const double format = keys["format"].number_value();
  if (format <= kBundleFormat) return;
  throw std::runtime_error{fmt::format(
      "it is in format {}, from profpack {}, and this version reads up to format {}; upgrade "
      "profpack, or unpack it with tar",
      format, printable(keys["version"].string_value()), kBundleFormat)};
}

// Older bundles have only the text. The function that matters there is one that lacks a name.
void recover_sentence(auto& message, const manifest::Finding::Evidence& evidence) {
  constexpr int kMostFrames = 64;
  for (const std::string& frame : evidence.stack() | std::views::take(kMostFrames)) {
    if (message.has_sentence() || !module_of_unnamed(frame)) continue;
    const std::size_t at = message.text().find(frame);
    if (at == std::string::npos) continue;
    const unsigned char next = message.text()[at + frame.size()];
    if (std::isxdigit(next) == 0) set_function(message, frame, frame);
  }
}

// Empty if it is damaged, or is some other program's.
std::optional<manifest::Manifest> parse_manifest(std::string_view bytes) {
  Quota{kManifestBytes}.spend(bytes.size());
  Quota{kManifestValues}.spend(std::ranges::count_if(
      bytes, [](char byte) { return byte == ',' || byte == '{' || byte == '['; }));
  const std::string json{without_byte_order_mark(bytes)};
  manifest::Manifest manifest;
  if (!try_parse_json(json, manifest) || manifest.format() == 0 ||
      manifest.format() > kBundleFormat) {
    check_format(json);
    return std::nullopt;
  }
  Quota{kArchiveEntries}.spend(manifest.profiles_size() + manifest.checksums_size());
  make_printable(manifest);
  for (manifest::Finding& finding : *manifest.mutable_findings()) {
    if (!finding.evidence().empty()) recover_sentence(finding, finding.evidence(0));
    for (auto& evidence : *finding.mutable_evidence()) recover_sentence(evidence, evidence);
  }
  return manifest;
}

InputFile* find_manifest(std::vector<InputFile>& files) {
  std::map<std::ptrdiff_t, std::vector<InputFile*>> by_depth;
  for (InputFile& file : files) {
    if (file_name_of(file.path) != kManifestPath) continue;
    by_depth[std::ranges::count(file.path, '/')].push_back(&file);
  }
  if (by_depth.empty()) return nullptr;
  const std::vector<InputFile*>& topmost = by_depth.begin()->second;
  if (topmost.size() > 1) {
    throw Malformed{fmt::format("it holds {} bundles, such as {}; name one of their folders",
                                topmost.size(), printable(topmost.front()->path))};
  }
  return topmost.front();
}

class BundleReader {
 public:
  BundleReader(manifest::Manifest manifest, InputFiles& input, std::string_view root)
      : reading_{{std::move(manifest)}, input.damage} {
    for (InputFile& file : input.files) {
      if (!file.path.starts_with(root)) continue;
      files_.emplace_back(file.path.substr(root.size()), &file);
      by_path_.insert(files_.back());
    }
    find_renamed_files();
  }

  Reading read() && {
    auto listed = std::move(*manifest().mutable_profiles());
    manifest().clear_profiles();
    std::set<std::string> names;
    for (manifest::Profile& entry : listed) {
      if (!is_safe_name(entry.name()) || !names.insert(entry.name()).second) {
        reading_.damage.push_back("the profile name '" + entry.name() + "' is unsafe or repeated");
        continue;
      }
      if (entry.has_path()) read_profile(entry);
      *manifest().add_profiles() = std::move(entry);
    }
    read_files();
    return std::move(reading_);
  }

 private:
  using NamedFile = std::pair<std::string, InputFile*>;

  manifest::Manifest& manifest() { return reading_.contents.manifest; }

  // People gunzip the profiles, and zip files without their folders. Neither is damage.
  void find_renamed_files() {
    std::set<std::string> listed{kManifestPath};
    for (const auto& entry : manifest().profiles()) listed.insert(entry.path());
    for (const auto& entry : manifest().checksums()) listed.insert(entry.first);
    for (const std::string& path : listed) {
      const std::string plain = path.substr(0, path.size() - (path.ends_with(".gz") ? 3 : 0));
      for (const std::string_view other :
           {std::string_view{plain}, file_name_of(path), file_name_of(plain)}) {
        if (by_path_.contains(path) || listed.contains(std::string{other})) continue;
        const auto found = by_path_.extract(std::string{other});
        if (!found) continue;
        by_path_[path] = found.mapped();
        std::ranges::find(files_, found.mapped(), &NamedFile::second)->first = path;
      }
    }
  }

  // Throws Malformed.
  ArchiveEntry take(const std::string& path) {
    const auto found = by_path_.extract(path);
    if (!found) throw Malformed{"it is missing"};
    return {path, found.mapped()->read(), found.mapped()->time};
  }

  void note_damage(const std::string& path, std::string_view what) {
    reading_.damage.push_back(fmt::format("{}: {}", printable(path), what));
  }

  void mark(manifest::Profile& entry, const char* status, const std::string& what) {
    note_damage(entry.path(), what);
    set_trouble(entry, status,
                {entry.has_reason() ? entry.reason() + "; " + what : what,
                 "get the bundle again, just as it was written"});
  }

  void read_profile(manifest::Profile& entry) {
    try {
      ArchiveEntry file = take(entry.path());
      const auto differs = [&](std::string_view bytes) {
        return entry.has_sha256() && entry.sha256() != sha256(bytes);
      };
      const bool is_gunzipped = differs(file.bytes) && !is_gzip(file.bytes);
      if (is_gunzipped) file.bytes = gzip(file.bytes);
      const bool is_changed = differs(file.bytes);
      StoredProfile stored{.time = file.time};
      if (is_timeline(entry.name())) {
        if (is_changed) throw Malformed{kChanged};
        stored.opaque = std::move(file.bytes);
      } else {
        const double total = entry.total();
        stored.message = parse_profile(file.bytes, quotas_).message;
        finish_profile(*stored.message, entry);
        // Another zlib packs the same bytes differently, and then only the total can be checked.
        if (is_changed && (!is_gunzipped || entry.total() != total)) {
          mark(entry, "partial", kChanged);
        }
      }
      reading_.contents.profiles[entry.name()] = std::move(stored);
    } catch (const Malformed& error) {
      mark(entry, "failed", error.what());
      entry.clear_path();
      entry.clear_sha256();
      entry.clear_total();
    }
  }

  // Reads the entries that are not profiles. The oldest bundles have no checksums for them.
  void read_files() {
    const auto& checksums = manifest().checksums();
    for (const auto& [path, checksum] :
         std::map<std::string, std::string>{checksums.begin(), checksums.end()}) {
      if (!by_path_.contains(path)) note_damage(path, "it is missing");
    }
    for (const auto& [path, unused] : files_) {
      const bool is_listed = checksums.contains(path);
      if (!is_listed && path != kThreadsPath) continue;
      try {
        if (!is_safe_path(path)) throw Malformed{"its path is unsafe, so it is left out"};
        ArchiveEntry file = take(path);
        if (is_listed && checksums.at(path) != sha256(file.bytes)) note_damage(path, kChanged);
        // Packing writes these anew.
        if (path == kSummaryPath || path == kReportPath || path == kManifestPath) continue;
        if (!path.starts_with("profiles/")) reading_.contents.files.push_back(std::move(file));
      } catch (const Malformed& error) {
        note_damage(path, error.what());
      }
    }
  }

  static constexpr const char* kChanged = "its checksum differs from the manifest's";

  Reading reading_;
  std::vector<NamedFile> files_;               // in order, by path from the root
  std::map<std::string, InputFile*> by_path_;  // those not yet read
  ProfileQuotas quotas_;
};

}  // namespace

std::optional<Reading> read_own_bundle(InputFiles& input) {
  InputFile* file = find_manifest(input.files);
  if (file == nullptr || input.is_loose) return std::nullopt;
  std::optional<manifest::Manifest> manifest = parse_manifest(file->read());
  if (!manifest) {
    input.damage.push_back(printable(file->path) + ": it is not a manifest that profpack wrote");
    return std::nullopt;
  }
  const std::string root = file->path.substr(0, file->path.rfind('/') + 1);
  return BundleReader{std::move(*manifest), input, root}.read();
}

Bundle read_bundle(std::string_view archive) {
  Unpacked unpacked = read_archive(std::string{archive});
  std::optional<manifest::Manifest> manifest;
  if (unpacked.damage.empty() && !unpacked.entries.empty()) {
    manifest = parse_manifest(unpacked.entries.back().bytes);
  }
  if (!manifest || manifest->processes().empty()) {
    throw std::runtime_error{"the bundle is cut short or corrupt; capture again"};
  }
  return {std::move(*manifest), std::move(unpacked.entries)};
}

bool is_safe_name(std::string_view name) {
  constexpr std::size_t kLongest = 80;
  return !name.empty() && name.size() <= kLongest && !name.starts_with('.') &&
         !name.starts_with('-') && safe_in_names(std::string{name}) == name;
}

bool is_safe_path(std::string_view path) {
  constexpr std::size_t kLongest = 155;  // ustar's room for folders
  if (path.size() > kLongest || path.starts_with('/')) return false;
  do {
    if (!is_safe_name(take_word(path, "/"))) return false;
  } while (!path.empty());
  return true;
}

}  // namespace profpack
