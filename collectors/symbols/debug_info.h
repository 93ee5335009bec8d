#pragma once

#include <elfutils/libdw.h>

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "collectors/elf/debug_files.h"
#include "collectors/symbols/module_symbols.h"
#include "collectors/symbols/range_index.h"
#include "collectors/symbols/scope_names.h"
#include "collectors/symbols/split_dwarf.h"

namespace profpack {

// Files, lines and inlined calls from DWARF. It reads a unit's functions when it is first asked
// about one of them. After std::bad_alloc it may only be destroyed.
class DebugInfo {
 public:
  // The file and the search must outlive it.
  DebugInfo(const ElfFile& file, DebugFileSearch& search, const std::string& module_path);

  // Innermost first. The last one has no name if DWARF has lines but no function there.
  std::vector<SourceFrame> lookup(std::uint64_t address);

  [[nodiscard]] bool covers_any_code() const { return !units_.empty(); }

  // Why the file's DWARF cannot be read. Empty if it can, or if there is none.
  [[nodiscard]] std::string_view problem() const { return problem_; }

  // The size of its decompressed copy of the DWARF.
  [[nodiscard]] std::size_t unpacked_bytes() const {
    return unpacked_ ? unpacked_->bytes().size() : 0;
  }

 private:
  using Handle = std::unique_ptr<Dwarf, decltype(&dwarf_end)>;

  struct Functions {
    std::unique_ptr<SplitUnit> split;  // if the unit is only a skeleton
    RangeIndex<Dwarf_Die> index;
    // Linkers move the lines of discarded functions to address 0. Up to this address they overlap
    // real lines, and libdw cannot tell the two apart.
    std::uint64_t discarded_end = 0;
  };

  bool attach_supplement(DebugFileSearch& search);
  bool index_units();
  const Functions& functions_of(Dwarf_Die unit);
  void set_name(SourceFrame& frame, Dwarf_Die& unit, Dwarf_Die& function);

  std::string_view problem_;
  std::unique_ptr<ElfFile> unpacked_;
  std::unique_ptr<ElfFile> supplement_file_;
  Handle supplement_{nullptr, &dwarf_end};
  Handle dwarf_;
  SplitDwarf split_dwarf_;
  RangeIndex<Dwarf_Die> units_;
  std::map<const void*, Functions> functions_;  // by unit
  ScopeNames scope_names_;
};

}  // namespace profpack
