#include "collectors/in_target/probe/word_patcher.h"

#include <sys/mman.h>

#include "collectors/in_target/probe/loaded_modules.h"
#include "collectors/in_target/probe/system_calls.h"

namespace profpack::probe {

bool WordPatcher::replace(const std::uint64_t& word, std::uint64_t expected, std::uint64_t value) {
  const std::uint64_t address = address_of(&word);
  if (!pages_.contains(address) && !open({address, address + sizeof word})) return false;
  probe::replace(const_cast<std::uint64_t&>(word), expected, value);
  return true;
}

bool WordPatcher::open(unwind::AddressRange range) {
  close();
  const std::uint64_t mask = page_bytes() - 1;
  const unwind::AddressRange pages{range.start & ~mask, (range.end + mask) & ~mask};
  const auto protection = page_protection(range.start);
  if (!protection ||
      system_call(SYS_mprotect, pages.start, pages.size(), *protection | PROT_WRITE) != 0) {
    return false;
  }
  pages_ = pages;
  protection_ = *protection;
  return true;
}

void WordPatcher::close() {
  if (pages_.size() != 0) system_call(SYS_mprotect, pages_.start, pages_.size(), protection_);
  pages_ = {};
}

}  // namespace profpack::probe
