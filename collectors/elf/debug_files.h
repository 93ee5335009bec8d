#pragma once

#include <memory>
#include <string>
#include <vector>

#include "collectors/elf/elf_file.h"
#include "collectors/elf/file_finder.h"

namespace profpack {

// Finds the files that hold a module's debug information, where gdb would look for them.
class DebugFileSearch {
 public:
  DebugFileSearch(FileFinder find_file, std::vector<std::string>& refused)
      : find_file_(std::move(find_file)), refused_(refused) {}

  // By build ID, then by debug link. Null if there is none of the same build.
  std::unique_ptr<ElfFile> for_module(const ElfFile& module, const std::string& path);

  // The file that dwz moves shared DWARF into. A relative `link` starts beside the last file found.
  std::unique_ptr<ElfFile> supplement(const std::string& build_id, const std::string& link);

  // The package of split DWARF for a module, and a unit's own file. Their contents must be checked.
  std::unique_ptr<ElfFile> package_for(const std::string& path);
  std::unique_ptr<ElfFile> split_unit(const std::string& name, const std::string& build_folder,
                                      const std::function<bool(const ElfFile&)>& is_same_build);

 private:
  template <typename Check>
  std::unique_ptr<ElfFile> first_of(const std::vector<std::string>& paths, Check is_same_build);

  FileFinder find_file_;
  std::vector<std::string>& refused_;
  std::string module_folder_;
  std::string last_folder_;
};

}  // namespace profpack
