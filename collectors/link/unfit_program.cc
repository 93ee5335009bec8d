#include "collectors/link/unfit_program.h"

#include <elf.h>

#include <algorithm>

#include "collectors/unwind/memory_view.h"

namespace profpack {
namespace {

constexpr std::size_t kLoaderBytes = 1 << 20;  // more than any loader's code and text

template <typename T>
std::optional<T> read_from(std::string_view bytes, std::uint64_t offset) {
  return unwind::MemoryView{0, bytes.size(), std::as_bytes(std::span{bytes}).data()}.read<T>(
      offset);
}

// Empty for a static program, and for a loader that was run as the command.
std::string loader_named_in(std::string_view program, const Elf64_Ehdr& header) {
  for (std::uint64_t index = 0; index < header.e_phnum; ++index) {
    const auto segment =
        read_from<Elf64_Phdr>(program, header.e_phoff + index * sizeof(Elf64_Phdr));
    if (segment && segment->p_type == PT_INTERP && segment->p_offset < program.size()) {
      const std::string_view path = program.substr(segment->p_offset, segment->p_filesz);
      return {path.begin(), std::ranges::find(path, '\0')};
    }
  }
  return {};
}

}  // namespace

std::optional<Obstacle> why_unfit_for_probe(const UniqueFd& program, const FileRoot& root) {
  std::string start(kLoaderBytes, '\0');
  start.resize(read_at(program.get(), 0, std::as_writable_bytes(std::span{start})));
  const auto header = read_from<Elf64_Ehdr>(start, 0);
  if (!header || !start.starts_with(ELFMAG)) return std::nullopt;
  if (header->e_ident[EI_CLASS] == ELFCLASS32) {
    return Obstacle{"it is a 32-bit program, which cannot load the probe", "build it for 64 bits"};
  }

  const std::string path = loader_named_in(start, *header);
  const std::string loader = path.empty() ? start : root.read_small_file(path);
  const auto mentions = [&](std::string_view text) {
    return loader.find(text) != std::string::npos;
  };
  constexpr auto kRemedy = "run it on glibc 2.35 or later";
  // A loader is recognized by the usage text that it prints when run without a program.
  if (mentions("musl libc (")) {
    return Obstacle{"its libc is musl, on which the probe records nothing", kRemedy};
  }
  if (mentions("You have invoked ")) {
    if (mentions("GLIBC_2.35")) return std::nullopt;
    return Obstacle{"its glibc is older than 2.35, on which the probe records nothing", kRemedy};
  }
  if (!path.empty()) return std::nullopt;
  return Obstacle{"it is a static program, which cannot load the probe", "link it dynamically"};
}

}  // namespace profpack
