#include "collectors/symbols/symbol_table.h"

#include <tuple>

#include "collectors/symbols/call_stubs.h"

namespace profpack {
namespace {

std::string_view without_version(std::string_view name) { return name.substr(0, name.find('@')); }

}  // namespace

SymbolTable::SymbolTable(std::span<const ElfFile* const> files) {
  for (const ElfFile* file : files) {
    if (file == nullptr) continue;
    Elf* elf = file->get();
    for (Elf_Scn* at = elf_nextscn(elf, nullptr); at != nullptr; at = elf_nextscn(elf, at)) {
      GElf_Shdr header;
      if (gelf_getshdr(at, &header) != nullptr &&
          (header.sh_type == SHT_SYMTAB || header.sh_type == SHT_DYNSYM)) {
        add_section(elf, at, header);
      }
    }
    for (const CallStub& stub : call_stubs(*file)) {
      symbols_.add(stub.start, stub.end,
                   {.name = stub.callee, .start = stub.start, .is_stub = true});
    }
  }
  symbols_.seal();
}

void SymbolTable::add_section(Elf* elf, Elf_Scn* section, const GElf_Shdr& header) {
  Elf_Data* data = elf_getdata(section, nullptr);
  GElf_Sym symbol;
  for (int index = 0; gelf_getsym(data, index, &symbol) != nullptr; ++index) {
    const int type = GELF_ST_TYPE(symbol.st_info);
    // Assembly often leaves the type out.
    if ((type != STT_FUNC && type != STT_NOTYPE) || symbol.st_shndx == SHN_UNDEF) continue;
    const char* name = elf_strptr(elf, header.sh_link, symbol.st_name);
    if (name == nullptr || *name == '\0') continue;
    symbols_.add(symbol.st_value, symbol.st_value + symbol.st_size,
                 {name, symbol.st_value, GELF_ST_BIND(symbol.st_info) == STB_LOCAL});
  }
}

// Among aliases it prefers the public name: `read`, not `__GI___libc_read`.
SymbolTable::Match SymbolTable::find(std::uint64_t address) const {
  const auto rank = [](const Symbol& symbol) {
    const std::string_view name = without_version(symbol.name);
    return std::tuple{symbol.is_local, name.find_first_not_of('_'), name.size(), name};
  };
  const Symbol* symbol = symbols_.find(
      address, [&](const Symbol& left, const Symbol& right) { return rank(left) < rank(right); });
  if (symbol == nullptr) return {};
  return {without_version(symbol->name), symbol->start, symbol->is_stub};
}

}  // namespace profpack
