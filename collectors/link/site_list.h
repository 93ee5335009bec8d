// The sites of a region, copied out and checked. The work is in proportion to the region's size,
// however its records have been linked.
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

  // Whether some records made no sense, and were left out.
  [[nodiscard]] bool is_damaged() const { return is_damaged_; }

  // By the largest share that each has of any figure of its kind.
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
