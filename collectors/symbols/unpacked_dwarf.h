#pragma once

#include <memory>

#include "collectors/symbols/elf_file.h"

namespace profpack {

// An ELF file with just the sections for functions and lines, decompressed. libdw would decompress
// every section, more slowly, and many versions lack zstd. Null if nothing is compressed, or on
// damage.
std::unique_ptr<ElfFile> unpacked_dwarf(const ElfFile& file);

}  // namespace profpack
