#include "collectors/system/berkeley_db.h"

#include <bit>
#include <set>

namespace profpack {
namespace {

constexpr std::uint32_t kHashMagic = 0x061561;
constexpr std::uint32_t kTreeMagic = 0x053162;

// Offsets in the first page.
constexpr std::size_t kMagic = 12, kPageSize = 20, kLastBucket = 72, kHighMask = 76, kLowMask = 80,
                      kTreeRoot = 88, kSpares = 96, kMetaSize = 256;
// Offsets in any other.
constexpr std::size_t kNextPage = 16, kItemCount = 20, kOverflowSize = 22, kPageType = 25,
                      kPageHeader = 26;

constexpr char kUnsortedHashPage = 2, kInternalPage = 3, kLeafPage = 5, kOverflowPage = 7,
               kHashPage = 13;
constexpr std::uint8_t kPlainItem = 1, kOverflowItem = 3, kDeletedFlag = 0x80;

constexpr auto u8_at = native_at<std::uint8_t>;
constexpr auto u16_at = native_at<std::uint16_t>;
constexpr auto u32_at = native_at<std::uint32_t>;

std::size_t item_offset(std::string_view page, std::size_t index) {
  return u16_at(page, kPageHeader + 2 * index);
}

// Items fill a hash page from its end, and each reaches up to the one before.
std::string_view hash_item(std::string_view page, std::size_t index) {
  const std::size_t end = index == 0 ? page.size() : item_offset(page, index - 1);
  return slice(slice(page, 0, end), item_offset(page, index));
}

std::string_view tree_item(std::string_view page, std::size_t index) {
  return slice(page, item_offset(page, index));
}

}  // namespace

BerkeleyDb::BerkeleyDb(DatabaseFile file)
    : file_(std::move(file)),
      meta_(file_.read(0, kMetaSize)),
      page_size_(u32_at(meta_, kPageSize)),
      is_hash_(u32_at(meta_, kMagic) == kHashMagic) {
  require_intact(is_hash_ || u32_at(meta_, kMagic) == kTreeMagic);
  require_intact(page_size_ >= 512 && page_size_ <= 65'536);
}

std::string BerkeleyDb::find(std::string_view key) const {
  return is_hash_ ? find_in_hash(key) : find_in_tree(key);
}

void BerkeleyDb::for_each_key(const std::function<void(std::string_view)>& visit) const {
  const std::uint32_t last = u32_at(meta_, kLastBucket);
  require_intact(is_hash_ && last < file_.size() / page_size_);
  for (std::uint64_t bucket = 0; bucket <= last; ++bucket) {
    walk_bucket(static_cast<std::uint32_t>(bucket),
                [&](std::string_view key, std::string_view) { visit(key); });
  }
}

std::string BerkeleyDb::read_page(std::uint32_t number) const {
  require_intact(number != 0);
  return file_.read(std::uint64_t{number} * page_size_, page_size_);
}

std::string BerkeleyDb::read_overflow(std::string_view item) const {
  const std::uint32_t size = u32_at(item, 8);
  require_intact(size <= std::min(DatabaseFile::kLongestValue, file_.size()));
  std::string data;
  std::uint32_t next = u32_at(item, 4);
  while (data.size() < size) {
    const std::string page = read_page(next);
    require_intact(page[kPageType] == kOverflowPage && u16_at(page, kOverflowSize) > 0);
    data += slice(page, kPageHeader, u16_at(page, kOverflowSize));
    next = u32_at(page, kNextPage);
  }
  require_intact(data.size() == size && next == 0);
  return data;
}

std::string BerkeleyDb::hash_data(std::string_view item) const {
  if (u8_at(item, 0) == kOverflowItem) return read_overflow(item);
  require_intact(u8_at(item, 0) == kPlainItem);
  return std::string{item.substr(1)};
}

std::string BerkeleyDb::tree_data(std::string_view item) const {
  if (u8_at(item, 2) == kOverflowItem) return read_overflow(item);
  require_intact(u8_at(item, 2) == kPlainItem);
  return std::string{slice(item, 3, u16_at(item, 0))};
}

void BerkeleyDb::walk_bucket(std::uint32_t bucket, const VisitPair& visit) const {
  // Each doubling of the table lies in one run of pages, and the spares say where.
  std::uint32_t next = bucket + u32_at(meta_, kSpares + 4 * std::bit_width(bucket));
  for (std::set<std::uint32_t> seen; next != 0;) {
    require_intact(seen.insert(next).second);
    const std::string page = read_page(next);
    const std::size_t count = u16_at(page, kItemCount);
    // A bucket that was never used may be all zeros.
    require_intact(count == 0 || page[kPageType] == kHashPage ||
                   page[kPageType] == kUnsortedHashPage);
    for (std::size_t index = 0; index + 1 < count; index += 2) {
      visit(hash_data(hash_item(page, index)), hash_item(page, index + 1));
    }
    next = u32_at(page, kNextPage);
  }
}

std::string BerkeleyDb::find_in_hash(std::string_view key) const {
  std::uint32_t bucket = 0;  // FNV-1, from zero
  for (const unsigned char byte : key) bucket = (bucket * 16'777'619) ^ byte;
  bucket &= u32_at(meta_, kHighMask);
  if (bucket > u32_at(meta_, kLastBucket)) bucket &= u32_at(meta_, kLowMask);
  std::string value;
  walk_bucket(bucket, [&](std::string_view found, std::string_view item) {
    if (found == key) value = hash_data(item);
  });
  return value;
}

std::string BerkeleyDb::find_in_tree(std::string_view key) const {
  constexpr int kDeepest = 32;
  std::string page = read_page(u32_at(meta_, kTreeRoot));
  for (int depth = 0; page[kPageType] != kLeafPage; ++depth) {
    require_intact(page[kPageType] == kInternalPage && depth < kDeepest);
    // Each item has a child and the least key below it, but the first item's key is not kept.
    std::size_t next = 1;
    for (; next < u16_at(page, kItemCount); ++next) {
      const std::string_view item = tree_item(page, next);
      const std::string_view least = slice(item, 12, u16_at(item, 0));
      if (u8_at(item, 2) == kOverflowItem ? key < read_overflow(least) : key < least) break;
    }
    page = read_page(u32_at(tree_item(page, next - 1), 4));
  }
  for (std::size_t index = 0; index + 1 < u16_at(page, kItemCount); index += 2) {
    const std::string_view value = tree_item(page, index + 1);
    if ((u8_at(value, 2) & kDeletedFlag) != 0) continue;
    if (tree_data(tree_item(page, index)) == key) return tree_data(value);
  }
  return {};
}

}  // namespace profpack
