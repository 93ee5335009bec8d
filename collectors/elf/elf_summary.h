#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace profpack {

// What an ELF file has to offer for symbolizing, from its headers alone.
struct ElfSummary {
  struct Segment {
    std::uint64_t address = 0;  // at link time
    std::uint64_t size = 0;
    std::uint64_t file_offset = 0;  // meaningless in a debug file
  };

  std::string build_id;   // in hex; may be empty
  bool is_fixed = false;  // it runs at its link-time addresses
  bool has_code = false;  // unlike a debug file
  bool has_dwarf = false;
  bool has_symbol_table = false;
  std::vector<Segment> code_segments;
};

// Empty unless it is an ELF file.
std::optional<ElfSummary> summarize_elf(int fd);

// From a build ID to its debug file's path under a folder such as /usr/lib/debug, and back. Both
// give an empty string for an invalid ID, so that a forged one cannot name another path.
inline constexpr const char* kSystemDebugFolder = "/usr/lib/debug";
std::string debug_path_of(std::string_view folder, std::string_view build_id);
std::string build_id_in(std::string_view debug_path);

}  // namespace profpack
