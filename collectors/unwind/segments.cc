#include "collectors/unwind/segments.h"

#include <array>

namespace profpack::unwind {

const Elf64_Phdr* segment_of_type(Segments segments, std::uint32_t type) {
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type == type) return &segment;
  }
  return nullptr;
}

const Elf64_Phdr* segment_holding(Segments segments, std::uint64_t address) {
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type == PT_LOAD && address - segment.p_vaddr < segment.p_filesz) return &segment;
  }
  return nullptr;
}

std::span<const std::byte> find_build_id(const MemoryView& notes, std::uint64_t alignment) {
  using Owner = std::array<char, 4>;
  const std::uint64_t mask = alignment == 8 ? 7 : 3;
  std::uint64_t address = notes.start;
  while (const auto note = notes.read<Elf64_Nhdr>(address)) {
    const std::uint64_t owner = address + sizeof(Elf64_Nhdr);
    const std::uint64_t body = (owner + note->n_namesz + mask) & ~mask;
    if (!notes.holds(body, note->n_descsz)) break;
    if (note->n_type == NT_GNU_BUILD_ID && notes.read<Owner>(owner) == Owner{'G', 'N', 'U', '\0'}) {
      return {notes.data + (body - notes.start), note->n_descsz};
    }
    address = (body + note->n_descsz + mask) & ~mask;
  }
  return {};
}

}  // namespace profpack::unwind
