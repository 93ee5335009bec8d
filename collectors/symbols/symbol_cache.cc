#include "collectors/symbols/symbol_cache.h"

#include <algorithm>

namespace profpack {

std::shared_ptr<SymbolCache::Entry> SymbolCache::load(const Module& module) {
  const Image& image = *module.image;
  std::shared_ptr<Entry> entry;
  {
    const std::scoped_lock lock{mutex_};
    Slot& slot = slots_[&image];
    slot.used = Clock::now();
    entry = slot.entry;
    if (!entry->image) entry->image = module.image;
  }

  const std::scoped_lock loading{entry->mutex};
  if (entry->symbols) return entry;
  entry->symbols =
      std::make_unique<ModuleSymbols>(image.file().get(), module.path, image.file_finder());
  const unwind::MemoryView tables = image.unwind_tables();
  const std::scoped_lock lock{mutex_};
  if (const auto slot = slots_.find(&image); slot != slots_.end()) {
    slot->second.bytes = entry->symbols->footprint() + tables.end - tables.start;
  }
  return entry;
}

// Kernel modules and BPF programs come and go, so the list expires even while it is in use.
std::shared_ptr<const KernelSymbols> SymbolCache::kernel() {
  const std::scoped_lock lock{kernel_mutex_};
  if (!kernel_ || Clock::now() - kernel_read_at_ > kMaxIdleTime) {
    kernel_ = std::make_shared<const KernelSymbols>();
    kernel_read_at_ = Clock::now();
  }
  return kernel_;
}

void SymbolCache::trim() {
  const auto now = Clock::now();
  if (const std::unique_lock lock{kernel_mutex_, std::try_to_lock};
      lock && now - kernel_read_at_ > kMaxIdleTime) {
    kernel_.reset();
  }
  const std::scoped_lock lock{mutex_};
  std::erase_if(slots_, [&](const auto& slot) {
    return now - slot.second.used > kMaxIdleTime || now - slot.second.made > kMaxAge;
  });
  while (slots_.size() > kMaxEntries || total_bytes() > kMaxBytes) {
    slots_.erase(
        std::ranges::min_element(slots_, {}, [](const auto& slot) { return slot.second.used; }));
  }
}

std::size_t SymbolCache::bytes() const {
  const std::scoped_lock lock{mutex_};
  return total_bytes();
}

std::size_t SymbolCache::total_bytes() const {
  std::size_t sum = 0;
  for (const auto& [image, slot] : slots_) sum += slot.bytes;
  return sum;
}

}  // namespace profpack
