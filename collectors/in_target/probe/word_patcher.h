#pragma once

#include <cstdint>

namespace profpack::probe {

// Changes words of loaded modules that the loader may have made read-only. A page stays writable
// until the next word lies in another one.
class WordPatcher {
 public:
  WordPatcher() = default;
  WordPatcher(const WordPatcher&) = delete;
  WordPatcher& operator=(const WordPatcher&) = delete;
  ~WordPatcher() { close_page(); }

  // Leaves a word that no longer holds `expected`. False if it cannot be written.
  bool replace(const std::uint64_t& word, std::uint64_t expected, std::uint64_t value);

 private:
  bool open_page(std::uint64_t address);
  void close_page();

  std::uint64_t page_ = 0;
  int protection_ = 0;
};

}  // namespace profpack::probe
