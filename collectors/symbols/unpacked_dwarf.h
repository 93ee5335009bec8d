#pragma once

#include <memory>

#include "collectors/symbols/elf_file.h"

namespace profpack {

// A file of only the sections that functions and lines are read from, unpacked. libdw would unpack
// every section, more slowly, and in many versions none that is packed with zstd. Null if nothing
// is packed, or something is damaged.
std::unique_ptr<ElfFile> unpacked_dwarf(const ElfFile& file);

}  // namespace profpack
