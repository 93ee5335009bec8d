#include "collectors/linux/mapping_survey.h"

#include <fcntl.h>
#include <sys/syscall.h>

#include <set>

#include "collectors/region/region_layout.h"
#include "collectors/unwind/architecture.h"

namespace profpack {
namespace {

using unwind::AddressRange;
using unwind::page_bytes;

// glibc puts a thread's descriptor in the last page of its stack, and tells the kernel where the
// robust list in it is. That gives each stack's end without reading or stopping anything.
std::set<std::uint64_t> stack_ends(const Process& process) {
  std::set<std::uint64_t> ends;
  for (const pid_t tid : process.threads()) {
    std::uint64_t head = 0;
    std::size_t length = 0;
    if (tid != process.pid() && syscall(SYS_get_robust_list, tid, &head, &length) == 0) {
      ends.insert((head / page_bytes() + 1) * page_bytes());
    }
  }
  return ends;
}

// Classifies one process's mappings. The kernel merges adjacent anonymous ones, so a single mapping
// may hold a stack, arenas and large blocks.
class Surveyor {
 public:
  Surveyor(const Process& process, PageTable::Pages counted, Clock::time_point deadline)
      : counted_(counted),
        deadline_(deadline),
        pages_(process),
        memory_(process.open_file("mem", O_RDONLY)),
        stack_ends_(stack_ends(process)) {}

  std::optional<MappingSurvey> survey(std::span<const Mapping> mappings) {
    if (!pages_ || !memory_ || mappings.empty()) return std::nullopt;
    std::uint64_t guard_end = 0;
    for (const Mapping& mapping : mappings) {
      const AddressRange range{mapping.start, mapping.end};
      const MappingKind kind = kind_of(mapping);
      if (kind == MappingKind::kAnonymous) {
        add_anonymous(range, mapping.start == guard_end);
      } else {
        add(kind, range);
      }
      if (kind == MappingKind::kReserved) guard_end = mapping.end;
      if (is_late()) return std::nullopt;
    }
    survey_.is_estimate = pages_.has_estimated();
    return survey_;
  }

 private:
  [[nodiscard]] bool is_late() const { return Clock::now() > deadline_; }

  void add(MappingKind kind, AddressRange range) {
    MappingSurvey::Total& total = survey_.totals.at(static_cast<std::size_t>(kind));
    ++total.mappings;
    total.mapped_bytes += range.size();
    if (!is_measured(kind)) return;
    // The CPU sampler's reads map the zero page into stacks, which must not count as resident.
    total.resident_bytes += pages_.resident_bytes(
        range, kind == MappingKind::kStack ? PageTable::Pages::kOwn : counted_);
  }

  void add_anonymous(AddressRange range, bool follows_guard) {
    const auto take = [&](MappingKind kind, std::uint64_t size) {
      add(kind, {range.start, range.start + size});
      range.start += size;
    };
    const auto stack_end = stack_ends_.upper_bound(range.start);
    if (follows_guard && stack_end != stack_ends_.end() && *stack_end <= range.end &&
        !malloc_part_at(range)) {
      take(MappingKind::kStack, *stack_end - range.start);
    }
    std::uint64_t unknown_start = range.start;
    const auto close_unknown = [&] {
      if (unknown_start < range.start) add(MappingKind::kAnonymous, {unknown_start, range.start});
    };
    for (int misses = 0; range.size() > 0 && !is_late();) {
      if (const auto part = malloc_part_at(range)) {
        close_unknown();
        take(part->kind, part->size);
        unknown_start = range.start;
        misses = 0;
      } else {
        // A library's small tables often lie between two blocks.
        range.start = ++misses < kPagesSearched ? range.start + page_bytes() : range.end;
      }
    }
    close_unknown();
  }

  struct Part {
    MappingKind kind;
    std::uint64_t size;
  };

  // By the headers that glibc's malloc writes: a heap_info, or a chunk with IS_MMAPPED.
  std::optional<Part> malloc_part_at(AddressRange range) {
    constexpr std::uint64_t kHeapAlignment = 64 << 20;
    constexpr std::uint64_t kIsMapped = 2;
    // Reading a page that is not there would make the kernel bring it in.
    std::array<std::uint64_t, 4> words{};
    if (pages_.resident_bytes({range.start, range.start + page_bytes()}) == 0 ||
        read_at(memory_.get(), range.start, bytes_of(words)) != sizeof words) {
      return std::nullopt;
    }
    const auto fits = [&](std::uint64_t size) {
      return size > 0 && size % page_bytes() == 0 && size <= range.size();
    };
    if (words[0] == 0 && fits(words[1] - kIsMapped)) {
      return Part{MappingKind::kLargeBlock, words[1] - kIsMapped};
    }
    const auto [arena, previous, size, writable_size] = words;
    const bool is_heap = range.start % kHeapAlignment == 0 && arena != 0 &&
                         arena % kHeapAlignment < page_bytes() && previous % kHeapAlignment == 0 &&
                         fits(writable_size) && size <= writable_size;
    return is_heap ? std::optional{Part{MappingKind::kArena, writable_size}} : std::nullopt;
  }

  static constexpr int kPagesSearched = 64;

  MappingSurvey survey_;
  PageTable::Pages counted_;
  Clock::time_point deadline_;
  PageTable pages_;
  UniqueFd memory_;
  std::set<std::uint64_t> stack_ends_;
};

}  // namespace

MappingKind kind_of(const Mapping& mapping) {
  const std::string_view path = mapping.path;
  if (mapping.inode == 0 && (path.empty() || path.starts_with("[anon:"))) {
    if (mapping.is_writable) return MappingKind::kAnonymous;
    return mapping.is_executable ? MappingKind::kCode : MappingKind::kReserved;
  }
  if (path == "[heap]") return MappingKind::kArena;
  if (path == "[stack]") return MappingKind::kStack;
  if (path.starts_with("/memfd:") && path.ends_with(region::kFileName)) return MappingKind::kProbe;
  if (mapping.is_executable) return MappingKind::kCode;
  for (const char* start :
       {"/memfd:", "/dev/shm/", "/dev/zero", "/SYSV", "[anon_shmem:", "/anon_hugepage"}) {
    if (path.starts_with(start)) return MappingKind::kShared;
  }
  return MappingKind::kFile;
}

std::optional<MappingSurvey> MappingSurvey::of(const Process& process,
                                               std::span<const Mapping> mappings,
                                               PageTable::Pages counted,
                                               Clock::time_point deadline) {
  return Surveyor{process, counted, deadline}.survey(mappings);
}

}  // namespace profpack
