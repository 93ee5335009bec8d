#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "collectors/unwind/memory_view.h"

namespace profpack {

class Image;

// Where a call or a jump leads.
struct BranchTarget {
  enum class Kind : std::uint8_t { kUnknown, kLocal, kImport };

  Kind kind = Kind::kUnknown;
  std::uint64_t value = 0;  // a link-time address, or the hash of an imported name

  bool operator==(const BranchTarget&) const = default;
};

// What an x86-64 file imports and exports, as the loader would read it. Most files are only
// asked for names that they lack, so each table is read on first use. Thread-safe.
class Linkage {
 public:
  explicit Linkage(const Image& image);

  // False if the file has lost its section headers, and so may export anything.
  [[nodiscard]] bool has_symbols() const { return has_symbols_; }

  // Whether the address is in a PLT stub.
  [[nodiscard]] bool is_stub(std::uint64_t address) const;

  // Unknown unless the address is that of a GOT slot: a program may change any other pointer.
  [[nodiscard]] BranchTarget slot(std::uint64_t address) const;

  // Empty if the file does not export that name. 0 if the name does not tell the function, because
  // it has several versions or is chosen at run time.
  [[nodiscard]] std::optional<std::uint64_t> export_named(std::uint64_t name) const;

 private:
  [[nodiscard]] bool may_export(std::uint64_t name) const;
  void read_exports() const;
  void read_slots() const;

  const Image& image_;
  bool has_symbols_;
  std::vector<bool> hash_filter_;  // by a part of a name's GNU hash; empty if the file has none
  mutable std::once_flag stubs_read_;
  mutable std::vector<unwind::AddressRange> stubs_;
  mutable std::once_flag exports_read_;
  mutable std::vector<std::uint64_t> names_;  // by symbol
  mutable std::vector<std::pair<std::uint64_t, std::uint64_t>>
      exports_;  // name and address, sorted
  mutable std::once_flag slots_read_;
  mutable std::unordered_map<std::uint64_t, BranchTarget> slots_;
};

}  // namespace profpack
