#include "collectors/in_target/probe/word_patcher.h"

#include <sys/mman.h>

#include "collectors/in_target/probe/loaded_modules.h"
#include "collectors/in_target/probe/system_calls.h"

namespace profpack::probe {

bool WordPatcher::replace(const std::uint64_t& word, std::uint64_t expected, std::uint64_t value) {
  if (!open_page(address_of(&word))) return false;
  probe::replace(const_cast<std::uint64_t&>(word), expected, value);
  return true;
}

bool WordPatcher::open_page(std::uint64_t address) {
  const std::uint64_t page = address & ~(page_bytes() - 1);
  if (page == page_) return true;
  close_page();
  const auto protection = page_protection(address);
  if (!protection || system_call(SYS_mprotect, page, page_bytes(), *protection | PROT_WRITE) != 0) {
    return false;
  }
  page_ = page;
  protection_ = *protection;
  return true;
}

void WordPatcher::close_page() {
  if (page_ != 0) system_call(SYS_mprotect, page_, page_bytes(), protection_);
  page_ = 0;
}

}  // namespace profpack::probe
