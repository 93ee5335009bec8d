#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "collectors/base/clock.h"
#include "collectors/code/image.h"
#include "collectors/model/stack.h"
#include "collectors/symbols/kernel_symbols.h"
#include "collectors/symbols/module_symbols.h"

namespace profpack {

// Keeps symbol tables, and with each its image and unwind tables, from one capture to the next.
// Images of one build are one object, so this is a cache by build ID. Thread-safe.
class SymbolCache {
 public:
  static constexpr std::size_t kMaxBytes = std::size_t{256} << 20;
  static constexpr std::size_t kMaxEntries = 512;
  static constexpr Duration kMaxIdleTime = 60s;
  static constexpr Duration kMaxAge = 10min;  // so that new debug packages are noticed

  struct Entry {
    std::shared_ptr<const Image> image;
    std::mutex mutex;  // guards `symbols`
    std::unique_ptr<ModuleSymbols> symbols;
  };

  // For a module that has an image. The entry stays valid even if the cache drops it.
  std::shared_ptr<Entry> load(const Module& module);
  std::shared_ptr<const KernelSymbols> kernel();

  // Drops what is too old, and then the least recently used until the rest is within the limits.
  void trim();

  [[nodiscard]] std::size_t bytes() const;

 private:
  struct Slot {
    std::shared_ptr<Entry> entry = std::make_shared<Entry>();
    std::size_t bytes = 0;
    Clock::time_point made = Clock::now();
    Clock::time_point used;
  };

  [[nodiscard]] std::size_t total_bytes() const;

  mutable std::mutex mutex_;
  std::map<const Image*, Slot> slots_;

  std::mutex kernel_mutex_;
  std::shared_ptr<const KernelSymbols> kernel_;
  Clock::time_point kernel_read_at_;
};

}  // namespace profpack
