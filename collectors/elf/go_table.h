#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "collectors/elf/elf_file.h"
#include "collectors/unwind/memory_view.h"

namespace profpack {

// Where a Go program has its table of functions, and what that table's offsets count from.
struct GoModule {
  // Empty unless it is a Go program.
  static std::optional<GoModule> of(const ElfFile& file);

  unwind::AddressRange table;
  std::uint64_t text_start = 0;
  std::uint64_t function_data = 0;  // 0 if unknown
};

// Every Go program has this table, even a stripped one. It has each function's name, and its stack
// depth and source line at each instruction. Reads the form of Go 1.18 and later.
class GoTable {
 public:
  struct Function {
    std::uint64_t entry = 0;
    std::uint64_t record = 0;  // its address in the table
    std::uint32_t name = 0;
    std::uint32_t depths = 0;  // these three are lists for value_at
    std::uint32_t files = 0;
    std::uint32_t lines = 0;
    std::uint32_t first_file = 0;
    bool is_outermost = false;
    bool switches_stack = false;
  };
  struct InlinedCall {
    std::uint32_t name;
    std::uint64_t call_site;  // an address whose file and line are those of the call
  };

  // The bytes must outlive it.
  GoTable(const unwind::MemoryView& bytes, std::uint64_t text_start);

  [[nodiscard]] std::optional<Function> function_at(std::uint64_t pc) const;
  [[nodiscard]] std::optional<std::int32_t> value_at(const Function& function, std::uint32_t list,
                                                     std::uint64_t pc) const;
  [[nodiscard]] std::string_view name(std::uint32_t offset) const;
  [[nodiscard]] std::string_view file_at(const Function& function, std::uint64_t pc) const;

  // The innermost call that was inlined there, if any.
  [[nodiscard]] std::optional<InlinedCall> inlined_at(const Function& function, std::uint64_t pc,
                                                      const ElfFile& file,
                                                      std::uint64_t function_data) const;

 private:
  struct Header {
    std::uint32_t magic;
    std::uint16_t padding;
    std::uint8_t instruction_bytes;
    std::uint8_t pointer_bytes;
    std::uint64_t function_count;
    std::uint64_t file_count;
    std::uint64_t text_start;  // 0 from Go 1.26 on
    std::uint64_t names;       // this and the rest are offsets in the table
    std::uint64_t units;
    std::uint64_t file_names;
    std::uint64_t values;
    std::uint64_t functions;
  };

  [[nodiscard]] std::uint32_t word_at(std::uint64_t address) const;
  [[nodiscard]] std::string_view text_at(std::uint64_t offset) const;
  [[nodiscard]] std::uint64_t record_bytes() const;

  unwind::MemoryView bytes_;
  Header header_;
};

}  // namespace profpack
