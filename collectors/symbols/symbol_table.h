#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "collectors/elf/elf_file.h"
#include "collectors/symbols/range_index.h"

namespace profpack {

// The function symbols of some files, which must outlive it.
class SymbolTable {
 public:
  explicit SymbolTable(std::span<const ElfFile* const> files);

  // Empty unless a symbol's own range holds the address: in a stripped file, the nearest export
  // is usually some other function.
  struct Match {
    std::string_view name;
    std::uint64_t start = 0;
    bool is_stub = false;  // a PLT stub that calls the named function
  };
  [[nodiscard]] Match find(std::uint64_t address) const;

 private:
  struct Symbol {
    const char* name;
    std::uint64_t start;
    bool is_local = false;
    bool is_stub = false;
  };

  void add_section(Elf* elf, Elf_Scn* section, const GElf_Shdr& header);

  RangeIndex<Symbol> symbols_;
};

}  // namespace profpack
