#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <string>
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

struct Unpacked {
  std::vector<ArchiveEntry> entries;  // the regular files that are whole, in order
  std::vector<std::string> damage;
  bool is_archive = false;  // if not, the one entry has no path, and is the input decompressed
};

// Takes tar and zip, and anything that gzip, zstd, xz or bzip2 compressed. Throws TooLarge.
Unpacked read_archive(std::string bytes);

}  // namespace profpack
