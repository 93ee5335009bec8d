#include "collectors/symbols/symbol_table.h"

#include <cstring>
#include <optional>
#include <tuple>
#include <unordered_map>

namespace profpack {
namespace {

std::string_view without_version(std::string_view name) { return name.substr(0, name.find('@')); }

using NamesBySlot = std::unordered_map<std::uint64_t, const char*>;

void add_imports(Elf* elf, Elf_Scn* relocations, NamesBySlot& names) {
  GElf_Shdr header;
  GElf_Shdr symbols_header;
  if (gelf_getshdr(relocations, &header) == nullptr) return;
  Elf_Scn* symbols = elf_getscn(elf, header.sh_link);
  if (gelf_getshdr(symbols, &symbols_header) == nullptr) return;

  Elf_Data* data = elf_getdata(relocations, nullptr);
  GElf_Rela relocation;
  for (int index = 0; gelf_getrela(data, index, &relocation) != nullptr; ++index) {
    const auto type = GELF_R_TYPE(relocation.r_info);
    if (type != R_X86_64_JUMP_SLOT && type != R_X86_64_GLOB_DAT) continue;
    GElf_Sym symbol;
    const auto number = static_cast<int>(GELF_R_SYM(relocation.r_info));
    if (gelf_getsym(elf_getdata(symbols, nullptr), number, &symbol) == nullptr) continue;
    const char* name = elf_strptr(elf, symbols_header.sh_link, symbol.st_name);
    if (name != nullptr && *name != '\0') names.emplace(relocation.r_offset, name);
  }
}

// A stub starts with `jmp *slot(%rip)`, perhaps after `endbr64` and with the prefix `bnd`.
std::optional<std::uint64_t> slot_of(std::string_view code, std::uint64_t address) {
  const auto skip = [&](std::string_view bytes) {
    if (!code.starts_with(bytes)) return false;
    code.remove_prefix(bytes.size());
    address += bytes.size();
    return true;
  };
  skip("\xf3\x0f\x1e\xfa");
  skip("\xf2");
  std::int32_t distance = 0;
  if (!skip("\xff\x25") || code.size() < sizeof distance) return std::nullopt;
  std::memcpy(&distance, code.data(), sizeof distance);
  return address + sizeof distance + distance;
}

void visit_stubs(Elf_Scn* section, const NamesBySlot& names, const auto& visit) {
  GElf_Shdr header;
  const Elf_Data* data = elf_getdata(section, nullptr);
  if (gelf_getshdr(section, &header) == nullptr || data == nullptr || data->d_buf == nullptr)
    return;
  const std::string_view code{static_cast<const char*>(data->d_buf), data->d_size};
  const std::size_t stub_bytes = header.sh_entsize == 8 ? 8 : 16;
  for (std::size_t at = 0; at + stub_bytes <= code.size(); at += stub_bytes) {
    const std::uint64_t start = header.sh_addr + at;
    const auto slot = slot_of(code.substr(at, stub_bytes), start);
    const auto name = slot ? names.find(*slot) : names.end();
    if (name != names.end()) visit(start, start + stub_bytes, name->second);
  }
}

// PLT stubs, through which a module calls other modules' functions, have no symbols. Each is named
// after the GOT slot that it jumps through, not its position. x86-64 only.
void for_each_stub(const ElfFile& file, const auto& visit) {
  GElf_Ehdr header;
  if (gelf_getehdr(file.get(), &header) == nullptr || header.e_machine != EM_X86_64) return;
  NamesBySlot names;
  for (const char* name : {".rela.plt", ".rela.dyn"}) {
    add_imports(file.get(), file.section(name), names);
  }
  for (const char* name : {".plt", ".plt.sec", ".plt.got"}) {
    visit_stubs(file.section(name), names, visit);
  }
}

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
    for_each_stub(*file, [&](std::uint64_t start, std::uint64_t end, const char* callee) {
      symbols_.add(start, end, {.name = callee, .start = start, .is_stub = true});
    });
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
