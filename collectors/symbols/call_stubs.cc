#include "collectors/symbols/call_stubs.h"

#include <cstring>
#include <optional>
#include <string_view>
#include <unordered_map>

namespace profpack {
namespace {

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

void add_stubs(Elf_Scn* section, const NamesBySlot& names, std::vector<CallStub>& stubs) {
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
    if (name != names.end()) stubs.push_back({start, start + stub_bytes, name->second});
  }
}

}  // namespace

std::vector<CallStub> call_stubs(const ElfFile& file) {
  GElf_Ehdr header;
  if (gelf_getehdr(file.get(), &header) == nullptr || header.e_machine != EM_X86_64) return {};
  NamesBySlot names;
  for (const char* name : {".rela.plt", ".rela.dyn"}) {
    add_imports(file.get(), file.section(name), names);
  }
  std::vector<CallStub> stubs;
  for (const char* name : {".plt", ".plt.sec", ".plt.got"}) {
    add_stubs(file.section(name), names, stubs);
  }
  return stubs;
}

}  // namespace profpack
