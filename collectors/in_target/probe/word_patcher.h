#pragma once

#include <cstdint>

#include "collectors/unwind/memory_view.h"

namespace profpack::probe {

// Changes words of loaded modules that the loader may have made read-only. Pages stay writable
// until the next word lies outside them.
class WordPatcher {
 public:
  WordPatcher() = default;
  WordPatcher(const WordPatcher&) = delete;
  WordPatcher& operator=(const WordPatcher&) = delete;
  ~WordPatcher() { close(); }

  // Leaves a word that no longer holds `expected`. False if it cannot be written.
  bool replace(const std::uint64_t& word, std::uint64_t expected, std::uint64_t value);

  // Makes a range of one segment writable at once, which splits its mapping less than page by page.
  bool open(unwind::AddressRange range);

 private:
  void close();

  unwind::AddressRange pages_;
  int protection_ = 0;
};

}  // namespace profpack::probe
