#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include "archive_writer.h"
#include "manifest.pb.h"
#include "pipeline.h"

namespace profpack {

inline constexpr std::uint32_t kBundleFormat = 1;

std::string_view profpack_version();

struct Bundle {
  manifest::Manifest manifest;
  std::vector<ArchiveEntry> entries;  // in order, manifest.json last
};

// Names and encodes the profiles, and says in the manifest what became of each.
Bundle make_bundle(const Capture& capture);

// profpack-<name>-<UTC time>-<pid>.tar.gz
std::string default_file_name(const manifest::Manifest& manifest);

}  // namespace profpack
