#pragma once

#include <sys/stat.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "collectors/base/io.h"
#include "collectors/elf/file_finder.h"
#include "collectors/linux/file_root.h"
#include "collectors/unwind/eh_frame.h"
#include "collectors/unwind/row.h"
#include "collectors/unwind/segments.h"

namespace profpack {

class CallGraph;

// Whether the file's size and modification time are still those in `before`.
bool is_unwritten_since(const UniqueFd& file, const struct stat& before);

// An ELF file that a target has mapped. It is held open, so it outlives deletion and replacement.
// All addresses here are link-time addresses. Thread-safe.
class Image {
 public:
  // Null unless the file is an ELF file for this processor, or for its 32-bit mode. If the same
  // build is already loaded for the same user, it returns that image.
  static std::shared_ptr<const Image> load(UniqueFd file, std::shared_ptr<const FileRoot> root,
                                           bool is_rebuilt = false);
  static std::string build_id_of(const UniqueFd& file);

  Image(UniqueFd file, std::shared_ptr<const FileRoot> root, bool is_rebuilt = false);
  Image(const Image&) = delete;
  Image& operator=(const Image&) = delete;
  ~Image();

  [[nodiscard]] const UniqueFd& file() const { return file_; }
  [[nodiscard]] const FileRoot& root() const { return *root_; }
  [[nodiscard]] FileFinder file_finder() const;  // in that root
  [[nodiscard]] const std::string& build_id() const { return build_id_; }
  [[nodiscard]] std::uint64_t entry_point() const { return header_.e_entry; }

  // Such a file has names, but is neither unwound nor disassembled.
  [[nodiscard]] bool is_32_bit() const { return header_.e_ident[EI_CLASS] == ELFCLASS32; }

  // Whether it was rebuilt from a process's memory, and so has no symbol tables.
  [[nodiscard]] bool is_rebuilt() const { return is_rebuilt_; }

  // False once the file has been written over, and so is no longer what the target ran.
  [[nodiscard]] bool is_intact() const;

  // Run-time minus link-time address, given where the code at a file offset is mapped.
  [[nodiscard]] std::optional<std::uint64_t> bias_of(const Mapping& code) const;

  // The part of `copy` that lies where this file's code would, going by another of its mappings.
  [[nodiscard]] std::optional<Mapping> code_in_place_of(const Mapping& copy,
                                                        const Mapping& other) const;

  // Returns fewer bytes, or none, if the file does not cover the range.
  [[nodiscard]] std::vector<std::byte> read(unwind::AddressRange range) const;

  // Empty unless there is such a section, and it is loaded.
  [[nodiscard]] unwind::AddressRange section_named(std::string_view name) const;

  [[nodiscard]] unwind::MemoryView unwind_tables() const { return tables().view; }
  // Those that the entry for this address is in, which may be a .debug_frame.
  [[nodiscard]] unwind::MemoryView unwind_tables(std::uint64_t address) const;
  [[nodiscard]] std::optional<unwind::Fde> find_fde(std::uint64_t address) const;
  [[nodiscard]] std::optional<unwind::Row> find_row(std::uint64_t address) const;
  // Whether a call instruction ends here, as one does at a return address.
  [[nodiscard]] bool follows_call(std::uint64_t address) const;
  [[nodiscard]] const CallGraph& calls() const { return *calls_; }
  [[nodiscard]] bool is_go_program() const { return !tables().go_table.empty(); }

 private:
  struct Extent {
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
  };
  struct IndexEntry {
    std::uint64_t function;
    std::uint64_t record;
  };
  struct Tables {
    std::vector<std::byte> bytes;
    unwind::MemoryView view;
    unwind::Dialect dialect = unwind::Dialect::kEhFrame;
    std::uint64_t header = 0;
    std::vector<IndexEntry> sorted;  // only for tables without an index, as static files have
    std::vector<std::byte> go_table;
    std::uint64_t go_text_start = 0;

    void sort();
    [[nodiscard]] std::optional<unwind::Fde> find(std::uint64_t address) const;
  };

  void read_headers();
  [[nodiscard]] bool afford(std::uint64_t bytes) const;
  [[nodiscard]] const Tables& debug_tables() const;
  [[nodiscard]] Extent extent_of(unwind::AddressRange range) const;
  // Empty if it would exceed the user's memory budget.
  [[nodiscard]] std::vector<std::byte> read_table(unwind::AddressRange range) const;
  [[nodiscard]] const Tables& tables() const;
  [[nodiscard]] unwind::AddressRange indexed_tables(std::uint64_t header) const;

  UniqueFd file_;
  std::shared_ptr<const FileRoot> root_;
  bool is_rebuilt_;
  struct stat when_opened_{};
  Elf64_Ehdr header_{};
  std::vector<Elf64_Phdr> segments_;
  std::string build_id_;
  mutable std::once_flag tables_loaded_;
  mutable Tables tables_;
  mutable std::once_flag debug_tables_loaded_;
  mutable Tables debug_tables_;
  mutable std::atomic<std::uint64_t> budgeted_bytes_ = 0;
  mutable std::mutex calls_mutex_;
  mutable std::unordered_map<std::uint64_t, bool> follows_call_;
  std::unique_ptr<const CallGraph> calls_;
};

}  // namespace profpack
