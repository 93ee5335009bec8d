#include "collectors/link/site_list.h"

#include <algorithm>
#include <map>

#include "collectors/unwind/memory_view.h"

namespace profpack {
namespace {

using region::Offset;
using region::Site;

// Sites are listed newest first, so each chunk is read about once. Only the few in the reserve, and
// those of threads that raced at a chunk's end, lead back to another.
constexpr int kMaxChunkReads = 16 * region::kMaxChunks;

// Real counters never reach this, and rejecting those that do keeps their sums from overflowing.
constexpr std::uint64_t kImpossibleSum = std::uint64_t{1} << 62;

class ChunkReader {
 public:
  ChunkReader(const ProbeRegion& region, Offset used) : region_(region), used_(used) {}

  // The chunk with this offset. If it cannot be read, the view does not hold the offset.
  const unwind::MemoryView& holding(Offset offset) {
    if (view_.holds(offset) || offset >= used_ || ++reads_ > kMaxChunkReads) return view_;
    const Offset start = offset / region::kChunkBytes * region::kChunkBytes;
    bytes_.resize(std::min(used_ - start, region::kChunkBytes));
    if (!region_.read(start, bytes_)) bytes_.clear();
    return view_ = unwind::MemoryView::of(bytes_, start);
  }

 private:
  const ProbeRegion& region_;
  Offset used_;
  int reads_ = 0;
  std::vector<std::byte> bytes_;
  unwind::MemoryView view_;
};

// The words of the region that already belong to a site. Overlapping sites or a circular list would
// let a small region yield any number of stacks.
class UsedWords {
 public:
  explicit UsedWords(Offset used) : is_used_(used / kWordBytes) {}

  bool mark(std::uint64_t start, std::uint64_t end) {
    if (start % kWordBytes != 0) return false;
    for (std::uint64_t word = start / kWordBytes; word < end / kWordBytes; ++word) {
      if (is_used_[word]) return false;
      is_used_[word] = true;
    }
    return true;
  }

 private:
  static constexpr std::size_t kWordBytes = alignof(Site);
  std::vector<bool> is_used_;
};

using Sums = std::map<region::SiteKind, decltype(Site::counters)>;

// Returns false, and adds nothing, if the counters are impossibly large.
bool add_to(Sums& sums, const Site& site) {
  auto next = sums[site.key.kind];
  for (std::size_t index = 0; index < next.size(); ++index) {
    if (site.counters[index] >= kImpossibleSum - next[index]) return false;
    next[index] += site.counters[index];
  }
  sums[site.key.kind] = next;
  return true;
}

}  // namespace

SiteList::SiteList(const ProbeRegion& region, Offset newest, Offset used) {
  used = std::min(used, region::kChunkBytes * region::kMaxChunks);
  ChunkReader reader{region, used};
  UsedWords used_words{used};
  Sums sums;
  frames_.reserve(used / sizeof(region::Frame));  // pages that stay untouched cost nothing
  std::vector<region::Frame> frames;
  for (Offset offset = newest; offset != 0;) {
    unwind::Cursor in{reader.holding(offset), offset};
    const auto site = in.fixed<Site>();
    frames.resize(std::min<std::size_t>(site.key.depth, region::kMaxDepth));
    for (region::Frame& frame : frames) frame = in.fixed<region::Frame>();
    if (!in.ok() || frames.size() != site.key.depth ||
        site.hash != region::hash_of(site.key, frames) || !used_words.mark(offset, in.address())) {
      is_damaged_ = true;
      return;
    }
    if (add_to(sums, site)) {
      entries_.push_back({offset, static_cast<std::uint32_t>(frames_.size()), site});
      frames_.insert(frames_.end(), frames.begin(), frames.end());
    } else {
      is_damaged_ = true;
    }
    offset = site.older;
  }
}

std::vector<const SiteList::Entry*> SiteList::heaviest_first() const {
  Sums sums;
  for (const Entry& entry : entries_) add_to(sums, entry.site);
  std::vector<double> shares(entries_.size());
  std::vector<const Entry*> order(entries_.size());
  for (std::size_t place = 0; place < entries_.size(); ++place) {
    order[place] = &entries_[place];
    const Site& site = entries_[place].site;
    const auto& totals = sums[site.key.kind];
    for (std::size_t index = 0; index < totals.size(); ++index) {
      shares[place] = std::max(shares[place], static_cast<double>(site.counters[index]) /
                                                  static_cast<double>(totals[index] + 1));
    }
  }
  std::ranges::stable_sort(order, std::greater{},
                           [&](const Entry* entry) { return shares[entry - entries_.data()]; });
  return order;
}

}  // namespace profpack
