// Finds the binary or debug file of a profile's module, and verifies that it is the same build.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "agent/analysis/debug_store.h"

namespace profpack {

// Where one process had a module's code.
struct Placement {
  std::uint64_t start = 0;
  std::uint64_t limit = 0;
  std::uint64_t file_offset = 0;

  auto operator<=>(const Placement&) const = default;
};

struct WantedModule {
  std::string path;
  std::string build_id;  // legacy profiles have none
  // The addresses of its calling frames. Each lies in the last byte of a call instruction.
  std::map<Placement, std::set<std::uint64_t>> calls;
};

class ModuleMatch {
 public:
  ModuleMatch(const WantedModule& module, DebugStore& store);

  // Empty unless the file is proved to be the one that ran, and has a name for the address.
  std::vector<SourceFrame> look_up(const Placement& placement, std::uint64_t address);

  // The same for a link-time address that no profile has. Only for a module with a build ID.
  std::vector<SourceFrame> look_up_linked(std::uint64_t address);

  [[nodiscard]] bool is_found() const { return symbols_ != nullptr; }
  [[nodiscard]] bool has_refused() const { return has_refused_; }
  // Where the names come from, or why there are none.
  [[nodiscard]] const std::string& account() const { return account_; }

 private:
  void match_by_build_id(const WantedModule& module, DebugStore& store);
  void match_by_code(const WantedModule& module, DebugStore& store);
  bool accept_code(const WantedModule& module, const StoredElf& file);
  void refuse(const StoredElf& file, std::string_view why);

  std::unique_ptr<ModuleSymbols> symbols_;
  std::map<Placement, std::uint64_t> biases_;  // run-time minus link-time address
  std::set<std::uint64_t> doubted_;            // link-time addresses
  std::string account_;
  bool has_refused_ = false;
};

}  // namespace profpack
