#include "collectors/in_target/probe/arena.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "collectors/in_target/probe/proc_files.h"

namespace profpack::probe::arena {
namespace {

using region::kChunkBytes;
using region::Offset;

constexpr Offset kReserveEnd = 160 * 1024;
constexpr std::uint32_t kChunksAhead = 8;
constexpr CallSet kCallsOfFile =
    set_of({SYS_close, SYS_fcntl, SYS_fstat, SYS_ftruncate, SYS_memfd_create});

// Not wiped by a fork: the child still has these mappings, and may be using them.
struct Arena {
  std::array<std::byte*, region::kMaxChunks> chunks;
  std::uint32_t chunk_limit;
  Offset reserve_used;
  int fd;
  bool keeps_fd;
  dev_t device;
  ino_t inode;
};
constinit Arena state{};
constinit bool is_overcommit_off = false;
constinit bool kernel_duplicates_mappings = false;

// With overcommit off, the first store to a page that the kernel cannot grant raises SIGBUS.
// Populating it first turns that into an error. Linux before 5.14 lacks the call.
bool reserve_pages(long start, std::uint64_t bytes) {
  if (!is_overcommit_off) return true;
  const long result = system_call(SYS_madvise, start, bytes, MADV_POPULATE_WRITE);
  return result == 0 || result == -EINVAL;
}

// Programs count on getting the lowest free descriptor, so the region's moves to a high number.
// Under a very low limit it is not kept at all.
long move_to_high_number(long fd) {
  constexpr std::uint64_t kHeadroom = 8;
  constexpr std::uint64_t kFew = 64;
  const std::uint64_t top = std::min<std::uint64_t>(soft_limit(RLIMIT_NOFILE), 1024);
  const long moved = top > kFew ? system_call(SYS_fcntl, fd, F_DUPFD_CLOEXEC, top - kHeadroom) : -1;
  state.keeps_fd = moved >= 0;
  if (moved < 0) return fd;
  system_call(SYS_close, fd);
  return moved;
}

std::uint32_t affordable_chunks() {
  return static_cast<std::uint32_t>(
      std::clamp<std::uint64_t>(affordable_bytes() / kChunkBytes, 1, region::kMaxChunks));
}

// Remapping zero bytes of a shared mapping makes a second mapping of the same file, of any length.
// So the region grows from its own last page, even after the program has closed the descriptor.
std::byte* map_after(std::byte* previous, const Permit& permit) {
  const std::byte* last_page = previous + kChunkBytes - page_bytes();
  const long mapping =
      permit.call(SYS_mremap, last_page, 0, page_bytes() + kChunkBytes, MREMAP_MAYMOVE);
  if (mapping < 0) return nullptr;
  permit.call(SYS_munmap, mapping, page_bytes());
  const long chunk = mapping + static_cast<long>(page_bytes());
  if (reserve_pages(chunk, kChunkBytes)) return reinterpret_cast<std::byte*>(chunk);
  permit.call(SYS_munmap, chunk, kChunkBytes);
  return nullptr;
}

bool map_chunk(std::uint32_t index) {
  const Permit permit;
  if (!permit.covers(kCallsToGrow)) return false;
  std::byte* chunk =
      index < affordable_chunks() ? map_after(load(state.chunks[index - 1]), permit) : nullptr;
  if (chunk == nullptr) {
    store(state.chunk_limit, index);
    return false;
  }
  if (!claim(state.chunks[index], chunk)) permit.call(SYS_munmap, chunk, kChunkBytes);
  return true;
}

bool ensure_mapped(std::uint32_t index) {
  return index < load(state.chunk_limit) &&
         (load(state.chunks[index]) != nullptr || map_chunk(index));
}

std::uint32_t aligned(std::uint32_t bytes) { return (bytes + 7) & ~7U; }

long map_shared(std::uint32_t chunks, long fd) {
  return system_call(SYS_mmap, nullptr, std::uint64_t{chunks} * kChunkBytes, PROT_READ | PROT_WRITE,
                     fd >= 0 ? MAP_SHARED : MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, fd, 0);
}

// map_file and map_anonymous map up to `mapped` chunks and set the chunk limit. They return the
// address, or a negative number on failure.
long map_file(std::uint32_t mapped) {
  // Sizing a file past RLIMIT_FSIZE would kill the host with SIGXFSZ.
  const auto chunks = static_cast<std::uint32_t>(
      std::min<std::uint64_t>(soft_limit(RLIMIT_FSIZE) / kChunkBytes, region::kMaxChunks));
  if (chunks == 0 || !may_call(kCallsOfFile)) return -1;
  long fd = system_call(SYS_memfd_create, region::kFileName, MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (fd < 0) return -1;
  fd = move_to_high_number(fd);

  struct stat file{};
  const bool is_ready =
      system_call(SYS_ftruncate, fd, std::uint64_t{chunks} * kChunkBytes) == 0 &&
      system_call(SYS_fstat, fd, &file) == 0 &&
      system_call(SYS_fcntl, fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0;
  const long start = is_ready ? map_shared(std::min(mapped, chunks), fd) : -1;
  if (start < 0) {
    system_call(SYS_close, fd);
    return -1;
  }
  state.chunk_limit = chunks;
  state.fd = static_cast<int>(fd);
  state.device = file.st_dev;
  state.inode = file.st_ino;
  return start;
}

// Shared anonymous memory is a file too, of the size that was first mapped.
long map_anonymous(std::uint32_t mapped, bool may_grow) {
  const std::uint32_t chunks = may_grow && !is_overcommit_off ? affordable_chunks() : mapped;
  const long start = map_shared(chunks, -1);
  if (start >= 0 && chunks > mapped) {
    system_call(SYS_munmap, start + mapped * kChunkBytes, (chunks - mapped) * kChunkBytes);
  }
  state.chunk_limit = chunks;
  state.fd = -1;
  state.keeps_fd = false;
  return start;
}

}  // namespace

void learn_host() {
  std::array<char, 1> policy{};
  is_overcommit_off = read_first_line("/proc/sys/vm/overcommit_memory", policy) == "2";

  // Test whether mremap can duplicate a mapping, which emulators cannot.
  if (!may_call(kCallsToGrow)) return;
  const long page =
      system_call(SYS_mmap, nullptr, page_bytes(), PROT_NONE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page < 0) return;
  const long copy = system_call(SYS_mremap, page, 0, page_bytes(), MREMAP_MAYMOVE);
  kernel_duplicates_mappings = copy >= 0;
  for (const long mapping : {page, copy}) {
    if (mapping >= 0) system_call(SYS_munmap, mapping, page_bytes());
  }
}

region::Header* create() {
  const bool may_grow = kernel_duplicates_mappings && may_call(kCallsToGrow);
  std::uint32_t mapped = may_grow ? 1 : std::min(kChunksAhead, affordable_chunks());
  long start = map_file(mapped);
  if (start < 0) start = map_anonymous(mapped, may_grow);
  if (start < 0) return nullptr;
  mapped = std::min(mapped, state.chunk_limit);
  for (std::uint32_t index = 0; index < mapped; ++index) {
    state.chunks[index] = reinterpret_cast<std::byte*>(start + index * kChunkBytes);
  }
  // Anonymous memory needs no populating: the kernel accounts for it when it is mapped.
  if (state.fd >= 0 && !reserve_pages(start, mapped * kChunkBytes)) {
    abandon();
    return nullptr;
  }
  system_call(SYS_madvise, start, mapped * kChunkBytes, MADV_DONTDUMP);  // later chunks inherit it

  state.reserve_used = sizeof(region::Header) + sizeof(region::Creators);
  auto* header = reinterpret_cast<region::Header*>(start);
  header->used = kReserveEnd;
  header->flags = may_call(kCallsOfFile) ? 0 : region::kNoFile;
  return header;
}

void abandon() {
  struct stat file{};
  if (state.fd >= 0 && system_call(SYS_fstat, state.fd, &file) == 0 &&
      file.st_dev == state.device && file.st_ino == state.inode) {
    system_call(SYS_close, state.fd);
  }
  for (std::byte* chunk : state.chunks) {
    if (chunk != nullptr) system_call(SYS_munmap, chunk, kChunkBytes);
  }
  state = {};
}

void replace_with_scratch() {
  for (std::byte* chunk : state.chunks) {
    if (chunk == nullptr) continue;
    system_call(SYS_mmap, chunk, kChunkBytes, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0);
  }
}

int descriptor() { return state.fd; }

void close_descriptor_if_in_the_way() {
  if (state.fd >= 0 && !state.keeps_fd) system_call(SYS_close, std::exchange(state.fd, -1));
}

const region::Header* latest_header() {
  return reinterpret_cast<const region::Header*>(state.chunks[0]);
}

void map_ahead() {
  const std::uint32_t current = load(latest_header()->used) / kChunkBytes;
  for (std::uint32_t index = current; index < current + kChunksAhead; ++index) {
    if (!ensure_mapped(index)) return;
  }
}

Offset allocate(const RegionGuard& guard, std::uint32_t bytes) {
  bytes = aligned(bytes);
  Offset& used = guard.header().used;
  for (Offset before = load(used);;) {
    const std::uint32_t chunk = (before + bytes - 1) / kChunkBytes;
    const Offset start = std::max(before, chunk * kChunkBytes);
    if (!ensure_mapped(chunk)) return 0;
    if (replace(used, before, start + bytes)) return start;
  }
}

Offset allocate_from_reserve(std::uint32_t bytes) {
  bytes = aligned(bytes);
  for (Offset start = load(state.reserve_used); start + bytes <= kReserveEnd;) {
    if (replace(state.reserve_used, start, start + bytes)) return start;
  }
  return 0;
}

std::byte* bytes_at(Offset offset) {
  return load(state.chunks[offset / kChunkBytes]) + offset % kChunkBytes;
}

}  // namespace profpack::probe::arena
