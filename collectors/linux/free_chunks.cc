#include "collectors/linux/free_chunks.h"

#include <fcntl.h>

#include <algorithm>
#include <array>

#include "collectors/linux/memory_counts.h"
#include "collectors/linux/page_table.h"
#include "collectors/unwind/architecture.h"

namespace profpack {
namespace {

using unwind::page_bytes;

// An arena has `top` and one more word, 127 bins, a bitmap and `next`. What comes before `top`
// differs between versions. A bin is the two links of a made-up chunk, and the last is never used.
constexpr std::uint64_t kBins = 127;
constexpr std::uint64_t kBinBytes = 16;
constexpr std::uint64_t kHeaderBytes = 16;  // of a chunk, before its links
constexpr std::uint64_t kLastBin = (kBins - 1) * kBinBytes;
constexpr std::uint64_t kNext = kBins * kBinBytes + 16;
constexpr std::uint64_t kMostBytesBeforeBins = 128;
constexpr std::size_t kMostArenas = 4096;
constexpr std::uint64_t kMostDataBytes = 1 << 20;

struct Chunk {
  std::uint64_t previous_size;
  std::uint64_t size_and_flags;
  std::uint64_t forward;
  std::uint64_t back;

  [[nodiscard]] std::uint64_t size() const { return size_and_flags & ~std::uint64_t{7}; }
};

class HeapReader {
 public:
  HeapReader(const Process& process, std::span<const Mapping> mappings, Clock::time_point deadline)
      : mappings_(mappings),
        deadline_(deadline),
        pages_(process),
        memory_(process.open_file("mem", O_RDONLY)),
        has_swapped_(MemoryCounts::of(process).value_or(MemoryCounts{}).swapped_bytes > 0) {}

  // The address of each arena's bins, the main one first, if that is among these data.
  std::vector<std::uint64_t> arenas_in(const Mapping& data) {
    std::vector<std::uint64_t> words(std::min(data.end - data.start, kMostDataBytes) / 8);
    read_at(memory_.get(), data.start, std::as_writable_bytes(std::span{words}));
    for (std::size_t at = kLastBin / 8; at + 1 < words.size(); ++at) {
      const std::uint64_t bin = data.start + 8 * at;
      if (words[at] != bin - kHeaderBytes || words[at + 1] != words[at]) continue;
      for (std::uint64_t before = kHeaderBytes; before <= kMostBytesBeforeBins; before += 8) {
        if (auto ring = ring_from(bin - kLastBin, before); !ring.empty()) return ring;
      }
    }
    return {};
  }

  FreeChunks count(const std::vector<std::uint64_t>& arenas) {
    FreeChunks free{.arenas = arenas.size()};
    const auto add = [&](std::uint64_t bins, std::uint64_t address, const Chunk& chunk) {
      const auto [in_pages, in_edges] = resident_in({address, address + chunk.size()});
      free.resident_bytes += in_pages + in_edges;
      free.in_whole_pages += in_pages;
      if (bins != arenas.front()) free.in_other_arenas += in_pages + in_edges;
    };
    for (const std::uint64_t bins : arenas) {
      const std::uint64_t top = word_at(bins - kHeaderBytes);
      if (const auto chunk = chunk_at(top)) add(bins, top, *chunk);
    }
    // The largest chunks come first, in case time runs out.
    for (std::uint64_t bin = kBins; bin-- > 0;) {
      for (const std::uint64_t bins : arenas) {
        const std::uint64_t head = bins + bin * kBinBytes - kHeaderBytes;
        std::uint64_t previous = head;
        for (auto at = word_at(head + kHeaderBytes); at != head && Clock::now() < deadline_;) {
          const auto chunk = chunk_at(at);
          if (!chunk || chunk->back != previous) break;
          add(bins, at, *chunk);
          previous = std::exchange(at, chunk->forward);
        }
      }
    }
    return free;
  }

 private:
  // Reading a page that is swapped out would bring it back.
  template <typename T>
  std::optional<T> read(std::uint64_t address) {
    const std::uint64_t page = address / page_bytes() * page_bytes();
    if (has_swapped_ && pages_.resident_bytes({page, page + page_bytes()}) == 0) return {};
    T value;
    if (read_at(memory_.get(), address, bytes_of(value)) != sizeof value) return std::nullopt;
    return value;
  }

  std::uint64_t word_at(std::uint64_t address) { return read<std::uint64_t>(address).value_or(0); }

  std::optional<Chunk> chunk_at(std::uint64_t address) {
    const auto after = std::ranges::upper_bound(mappings_, address, {}, &Mapping::start);
    if (after == mappings_.begin() || address >= after[-1].end || after[-1].inode != 0) return {};
    const auto chunk = read<Chunk>(address);
    return chunk && chunk->size() <= after[-1].end - address ? chunk : std::nullopt;
  }

  // Empty unless the arenas link back to the first, each with its last bin empty.
  std::vector<std::uint64_t> ring_from(std::uint64_t first, std::uint64_t bytes_before_bins) {
    std::vector<std::uint64_t> ring;
    for (std::uint64_t bins = first; ring.size() < kMostArenas && Clock::now() < deadline_;) {
      if (word_at(bins + kLastBin) != bins + kLastBin - kHeaderBytes) break;
      ring.push_back(bins);
      bins = word_at(bins + kNext) + bytes_before_bins;
      if (bins == first) return chunk_at(word_at(first - kHeaderBytes)) ? ring : decltype(ring){};
    }
    return {};
  }

  // In the pages that it has to itself, and in those that it shares with its neighbours.
  std::pair<std::uint64_t, std::uint64_t> resident_in(unwind::AddressRange chunk) {
    const std::uint64_t mask = page_bytes() - 1;
    const unwind::AddressRange inner{(chunk.start + mask) & ~mask, chunk.end & ~mask};
    if (inner.start >= inner.end) return {0, chunk.size()};
    return {pages_.resident_bytes(inner), chunk.size() - inner.size()};
  }

  std::span<const Mapping> mappings_;
  Clock::time_point deadline_;
  PageTable pages_;
  UniqueFd memory_;
  bool has_swapped_;
};

}  // namespace

std::optional<FreeChunks> FreeChunks::of(const Process& process, std::span<const Mapping> mappings,
                                         Clock::time_point deadline) {
  const auto is_libc = [](const Mapping& mapping) {
    const std::string_view name = file_name_of(mapping.path);
    return name == "libc.so.6" || name.starts_with("libc-2.");
  };
  const bool is_static = std::ranges::none_of(mappings, is_libc);
  const auto program = read_link_at(process.folder(), process.path_of("exe")).value_or("");
  HeapReader reader{process, mappings, deadline};
  for (const Mapping& mapping : mappings) {
    const bool may_hold_it =
        is_static ? mapping.path == without_deleted_suffix(program) : is_libc(mapping);
    if (!may_hold_it || !mapping.is_writable || mapping.inode == 0) continue;
    const std::vector<std::uint64_t> arenas = reader.arenas_in(mapping);
    if (!arenas.empty()) return reader.count(arenas);
  }
  return std::nullopt;
}

}  // namespace profpack
