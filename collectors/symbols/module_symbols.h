#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "collectors/elf/file_finder.h"

namespace profpack {

struct SourceFrame {
  std::string name;         // demangled, without parameters
  std::string system_name;  // the linker's
  std::string file;
  int line = 0;
  bool is_inlined = false;
  std::uint64_t offset = 0;  // from the start of the function's symbol, if it has one
  std::string module;        // its file's name, where the caller knows it
};

// A C++ or Rust linker name as its author wrote it, without parameters. The compiler's suffixes
// for parts and copies of a function (.cold, .isra.0) are dropped, so that they add up.
std::string display_name(std::string_view symbol);

// Whether that has failed.
inline bool is_mangled(std::string_view name) {
  return name.starts_with("_Z") || name.starts_with("_RN") || name.starts_with("_RI");
}

// Names the addresses of one ELF file, from its symbol tables, DWARF and MiniDebugInfo, and from a
// debug file that is proved to be of the same build. Not thread-safe.
class ModuleSymbols {
 public:
  // `fd` is only read during this call.
  ModuleSymbols(int fd, const std::string& path, const FileFinder& find_file);
  ModuleSymbols(const ModuleSymbols&) = delete;
  ModuleSymbols& operator=(const ModuleSymbols&) = delete;
  ~ModuleSymbols();

  // For a link-time address: the innermost inlined function first, and the real one last.
  // Empty where no function's own range holds the address. One byte past a function's start
  // stands for the function as a whole, with nothing inlined: a tail call's frame may be there.
  std::vector<SourceFrame> lookup(std::uint64_t address);

  [[nodiscard]] bool has_lines() const;

  // Why its DWARF gave no lines, with the remedy. Empty if nothing went wrong.
  [[nodiscard]] std::string_view why_lines_are_lost() const;

  // About how many bytes it holds on to.
  [[nodiscard]] std::size_t footprint() const;

  // Debug files that were found, but are of another build.
  [[nodiscard]] const std::vector<std::string>& refused_files() const;

 private:
  struct Sources;
  std::unique_ptr<Sources> sources_;
};

}  // namespace profpack
