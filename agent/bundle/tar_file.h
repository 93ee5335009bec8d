#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace profpack {

enum class Compression : std::uint8_t { kNone, kGzip, kZstd };

struct ArchiveEntry {
  std::string path;
  std::string bytes;
  std::chrono::system_clock::time_point time;
};

// A whole tar file, with every entry owner-only.
std::string write_archive(std::span<const ArchiveEntry> entries, Compression compression);

// Of a plain tar. Throws std::runtime_error if it is damaged.
std::vector<ArchiveEntry> read_archive(std::string_view bytes);

}  // namespace profpack
