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

// No counter gets there, and the counters of a region's sites cannot overflow as they are summed.
constexpr std::uint64_t kImpossibleSum = std::uint64_t{1} << 62;

class ChunkReader {
 public:
  ChunkReader(const ProbeRegion& region, Offset used) : region_(region), used_(used) {}

  // Or a view without it, if it cannot be had.
  const unwind::MemoryView& holding(Offset offset) {
    if (view_.holds(offset) || offset >= used_ || ++reads_ > kMaxChunkReads) return view_;
    const Offset start = offset / region::kChunkBytes * region::kChunkBytes;
    bytes_.resize(std::min(used_ - start, region::kChunkBytes));
    if (!region_.read(start, bytes_)) bytes_.clear();
    return view_ = {start, start + bytes_.size(), bytes_.data()};
  }

 private:
  const ProbeRegion& region_;
  Offset used_;
  int reads_ = 0;
  std::vector<std::byte> bytes_;
  unwind::MemoryView view_;
};

// Which words of the region belong to a site already. Sites that overlap, or that form a circle,
// would make a small region stand for any number of stacks.
class Claims {
 public:
  explicit Claims(Offset used) : is_taken_(used / kWordBytes) {}

  bool take(std::uint64_t start, std::uint64_t end) {
    if (start % kWordBytes != 0) return false;
    for (std::uint64_t word = start / kWordBytes; word < end / kWordBytes; ++word) {
      if (is_taken_[word]) return false;
      is_taken_[word] = true;
    }
    return true;
  }

 private:
  static constexpr std::size_t kWordBytes = alignof(Site);
  std::vector<bool> is_taken_;
};

using Sums = std::map<region::SiteKind, decltype(Site::counters)>;

// Returns false, having added nothing, for counters that no probe has reached.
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
  Claims claims{used};
  Sums sums;
  std::vector<region::Frame> frames;
  for (Offset offset = newest; offset != 0;) {
    unwind::Cursor in{reader.holding(offset), offset};
    const auto site = in.fixed<Site>();
    frames.resize(std::min<std::size_t>(site.key.depth, region::kMaxDepth));
    for (region::Frame& frame : frames) frame = in.fixed<region::Frame>();
    if (!in.ok() || frames.size() != site.key.depth ||
        site.hash != region::hash_of(site.key, frames) || !claims.take(offset, in.address())) {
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
