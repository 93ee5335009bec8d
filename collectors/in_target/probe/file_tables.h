// Unwind tables that the loader does not map or index: a .debug_frame, also in a separate debug
// file, and an .eh_frame with no header. They are copied from the file.
//
// That takes a descriptor for a moment, which another thread could notice. So files are read only
// while the process has one thread.
#pragma once

#include <optional>

#include "collectors/in_target/probe/probe_state.h"

namespace profpack::probe {

struct TableEntry {
  unwind::Fde fde;
  unwind::MemoryView tables;
  std::uint64_t bias;  // from the entry's addresses to those at run time
};

// Signal-safe.
std::optional<TableEntry> find_in_file(const LoadedModule& module, std::uint64_t address);

// Call it before the first thread starts. Reads the files of the modules that have few entries.
void read_file_tables_while_alone(const RegionGuard& guard);

}  // namespace profpack::probe
