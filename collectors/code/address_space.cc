#include "collectors/code/address_space.h"

namespace profpack {

AddressSpace::AddressSpace(ModuleCatalog& catalog, FileOrigin origin,
                           std::span<const Mapping> mappings)
    : catalog_(&catalog), origin_(std::move(origin)) {
  for (std::size_t at = 0; at < mappings.size(); ++at) {
    const Mapping& mapping = mappings[at];
    if (!mapping.is_executable) continue;
    place(mapping, ModuleCatalog::Time::max());
    // A file's segments lie side by side, with at most some padding between them.
    for (const std::size_t near : {at - 1, at + 1, at - 2, at + 2}) {
      if (near >= mappings.size() || mappings[near].inode == 0) continue;
      if (const auto moved = catalog_->moved_code(origin_, mapping, mappings[near])) {
        place(*moved, ModuleCatalog::Time::max());
        break;
      }
    }
  }
}

AddressSpace AddressSpace::forked(std::shared_ptr<const Process> child) const {
  AddressSpace copy = *this;
  copy.origin_.view = std::move(child);
  return copy;
}

void AddressSpace::add(const Mapping& mapping, ModuleCatalog::Time mapped_at) {
  if (!mapping.is_executable) return;
  // What takes the place of a file's code may be a copy of it.
  const Module* old = find(mapping.start);
  place(mapping, mapped_at);
  if (old == nullptr || !old->image || find(mapping.start)->image || !origin_.view) return;
  for (const Mapping& other : origin_.view->mappings()) {
    const auto moved =
        other.path == old->path ? catalog_->moved_code(origin_, mapping, other) : std::nullopt;
    if (moved) return place(*moved, ModuleCatalog::Time::max());
  }
}

void AddressSpace::place(const Mapping& mapping, ModuleCatalog::Time mapped_at) {
  split_at(mapping.start);
  split_at(mapping.end);
  extents_.erase(extents_.lower_bound(mapping.start), extents_.lower_bound(mapping.end));
  extents_[mapping.start] = {mapping.end, &catalog_->of_mapping(origin_, mapping, mapped_at)};
}

const Module* AddressSpace::find(std::uint64_t address) const {
  const auto after = extents_.upper_bound(address);
  if (after == extents_.begin()) return nullptr;
  const Extent& extent = std::prev(after)->second;
  return address < extent.end ? extent.module : nullptr;
}

std::set<const Module*> AddressSpace::modules() const {
  std::set<const Module*> modules;
  for (const auto& [start, extent] : extents_) modules.insert(extent.module);
  return modules;
}

void AddressSpace::split_at(std::uint64_t address) {
  const auto after = extents_.lower_bound(address);
  if (after == extents_.begin()) return;
  Extent& before = std::prev(after)->second;
  if (before.end <= address) return;
  extents_[address] = before;
  before.end = address;
}

}  // namespace profpack
