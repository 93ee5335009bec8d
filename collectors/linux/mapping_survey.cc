#include "collectors/linux/mapping_survey.h"

#include <fcntl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <map>

#include "collectors/region/region_layout.h"
#include "collectors/unwind/architecture.h"

namespace profpack {
namespace {

using unwind::AddressRange;
using unwind::page_bytes;

// glibc tells the kernel where the robust list in a thread's descriptor is. Further on, two words
// give the start and size of the block whose top holds that descriptor: the thread's stack.
std::optional<AddressRange> stack_of(pid_t tid, const UniqueFd& memory) {
  constexpr std::uint64_t kMostBytesAbove = 16'384;
  std::uint64_t head = 0;
  std::size_t length = 0;
  std::array<std::uint64_t, 160> words{};
  if (syscall(SYS_get_robust_list, tid, &head, &length) != 0 || head == 0) return std::nullopt;
  read_at(memory.get(), head, bytes_of(words));
  const auto* found = std::ranges::adjacent_find(words, [&](std::uint64_t start, auto size) {
    return start < head && size < start && (start | size) % page_bytes() == 0 &&
           start + size - head <= kMostBytesAbove;
  });
  return found != words.end() ? std::optional{AddressRange{found[0], found[0] + found[1]}}
                              : std::nullopt;
}

// The start of each, by its end.
std::map<std::uint64_t, std::uint64_t> stacks_of(const Process& process, const UniqueFd& memory) {
  std::map<std::uint64_t, std::uint64_t> stacks;
  for (const pid_t tid : process.threads()) {
    const auto stack = tid != process.pid() ? stack_of(tid, memory) : std::nullopt;
    if (stack) stacks.emplace(stack->end, stack->start);
  }
  return stacks;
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
        stacks_(stacks_of(process, memory_)) {}

  std::optional<MappingSurvey> survey(std::span<const Mapping> mappings) {
    if (!pages_ || !memory_ || mappings.empty()) return std::nullopt;
    for (const Mapping& mapping : mappings) {
      const AddressRange range{mapping.start, mapping.end};
      const MappingKind kind = kind_of(mapping);
      if (kind == MappingKind::kAnonymous) {
        add_anonymous(range);
      } else {
        add(kind, range);
      }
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

  // From glibc 2.42 a stack's guard is no mapping of its own, so one mapping may hold many stacks.
  void add_anonymous(AddressRange range) {
    for (auto stack = stacks_.upper_bound(range.start);
         stack != stacks_.end() && stack->first <= range.end; ++stack) {
      const std::uint64_t start = std::max(stack->second, range.start);
      add_malloc_parts({range.start, start});
      add(MappingKind::kStack, {start, stack->first});
      range.start = stack->first;
    }
    add_malloc_parts(range);
  }

  void add_malloc_parts(AddressRange range) {
    std::uint64_t unknown_start = range.start;
    const auto close_unknown = [&] {
      if (unknown_start < range.start) add(MappingKind::kAnonymous, {unknown_start, range.start});
    };
    for (int misses = 0; range.size() > 0 && !is_late();) {
      if (const auto part = malloc_part_at(range)) {
        close_unknown();
        add(part->kind, {range.start, range.start + part->size});
        range.start += part->size;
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
    for (const std::uint64_t header : {0, 16}) {  // from glibc 2.42 the size leaves it out
      const std::uint64_t size = words[1] - kIsMapped + header;
      if (words[0] <= 1 && fits(size)) return Part{MappingKind::kLargeBlock, size};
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
  std::map<std::uint64_t, std::uint64_t> stacks_;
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
