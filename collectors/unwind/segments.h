#pragma once

#include <elf.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "collectors/unwind/memory_view.h"

namespace profpack::unwind {

using Segments = std::span<const Elf64_Phdr>;

const Elf64_Phdr* segment_of_type(Segments segments, std::uint32_t type);

// The loadable segment whose file contents include the link-time address.
const Elf64_Phdr* segment_holding(Segments segments, std::uint64_t address);

// The GNU build ID among a PT_NOTE segment's notes; empty if there is none.
std::span<const std::byte> find_build_id(const MemoryView& notes, std::uint64_t alignment);

}  // namespace profpack::unwind
