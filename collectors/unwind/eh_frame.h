#pragma once

#include <cstdint>
#include <optional>

#include "collectors/unwind/memory_view.h"

namespace profpack::unwind {

// One function's unwind entry, joined with the common entry (CIE) that it refers to.
struct Fde {
  AddressRange function;
  AddressRange common_instructions;
  AddressRange instructions;
  std::uint64_t code_alignment = 0;
  std::int64_t data_alignment = 0;
  bool is_signal_frame = false;
};

// .debug_frame is not loaded, so its view may start anywhere, and its addresses are the linker's.
enum class Dialect : bool { kEhFrame, kDebugFrame };

// Parses the record at `address`. Empty for a CIE and for damaged data.
std::optional<Fde> parse_fde(const MemoryView& eh_frame, std::uint64_t address,
                             Dialect dialect = Dialect::kEhFrame);

// The address just past the record at `address`; empty at the section's end.
std::optional<std::uint64_t> next_record(const MemoryView& eh_frame, std::uint64_t address);

// Where the .eh_frame_hdr at `header` says that .eh_frame starts.
std::optional<std::uint64_t> eh_frame_address(const MemoryView& tables, std::uint64_t header);

// Searches the index in the .eh_frame_hdr at `header`. `tables` must hold both sections.
std::optional<Fde> find_fde(const MemoryView& tables, std::uint64_t header, std::uint64_t pc);

}  // namespace profpack::unwind
