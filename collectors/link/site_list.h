// A region's sites, each a stack with its counters, copied out and checked. The work is linear in
// the region's size, even if its links are forged.
#pragma once

#include <span>
#include <vector>

#include "collectors/link/probe_region.h"

namespace profpack {

class SiteList {
 public:
  struct Entry {
    region::Offset offset;
    std::uint32_t first_frame;
    region::Site site;
  };

  SiteList(const ProbeRegion& region, region::Offset newest, region::Offset used);

  // Whether invalid records were left out.
  [[nodiscard]] bool is_damaged() const { return is_damaged_; }

  // Ordered by each site's largest share of any counter's total among sites of its kind.
  [[nodiscard]] std::vector<const Entry*> heaviest_first() const;

  [[nodiscard]] std::span<const region::Frame> frames_of(const Entry& entry) const {
    return std::span{frames_}.subspan(entry.first_frame, entry.site.key.depth);
  }

 private:
  std::vector<Entry> entries_;
  std::vector<region::Frame> frames_;
  bool is_damaged_ = false;
};

}  // namespace profpack
