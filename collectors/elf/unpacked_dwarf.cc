#include <libdeflate.h>
#include <zstd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <future>
#include <optional>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

#include "collectors/elf/elf_file.h"

namespace profpack {
namespace {

constexpr std::array<std::string_view, 11> kWanted{
    ".debug_info",        ".debug_types",    ".debug_abbrev",    ".debug_line",
    ".debug_line_str",    ".debug_str",      ".debug_addr",      ".debug_ranges",
    ".debug_str_offsets", ".debug_rnglists", ".gnu_debugaltlink"};

// The values are ELF's ch_type.
enum class Compression : std::uint8_t { kNone, kZlib, kZstd };

struct Section {
  std::string_view name;
  std::string_view stored;
  std::uint64_t size = 0;
  Compression compression = Compression::kNone;
};

std::optional<Section> describe(const ElfFile& file, std::string_view name,
                                std::uint64_t limit = UINT64_MAX) {
  Elf_Scn* section = file.section(name);
  GElf_Shdr header;
  if (gelf_getshdr(section, &header) == nullptr || header.sh_size > limit) return std::nullopt;
  const Elf_Data* data = elf_rawdata(section, nullptr);
  if (data == nullptr) return std::nullopt;
  const std::string_view stored{static_cast<const char*>(data->d_buf), data->d_size};
  if ((header.sh_flags & SHF_COMPRESSED) == 0) return Section{name, stored, stored.size()};
  GElf_Chdr compression;
  if (stored.size() < sizeof compression || gelf_getchdr(section, &compression) == nullptr ||
      compression.ch_type < static_cast<Elf64_Word>(Compression::kZlib) ||
      compression.ch_type > static_cast<Elf64_Word>(Compression::kZstd)) {
    return std::nullopt;
  }
  return Section{name, stored.substr(sizeof compression), compression.ch_size,
                 static_cast<Compression>(compression.ch_type)};
}

bool unpack(const Section& section, char* place) {
  if (section.compression == Compression::kNone)
    return section.stored.copy(place, section.size) == section.size;
  if (section.compression == Compression::kZstd) {
    return ZSTD_decompress(place, section.size, section.stored.data(), section.stored.size()) ==
           section.size;
  }
  const std::unique_ptr<libdeflate_decompressor, decltype(&libdeflate_free_decompressor)> inflater{
      libdeflate_alloc_decompressor(), &libdeflate_free_decompressor};
  return inflater &&
         libdeflate_zlib_decompress(inflater.get(), section.stored.data(), section.stored.size(),
                                    place, section.size, nullptr) == LIBDEFLATE_SUCCESS;
}

// The file's header, the sections' headers, their names, and then the sections.
std::unique_ptr<std::string> assemble(Elf64_Ehdr header, const std::vector<Section>& sections) {
  std::string names{'\0'};
  std::vector<Elf64_Shdr> table(sections.size() + 2);
  for (std::size_t index = 0; index < sections.size(); ++index) {
    table[index + 2] = {.sh_name = static_cast<Elf64_Word>(names.size()),
                        .sh_type = SHT_PROGBITS,
                        .sh_size = sections[index].size};
    names.append(sections[index].name).push_back('\0');
  }
  table[1] = {.sh_type = SHT_STRTAB, .sh_size = names.size()};
  const std::size_t table_bytes = table.size() * sizeof(Elf64_Shdr);
  std::size_t end = sizeof header + table_bytes;
  for (Elf64_Shdr& entry : std::span{table}.subspan(1)) {
    entry.sh_offset = std::exchange(end, end + entry.sh_size);
  }
  header.e_phoff = header.e_phnum = 0;
  header.e_shoff = sizeof header;
  header.e_shnum = static_cast<Elf64_Half>(table.size());
  header.e_shstrndx = 1;

  auto image = std::make_unique<std::string>(end, '\0');
  std::memcpy(image->data(), &header, sizeof header);
  std::memcpy(image->data() + sizeof header, table.data(), table_bytes);
  names.copy(image->data() + table[1].sh_offset, names.size());
  const auto unpack_from = [&](std::size_t first, std::size_t last) {
    return std::ranges::all_of(std::views::iota(first, last), [&](std::size_t index) {
      return unpack(sections[index], image->data() + table[index + 2].sh_offset);
    });
  };
  // The first is .debug_info, which is about as large as all the others.
  auto others =
      std::async(std::launch::async | std::launch::deferred, unpack_from, 1, sections.size());
  const bool has_first = unpack_from(0, 1);
  return others.get() && has_first ? std::move(image) : nullptr;
}

}  // namespace

std::unique_ptr<ElfFile> unpacked_dwarf(const ElfFile& file) {
  const Elf64_Ehdr* header = elf64_getehdr(file.get());
  if (header == nullptr || header->e_ident[EI_DATA] != ELFDATA2LSB) return nullptr;
  std::vector<Section> sections;
  for (const std::string_view name : kWanted) {
    // The older .zdebug sections are left to libdw.
    if (file.has_section(".z" + std::string{name.substr(1)})) return nullptr;
    if (!file.has_section(name)) continue;
    const auto section = describe(file, name);
    if (!section) return nullptr;
    sections.push_back(*section);
  }
  const auto is_plain = [](const Section& section) {
    return section.compression == Compression::kNone;
  };
  if (std::ranges::all_of(sections, is_plain)) return nullptr;
  auto image = assemble(*header, sections);
  return image ? ElfFile::in_memory(std::move(image)) : nullptr;
}

std::string unpacked_section(const ElfFile& file, std::string_view name, std::uint64_t limit) {
  const auto section = describe(file, name, limit);
  if (!section || section->size > limit) return {};
  std::string bytes(section->size, '\0');
  return unpack(*section, bytes.data()) ? bytes : "";
}

// Each section is made with one byte, and then pointed at its real ones.
std::unique_ptr<ElfFile> file_with(const std::map<std::string_view, std::string_view>& sections) {
  std::vector<Section> stand_ins{{".stand_in", "?", 1}};  // `assemble` needs one
  for (const auto& [name, bytes] : sections) {
    if (!bytes.empty()) stand_ins.push_back({name, "?", 1});
  }
  auto file = ElfFile::in_memory(assemble(
      {.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
       .e_type = ET_EXEC,
       .e_version = EV_CURRENT,
       .e_ehsize = sizeof(Elf64_Ehdr),
       .e_shentsize = sizeof(Elf64_Shdr)},
      stand_ins));
  for (const auto& [name, bytes] : sections) {
    if (Elf_Data* data = elf_getdata(file->section(name), nullptr)) {
      data->d_buf = const_cast<char*>(bytes.data());
      data->d_size = bytes.size();
    }
  }
  return file;
}

}  // namespace profpack
