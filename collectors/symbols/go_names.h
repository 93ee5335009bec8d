#pragma once

#include <vector>

#include "collectors/elf/go_table.h"
#include "collectors/symbols/module_symbols.h"

namespace profpack {

// As ModuleSymbols::lookup, from the table that a Go program keeps when it is stripped.
std::vector<SourceFrame> go_frames_at(const ElfFile& file, const GoModule& module,
                                      std::uint64_t address);

}  // namespace profpack
