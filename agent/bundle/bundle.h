#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include "manifest.pb.h"
#include "pipeline.h"
#include "symbol_cache.h"
#include "tar_file.h"

namespace profpack {

inline constexpr std::uint32_t kBundleFormat = 1;

std::string_view profpack_version();

struct Bundle {
  manifest::Manifest manifest;
  std::vector<ArchiveEntry> entries;  // in order, manifest.json last
};

// Names and encodes the profiles, and says in the manifest what became of each.
Bundle make_bundle(const Capture& capture, SymbolCache& symbols);

// Of a plain tar. Throws std::runtime_error unless it is whole.
Bundle read_bundle(std::string_view archive);

// profpack-<name>-<UTC time>-<pid>.tar.gz
std::string default_file_name(const manifest::Manifest& manifest);

}  // namespace profpack
