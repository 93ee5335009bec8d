#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "collectors/base/io.h"
#include "collectors/elf/elf_summary.h"
#include "collectors/symbols/module_symbols.h"

namespace profpack {

// The path of a build's debug file in debuginfod's cache; empty if no server has it.
// Throws std::system_error if the servers could not be asked.
using DebugFileFetcher = std::function<std::optional<std::string>(const std::string& build_id)>;

// For the servers in DEBUGINFOD_URLS. Loads the library only now, so that an agent does not need
// it. Throws BadInput if no server is named, and std::runtime_error if the library is missing.
DebugFileFetcher open_debuginfod();

struct StoredElf {
  std::string path;
  ElfSummary summary;
  bool is_fetched = false;

  // The file's name for notes, which must not reveal this machine's folders.
  [[nodiscard]] std::string origin() const;
};

// The binaries and debug files that the user offers, and those of the system. It opens no path
// that a bundle names.
class DebugStore {
 public:
  // Each of `places` is a file, or a folder that is searched at any depth. Throws BadInput for one
  // that is neither.
  DebugStore(const std::vector<std::string>& places, bool may_use_debuginfod);

  // The files with this build ID, the most detailed first. debuginfod is asked only if no local one
  // has DWARF.
  std::vector<StoredElf> files_of(const std::string& build_id);

  // The files that belong to the module by their name or place. They may be of any build.
  [[nodiscard]] std::vector<StoredElf> namesakes_of(std::string_view module_path,
                                                    const std::string& build_id) const;

  // Also loads related files of the same build, such as DWARF that dwz has moved out.
  std::unique_ptr<ModuleSymbols> load(const StoredElf& file);

  // Why debuginfod could not be asked, if so. It is not tried again then.
  [[nodiscard]] const std::optional<std::string>& server_error() const { return server_error_; }

 private:
  const StoredElf* add_file(const std::string& path, bool is_fetched = false);
  void fetch(const std::string& build_id);

  std::map<std::string, StoredElf> by_path_;
  std::multimap<std::string, const StoredElf*> by_build_id_;
  DebugFileFetcher debuginfod_;
  std::set<std::string> asked_;
  std::optional<std::string> server_error_;
};

// Invalid unless it is a regular file.
UniqueFd open_regular(const std::string& path);

}  // namespace profpack
