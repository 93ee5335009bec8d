#include "collectors/linux/page_table.h"

#include <fcntl.h>

#include <algorithm>
#include <array>

#include "collectors/unwind/architecture.h"

namespace profpack {
namespace {

using unwind::AddressRange;
using unwind::page_bytes;

constexpr std::size_t kPagesAtOnce = 512;
constexpr std::uint64_t kWindow = kPagesAtOnce * 4096;  // larger pages take fewer entries

}  // namespace

PageTable::PageTable(const Process& process) : file_(process.open_file("pagemap", O_RDONLY)) {}

std::uint64_t PageTable::resident_bytes(AddressRange range, Pages which) {
  if (range.size() <= kExactBytes) return count_exactly(range, which);
  has_estimated_ = true;
  constexpr std::uint64_t kWindows = kExactBytes / kWindow;
  const std::uint64_t step = range.size() / kWindows / page_bytes() * page_bytes();
  std::uint64_t seen = 0;
  for (std::uint64_t window = 0; window < kWindows; ++window) {
    const std::uint64_t start = range.start + window * step;
    seen += count_exactly({start, start + kWindow}, which);
  }
  return static_cast<std::uint64_t>(static_cast<double>(seen) / kExactBytes *
                                    static_cast<double>(range.size()));
}

std::uint64_t PageTable::count_exactly(AddressRange range, Pages which) const {
  std::uint64_t present = 0;
  for_each_present(range, [&](const Page& page) {
    if (which == Pages::kPresent || page.is_exclusive) ++present;
  });
  return present * page_bytes();
}

void PageTable::for_each_present(AddressRange range,
                                 const std::function<void(const Page&)>& visit) const {
  constexpr std::uint64_t kPresent = std::uint64_t{1} << 63;
  constexpr std::uint64_t kFileOrShared = std::uint64_t{1} << 61;
  constexpr std::uint64_t kExclusive = std::uint64_t{1} << 56;
  constexpr std::uint64_t kFrame = (std::uint64_t{1} << 55) - 1;
  const std::uint64_t page = page_bytes();
  std::array<std::uint64_t, kPagesAtOnce> entries;
  for (std::uint64_t at = range.start; at < range.end; at += kWindow) {
    const auto wanted = std::span{entries}.first(std::min(range.end - at, kWindow) / page);
    const std::size_t got =
        read_at(file_.get(), at / page * sizeof(std::uint64_t), std::as_writable_bytes(wanted));
    std::uint64_t address = at;
    for (const std::uint64_t entry : wanted.first(got / sizeof(std::uint64_t))) {
      if ((entry & kPresent) != 0) {
        visit({address, entry & kFrame, (entry & kFileOrShared) == 0, (entry & kExclusive) != 0});
      }
      address += page;
    }
  }
}

}  // namespace profpack
