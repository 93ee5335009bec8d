#include "collectors/symbols/variables.h"

#include <fmt/format.h>

#include "collectors/elf/elf_file.h"
#include "collectors/symbols/debug_info.h"
#include "collectors/symbols/module_symbols.h"

namespace profpack {
namespace {

using Names = std::map<std::uint64_t, std::string>;

// One pass over the table, with no index, since few addresses are ever asked for.
void name_from(const ElfFile& file, std::uint64_t bias, const std::set<std::uint64_t>& addresses,
               Names& names) {
  Elf_Scn* table = file.section(file.has_section(".symtab") ? ".symtab" : ".dynsym");
  GElf_Shdr header;
  if (gelf_getshdr(table, &header) == nullptr) return;
  Elf_Data* data = elf_getdata(table, nullptr);
  GElf_Sym symbol;
  for (int index = 0; gelf_getsym(data, index, &symbol) != nullptr; ++index) {
    if (GELF_ST_TYPE(symbol.st_info) != STT_OBJECT || symbol.st_shndx == SHN_UNDEF) continue;
    const std::uint64_t start = symbol.st_value + bias;
    for (auto at = addresses.lower_bound(start);
         at != addresses.end() && *at - start < symbol.st_size; ++at) {
      const char* linked = elf_strptr(file.get(), header.sh_link, symbol.st_name);
      if (linked == nullptr || *linked == '\0') break;
      const std::string_view versioned = linked;
      const std::string name = display_name(versioned.substr(0, versioned.find('@')));
      names.emplace(*at, *at == start ? name : fmt::format("{}+{:#x}", name, *at - start));
    }
  }
}

void name_in(const Module& module, const std::set<std::uint64_t>& addresses, Names& names) {
  const Image& image = *module.image;
  const auto has_any = [&](std::string_view section) {
    const unwind::AddressRange range = image.section_named(section);
    const auto first = addresses.lower_bound(range.start + module.bias);
    return first != addresses.end() && *first < range.end + module.bias;
  };
  if (!(has_any(".bss") || has_any(".data")) || !image.is_intact()) return;
  const auto file = ElfFile::map(image.file().get());
  if (!file) return;
  const FileFinder find_file = [&](const std::string& path, const auto& accept) {
    std::ignore = image.root().find(path, [&](const UniqueFd& fd) { return accept(fd.get()); });
  };
  std::vector<std::string> refused;
  const auto debug_file = file->has_section(".symtab")
                              ? nullptr
                              : DebugFileSearch{find_file, refused}.for_module(*file, module.path);
  name_from(debug_file ? *debug_file : *file, module.bias, addresses, names);
}

}  // namespace

Names variables_at(const std::set<std::uint64_t>& addresses, const AddressSpace& space) {
  std::map<std::uint64_t, const Module*> by_start;
  for (const Module* module : space.modules()) {
    if (module->image) by_start[module->start] = module;
  }
  // A file's variables follow its code.
  std::set<const Module*> candidates;
  for (const std::uint64_t address : addresses) {
    const auto after = by_start.upper_bound(address);
    if (after != by_start.begin()) candidates.insert(std::prev(after)->second);
  }
  Names names;
  for (const Module* module : candidates) name_in(*module, addresses, names);
  return names;
}

}  // namespace profpack
