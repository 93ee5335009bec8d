#include "collectors/elf/elf_summary.h"

#include <fmt/format.h>

#include "collectors/elf/elf_file.h"

namespace profpack {
namespace {

constexpr std::string_view kIndexFolder = "/.build-id/";
constexpr std::string_view kDebugSuffix = ".debug";

bool is_build_id(std::string_view text) {
  return text.size() >= 4 && text.size() <= 128 &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace

std::optional<ElfSummary> summarize_elf(int fd) {
  const auto opened = ElfFile::on_demand(fd);
  const ElfFile& file = *opened;
  GElf_Ehdr header;
  if (gelf_getehdr(file.get(), &header) == nullptr) return std::nullopt;
  ElfSummary summary{
      .build_id = file.build_id(),
      .is_fixed = header.e_type == ET_EXEC,
      .has_code = file.has_section(".text"),
      .has_dwarf = file.has_section(".debug_info") || file.has_section(".zdebug_info"),
      .has_symbol_table = file.has_section(".symtab")};
  GElf_Phdr segment;
  for (int index = 0; gelf_getphdr(file.get(), index, &segment) != nullptr; ++index) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_X) == 0) continue;
    summary.code_segments.push_back({segment.p_vaddr, segment.p_memsz, segment.p_offset});
  }
  return summary;
}

std::string debug_path_of(std::string_view folder, std::string_view build_id) {
  if (!is_build_id(build_id)) return {};
  return fmt::format("{}{}{}/{}{}", folder, kIndexFolder, build_id.substr(0, 2), build_id.substr(2),
                     kDebugSuffix);
}

std::string build_id_in(std::string_view debug_path) {
  const std::size_t index = debug_path.rfind(kIndexFolder);
  if (index == std::string_view::npos || !debug_path.ends_with(kDebugSuffix)) return {};
  debug_path.remove_suffix(kDebugSuffix.size());
  std::string id{debug_path.substr(index + kIndexFolder.size())};
  std::erase(id, '/');
  return is_build_id(id) ? id : std::string{};
}

}  // namespace profpack
