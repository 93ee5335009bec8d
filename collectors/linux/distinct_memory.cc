#include "collectors/linux/distinct_memory.h"

#include <algorithm>
#include <bit>
#include <unordered_set>

#include "collectors/linux/mapping_survey.h"
#include "collectors/region/region_layout.h"
#include "collectors/unwind/architecture.h"

namespace profpack {
namespace {

using region::mix;

// Past this much of a kind of memory in all the processes, only every n-th window is read.
constexpr std::uint64_t kExactBytes = 512 << 20;
constexpr std::uint64_t kWindow = 128 << 10;

std::uint64_t stride_for(std::uint64_t bytes, std::uint64_t exact_bytes) {
  return std::bit_ceil(bytes / exact_bytes + 1);
}

std::uint64_t beyond(std::uint64_t bytes, std::uint64_t others) {
  return bytes - std::min(bytes, others);
}

// One process's pages of one kind, in bytes.
struct Tally {
  double exclusive = 0;
  double shared = 0;
  double first_seen = 0;  // of the shared ones

  // Applies what was seen to the kernel's count. That leaves out the zero page, which looks shared.
  [[nodiscard]] std::optional<std::uint64_t> added(std::uint64_t resident_bytes) const {
    if (exclusive + shared == 0) return std::nullopt;
    const auto resident = static_cast<double>(resident_bytes);
    const double truly_shared = std::clamp(resident - exclusive, 0.0, shared);
    if (truly_shared == 0) return resident_bytes;
    const double repeated = truly_shared * (1 - first_seen / shared);
    return static_cast<std::uint64_t>(resident * (1 - repeated / (exclusive + truly_shared)));
  }
};

class Census {
 public:
  Census(const Resident& sum, Clock::time_point deadline)
      : anonymous_stride_(stride_for(sum.anonymous, kExactBytes)),
        file_stride_(stride_for(sum.files + sum.shared, kExactBytes)),
        deadline_(deadline) {}

  void add(DistinctMemory& memory) {
    const std::optional<Tallies> read = tally(*memory.process);
    const Tallies seen = read.value_or(Tallies{});
    // Read anew, or pages that were touched meanwhile would seem to replace the shared ones.
    memory.counts = MemoryCounts::of(*memory.process).value_or(memory.counts);
    const Resident& own = memory.counts.resident;
    memory.is_guess = !read;
    memory.added = {seen.anonymous.added(own.anonymous).value_or(own.anonymous),
                    seen.files.added(own.files).value_or(beyond(own.files, so_far_.files)),
                    seen.shared.added(own.shared).value_or(beyond(own.shared, so_far_.shared))};
    so_far_.files += memory.added.files;
    so_far_.shared += memory.added.shared;
  }

 private:
  struct Tallies {
    Tally anonymous;
    Tally files;
    Tally shared;
  };

  std::optional<Tallies> tally(const Process& process) {
    if (Clock::now() > deadline_) return std::nullopt;
    const PageTable pages{process};
    if (!pages) return std::nullopt;
    const std::uint64_t family = process.image_mark();
    Tallies tallies;
    for (const Mapping& mapping : process.mappings()) {
      if (Clock::now() > deadline_) return std::nullopt;
      tally(pages, mapping, family, tallies);
    }
    return tallies;
  }

  void tally(const PageTable& pages, const Mapping& mapping, std::uint64_t family,
             Tallies& tallies) {
    const MappingKind kind = kind_of(mapping);
    // The kernel counts hugetlbfs apart from resident memory.
    if (kind == MappingKind::kReserved || mapping.path.starts_with("/anon_hugepage")) return;
    const bool has_file = mapping.device != 0;
    const std::uint64_t file = mix(mix(0, mapping.device), mapping.inode);
    const std::uint64_t size = mapping.end - mapping.start;
    const std::uint64_t stride = std::max(has_file ? file_stride_ : anonymous_stride_,
                                          stride_for(size, PageTable::kExactBytes));
    const auto weight = static_cast<double>(stride * unwind::page_bytes());
    Tally& backed = kind == MappingKind::kShared || kind == MappingKind::kProbe ? tallies.shared
                                                                                : tallies.files;
    const auto visit = [&](const PageTable::Page& page) {
      Tally& sums = page.is_anonymous ? tallies.anonymous : backed;
      (page.is_exclusive ? sums.exclusive : sums.shared) += weight;
      if (page.is_exclusive) return;
      const std::uint64_t identity =
          page.is_anonymous ? mix(mix(mix(0, family), page.address), page.frame)
                            : mix(file, page.address - mapping.start + mapping.file_offset);
      if (seen_.insert(identity).second) sums.first_seen += weight;
    };
    if (stride == 1) return pages.for_each_present({mapping.start, mapping.end}, visit);

    // Windows are chosen by their place in the file, so that every process shows the same pages.
    const std::uint64_t period = stride * kWindow;
    const std::uint64_t first =
        (has_file ? mapping.file_offset + file * kWindow : mapping.start) % period;
    for (std::uint64_t window = 0; window < first + size; window += period) {
      const auto address = [&](std::uint64_t place) {
        return mapping.start + std::clamp(place, first, first + size) - first;
      };
      pages.for_each_present({address(window), address(window + kWindow)}, visit);
    }
  }

  std::uint64_t anonymous_stride_;
  std::uint64_t file_stride_;
  Clock::time_point deadline_;
  std::unordered_set<std::uint64_t> seen_;
  Resident so_far_;
};

}  // namespace

std::vector<DistinctMemory> distinct_memory(
    std::span<const std::shared_ptr<const Process>> processes, Clock::time_point deadline) {
  std::vector<DistinctMemory> all;
  Resident sum;
  for (const auto& process : processes) {
    const auto counts = MemoryCounts::of(*process);
    if (!counts) continue;
    const Resident& own = counts->resident;
    all.push_back({process, *counts, own});
    sum = {sum.anonymous + own.anonymous, sum.files + own.files, sum.shared + own.shared};
  }
  if (all.size() == 1) return all;
  Census census{sum, deadline};
  for (DistinctMemory& memory : all) census.add(memory);
  return all;
}

}  // namespace profpack
