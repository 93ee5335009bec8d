#include "agent/report/pack.h"

#include <algorithm>
#include <array>
#include <optional>

#include "agent/formats/gzip.h"
#include "agent/formats/json.h"
#include "agent/report/facts.h"
#include "agent/report/html.h"
#include "agent/report/summary.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

// A file that cannot be rendered is left out with a note: the profiles matter more.
template <typename Render>
void render_into(std::vector<ArchiveEntry>& files, manifest::Manifest& manifest,
                 const std::string& path, Render render) {
  try {
    files.push_back({path, render(), std::chrono::system_clock::now()});
  } catch (const std::exception& error) {
    manifest.add_notes(path + " could not be made (" + printable(error.what()) +
                       "); profpack show makes it again");
  }
}

// Replaces those of an earlier packing.
void add_summary_and_report(Contents& contents) {
  std::erase_if(contents.files, [](const ArchiveEntry& file) {
    return file.path == kSummaryPath || file.path == kReportPath;
  });
  std::optional<ProfileSurvey> survey;
  render_into(contents.files, contents.manifest, kSummaryPath,
              [&] { return summary_text(contents, survey.emplace(survey_profiles(contents))); });
  render_into(contents.files, contents.manifest, kReportPath, [&] {
    return report_html(contents, survey ? std::move(*survey) : survey_profiles(contents));
  });
  std::ranges::stable_sort(contents.files, {}, [](const ArchiveEntry& file) {
    constexpr std::array kFirst{kSummaryPath, kThreadsPath, kReportPath};
    return std::find(kFirst.begin(), kFirst.end(), file.path) - kFirst.begin();
  });
}

}  // namespace

Bundle pack(Contents contents) {
  Bundle bundle;
  manifest::Manifest& manifest = contents.manifest;
  manifest.set_format(kBundleFormat);
  manifest.set_version(std::string{profpack_version()});
  for (manifest::Profile& entry : *manifest.mutable_profiles()) {
    const auto found = contents.profiles.find(entry.name());
    if (found == contents.profiles.end()) continue;
    const StoredProfile& stored = found->second;
    std::string bytes = stored.message ? gzip(stored.message.serialized()) : stored.opaque;
    entry.set_path(profile_path(entry.name()));
    entry.set_sha256(sha256(bytes));
    bundle.entries.push_back({entry.path(), std::move(bytes), stored.time});
  }
  add_summary_and_report(contents);
  manifest.clear_checksums();
  for (ArchiveEntry& file : contents.files) {
    (*manifest.mutable_checksums())[file.path] = sha256(file.bytes);
    bundle.entries.push_back(std::move(file));
  }
  bundle.entries.push_back({kManifestPath, to_json(manifest), std::chrono::system_clock::now()});
  bundle.manifest = std::move(manifest);
  return bundle;
}

}  // namespace profpack
