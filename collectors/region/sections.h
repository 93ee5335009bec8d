// Sections: how the region gains records without a new version. A table lists them by kind. A
// reader ignores kinds that it does not know, and a region from an older probe has no table.
//
// To add one, define a struct with the next free kKind. It may later grow at its end: a field that
// the probe did not have reads as zero.
#pragma once

#include <optional>

#include "collectors/region/region_layout.h"

namespace profpack::region {

// The probe may list a section at any time, and never takes one away.
struct SectionEntry {
  std::uint32_t kind;  // 0 in a vacant entry
  Offset offset;
  std::uint32_t bytes;
};
using SectionTable = std::array<SectionEntry, 32>;

struct SeccompSection {
  static constexpr std::uint32_t kKind = 1;
  std::uint32_t known_filters;  // how many the probe has seen; UINT32_MAX if it cannot count them
};

// Empty if the region has no such section, or if its entry is damaged.
// `region.read(offset, bytes)` copies from the region, and returns false if it cannot.
template <typename Section>
std::optional<Section> read_section(const auto& region, const Header& header) {
  const auto read = [&](std::uint64_t offset, std::uint64_t bytes, auto& into) {
    const std::span<std::byte> out = std::as_writable_bytes(std::span{&into, 1});
    return offset >= sizeof header && offset + bytes <= header.used &&
           region.read(offset, out.first(std::min(bytes, out.size())));
  };
  SectionTable table{};
  if (!read(header.cpu_samples.section_table, sizeof table, table)) return std::nullopt;
  const auto entry = std::ranges::find(table, Section::kKind, &SectionEntry::kind);
  Section section{};
  if (entry == table.end() || !read(entry->offset, entry->bytes, section)) return std::nullopt;
  return section;
}

}  // namespace profpack::region
