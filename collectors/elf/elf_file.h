// collectors/elf: the sections of an ELF file, and of the debug files that belong to it.
#pragma once

#include <gelf.h>

#include <map>
#include <memory>
#include <string>
#include <string_view>

namespace profpack {

// An ELF file in memory. It needs no descriptor once it is made.
class ElfFile {
 public:
  // Null unless it is an ELF file whose sections are plausible for its size on disk.
  static std::unique_ptr<ElfFile> map(int fd);
  // Reads only what is asked for, through `fd`, which must outlive it. Sizes are not checked.
  static std::unique_ptr<ElfFile> on_demand(int fd);
  static std::unique_ptr<ElfFile> in_memory(std::shared_ptr<std::string> bytes);

  ElfFile(Elf* elf, std::shared_ptr<void> storage)
      : storage_(std::move(storage)), elf_(elf, &elf_end) {}
  ElfFile(const ElfFile&) = delete;
  ElfFile& operator=(const ElfFile&) = delete;
  ~ElfFile();

  [[nodiscard]] Elf* get() const { return elf_.get(); }
  [[nodiscard]] std::string_view bytes() const;
  [[nodiscard]] std::size_t table_bytes() const;  // of symbols and DWARF, as unpacked so far
  [[nodiscard]] std::string build_id() const;     // in hex
  [[nodiscard]] Elf_Scn* section(std::string_view name) const;  // or null
  [[nodiscard]] bool has_section(std::string_view name) const { return section(name) != nullptr; }
  // From a link-time address to the end of its section. Empty if none has it.
  [[nodiscard]] std::string_view loaded_from(std::uint64_t address) const;

  // The symbols that a stripped file may keep, compressed, in .gnu_debugdata; or null.
  [[nodiscard]] std::unique_ptr<ElfFile> mini_debug_info() const;

 private:
  std::shared_ptr<void> storage_;
  std::unique_ptr<Elf, decltype(&elf_end)> elf_;
  std::uint64_t copied_bytes_ = 0;  // counted against the limit on copies
};

std::string hex_of(const void* bytes, ssize_t size);

// An ELF file with just the sections for functions and lines, decompressed; null if none is packed
// or on damage. libdw would decompress every section, more slowly, and many versions lack zstd.
std::unique_ptr<ElfFile> unpacked_dwarf(const ElfFile& file);

// One section's bytes, decompressed. Empty if it is missing, damaged or larger than `limit`.
std::string unpacked_section(const ElfFile& file, std::string_view name, std::uint64_t limit);

// An ELF file for libdw whose sections are these bytes, by name. They must outlive it.
std::unique_ptr<ElfFile> file_with(const std::map<std::string_view, std::string_view>& sections);

}  // namespace profpack
