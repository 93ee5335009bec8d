#pragma once

#include <chrono>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "agent/formats/tar_file.h"
#include "collectors/base/obstacle.h"
#include "proto/manifest.pb.h"

namespace profpack {

inline constexpr std::uint32_t kBundleFormat = 1;
inline constexpr const char* kSummaryPath = "summary.txt";
inline constexpr const char* kThreadsPath = "threads.txt";
inline constexpr const char* kReportPath = "report.html";
inline constexpr const char* kManifestPath = "manifest.json";
inline constexpr const char* kAttachmentsFolder = "attachments/";

// A bundle as it is stored, with its entries encoded.
struct Bundle {
  manifest::Manifest manifest;
  std::vector<ArchiveEntry> entries;  // in order, manifest.json last
};

std::string_view profpack_version();

// The manifest's forms of a time and of a checksum.
std::string utc_text(std::chrono::system_clock::time_point time);
std::string sha256(std::string_view bytes);

// The manifest of a capture that begins on this host, before it has processes or profiles.
manifest::Manifest new_manifest(std::chrono::system_clock::time_point start,
                                const std::map<std::string, std::string>& tags);

// It goes into saved file names and gzip headers, so its length must not change.
std::string short_hash(std::string_view bytes);

// Without decoding its profiles. Throws std::runtime_error unless it is whole.
Bundle read_bundle(std::string_view archive);

std::string profile_path(std::string_view name);

// The start, as in 20260102T030405Z.
std::string compact_start(const manifest::Manifest& manifest);
// With an underscore for all but letters, digits, dashes and dots.
std::string safe_in_names(std::string text);

// profpack-<name>-<UTC time>-<pid>.tar.gz
std::string default_file_name(const manifest::Manifest& manifest);

// Stands for the function in a rule's text. It is too long to be a thread's or a process's name.
inline constexpr std::string_view kFunction = "{the function's name}";

// A finding, or a piece of its evidence, keeps the function that its text names as data. This draws
// the text with `function`. The first call splits the text at `placeholder`.
template <typename Message>
Message& set_function(Message& message, const std::string& function,
                      std::string_view placeholder = kFunction) {
  if (!message.has_sentence()) {
    const std::size_t at = message.text().find(placeholder);
    if (at == std::string::npos) return message;
    message.mutable_sentence()->set_before(message.text().substr(0, at));
    message.mutable_sentence()->set_after(message.text().substr(at + placeholder.size()));
  }
  message.mutable_sentence()->set_function(function);
  message.set_text(message.sentence().before() + function + message.sentence().after());
  return message;
}

// Marks a profile as partial, unavailable or failed.
void set_trouble(manifest::Profile& entry, const char* status, const Obstacle& obstacle);

}  // namespace profpack
