#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>

#include "collectors/code/module_catalog.h"

namespace profpack {

// Which module is at which address of one process, at one moment.
class AddressSpace {
 public:
  AddressSpace(ModuleCatalog& catalog, FileOrigin origin, std::span<const Mapping> mappings = {});

  // The address space of a child just after the fork.
  [[nodiscard]] AddressSpace forked(std::shared_ptr<const Process> child) const;

  // Replaces whatever was in the mapping's range, and ignores all but code. Pass `mapped_at` if the
  // mapping may be gone by now.
  void add(const Mapping& mapping, ModuleCatalog::Time mapped_at = ModuleCatalog::Time::max());

  [[nodiscard]] const Module* find(std::uint64_t address) const;
  [[nodiscard]] std::set<const Module*> modules() const;
  [[nodiscard]] const FileOrigin& origin() const { return origin_; }
  [[nodiscard]] ModuleCatalog& catalog() const { return *catalog_; }

 private:
  struct Extent {
    std::uint64_t end;
    const Module* module;
  };

  void place(const Mapping& mapping, ModuleCatalog::Time mapped_at);
  void split_at(std::uint64_t address);

  ModuleCatalog* catalog_;
  FileOrigin origin_;
  std::map<std::uint64_t, Extent> extents_;  // by start
};

}  // namespace profpack
