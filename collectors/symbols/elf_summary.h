#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace profpack {

// What an ELF file could tell about a module, read from its headers alone.
struct ElfSummary {
  struct Segment {
    std::uint64_t address = 0;  // at link time
    std::uint64_t size = 0;
    std::uint64_t file_offset = 0;  // true only in a file that has the code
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

// Where a folder such as /usr/lib/debug keeps a build's debug file, and the reverse. Each is empty
// if it is given something else, so that a forged ID leads nowhere.
inline constexpr const char* kSystemDebugFolder = "/usr/lib/debug";
std::string debug_path_of(std::string_view folder, std::string_view build_id);
std::string build_id_in(std::string_view debug_path);

}  // namespace profpack
