#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include "agent/formats/tar_file.h"
#include "proto/manifest.pb.h"

namespace profpack {

inline constexpr std::uint32_t kBundleFormat = 1;
inline constexpr const char* kSummaryPath = "summary.txt";
inline constexpr const char* kThreadsPath = "threads.txt";
inline constexpr const char* kReportPath = "report.html";
inline constexpr const char* kManifestPath = "manifest.json";

// As it is stored.
struct Bundle {
  manifest::Manifest manifest;
  std::vector<ArchiveEntry> entries;  // in order, manifest.json last
};

std::string_view profpack_version();

// The manifest's forms of a time and of a checksum.
std::string utc_text(std::chrono::system_clock::time_point time);
std::string sha256(std::string_view bytes);

// For names and marks that are saved, so its length must not change.
std::string short_hash(std::string_view bytes);

// Without decoding its profiles. Throws std::runtime_error unless it is whole.
Bundle read_bundle(std::string_view archive);

std::string profile_path(std::string_view name);

// profpack-<name>-<UTC time>-<pid>.tar.gz
std::string default_file_name(const manifest::Manifest& manifest);

}  // namespace profpack
