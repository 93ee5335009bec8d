#pragma once

#include <memory>
#include <vector>

#include "collectors/base/io.h"
#include "collectors/unwind/memory_view.h"

namespace profpack {

// The bytes of a core file, plain or packed with zstd. Thread-safe.
//
// A packed one can only be read from its start, and is never unpacked to a disk: it may be huge,
// and holds every secret. So the ranges that will be needed are kept in one pass, and any other
// read may cost a pass of its own.
class CoreBytes {
 public:
  static constexpr std::uint64_t kMostKeptBytes = 64 << 20;

  explicit CoreBytes(UniqueFd file);
  CoreBytes(const CoreBytes&) = delete;
  CoreBytes& operator=(const CoreBytes&) = delete;
  ~CoreBytes();

  [[nodiscard]] const UniqueFd& file() const { return file_; }

  // Returns how many could be read. A long read of a packed core ends with the range that was kept.
  std::size_t read(std::uint64_t offset, std::span<std::byte> out) const;

  void keep(std::vector<unwind::AddressRange> offsets) const;

 private:
  class Unpacker;

  UniqueFd file_;
  std::unique_ptr<Unpacker> unpacker_;  // null for a plain file
};

// Whether it starts as an ELF core does, of any processor.
bool is_core_file(const UniqueFd& file);

}  // namespace profpack
