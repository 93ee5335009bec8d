// Finds the files that hold a module's debug information, where gdb would look for them.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "collectors/symbols/elf_file.h"
#include "collectors/symbols/module_symbols.h"

namespace profpack {

class DebugFileSearch {
 public:
  DebugFileSearch(const FileFinder& find_file, std::vector<std::string>& refused)
      : find_file_(find_file), refused_(refused) {}

  // By build ID, then by debug link. Null if there is none of the same build.
  std::unique_ptr<ElfFile> for_module(const ElfFile& module, const std::string& path);

  // The file that dwz moves shared DWARF into. A relative `link` starts beside the last file found.
  std::unique_ptr<ElfFile> supplement(const std::string& build_id, const std::string& link);

 private:
  template <typename Check>
  std::unique_ptr<ElfFile> first_of(const std::vector<std::string>& paths, Check is_same_build);

  const FileFinder& find_file_;
  std::vector<std::string>& refused_;
  std::string last_folder_;
};

}  // namespace profpack
