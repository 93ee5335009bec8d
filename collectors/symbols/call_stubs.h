// PLT stubs, through which a module calls other modules' functions. They have no symbols.
#pragma once

#include <cstdint>
#include <vector>

#include "collectors/symbols/elf_file.h"

namespace profpack {

struct CallStub {
  std::uint64_t start;
  std::uint64_t end;
  const char* callee;  // lives as long as the file
};

// A stub is named after the GOT slot that it jumps through, not its position. x86-64 only.
std::vector<CallStub> call_stubs(const ElfFile& file);

}  // namespace profpack
