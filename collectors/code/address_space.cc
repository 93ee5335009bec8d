#include "collectors/code/address_space.h"

namespace profpack {

AddressSpace::AddressSpace(ModuleCatalog& catalog, FileOrigin origin,
                           std::span<const Mapping> mappings)
    : catalog_(&catalog), origin_(std::move(origin)) {
  for (const Mapping& mapping : mappings) add(mapping);
}

AddressSpace AddressSpace::forked(std::shared_ptr<const Process> child) const {
  AddressSpace copy = *this;
  copy.origin_.view = std::move(child);
  return copy;
}

void AddressSpace::add(const Mapping& mapping, ModuleCatalog::Time mapped_at) {
  if (!mapping.is_executable) return;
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
