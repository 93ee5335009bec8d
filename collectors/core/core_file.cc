#include "collectors/core/core_file.h"

#include <fcntl.h>
#include <sys/syscall.h>

#include <algorithm>

namespace profpack {
namespace {

constexpr std::uint64_t kHeaderBytes = 4096;

class CoreMemory final : public Memory {
 public:
  explicit CoreMemory(std::shared_ptr<const CoreFile> core) : core_(std::move(core)) {}

  std::size_t read(std::uint64_t address, std::span<std::byte> out) const override {
    return core_->read(address, out);
  }

 private:
  std::shared_ptr<const CoreFile> core_;
};

Mapping mapping_of(const Elf64_Phdr& segment) {
  return {.start = segment.p_vaddr,
          .end = segment.p_vaddr + segment.p_memsz,
          .is_executable = (segment.p_flags & PF_X) != 0,
          .is_writable = (segment.p_flags & PF_W) != 0,
          .is_readable = (segment.p_flags & PF_R) != 0};
}

}  // namespace

CoreFile::CoreFile(UniqueFd file, std::shared_ptr<const FileRoot> root)
    : bytes_(std::move(file)), root_(std::move(root)), notes_(read_core_notes(bytes_)) {
  fstat(bytes_.file().get(), &status_);
  for (const CoreNotes::Thread& thread : notes_.threads) threads_.emplace(thread.tid, &thread);
  keep_needed_ranges();
  list_mappings();
}

// The stacks, the locks that threads wait for, and the small segments, which hold the files'
// headers and variables. Each kind has a share, so that none crowds out another.
void CoreFile::keep_needed_ranges() const {
  constexpr std::uint64_t kSmallSegment = 256 << 10;
  constexpr std::uint64_t kAroundLock = 64;
  const std::uint64_t stack_bytes = std::clamp<std::uint64_t>(
      CoreBytes::kMostKeptBytes / 2 / notes_.threads.size(), kHeaderBytes, 1 << 20);
  std::vector<unwind::AddressRange> ranges;
  for (const CoreNotes::Thread& thread : notes_.threads) {
    ranges.push_back(stored(thread.registers.sp(), stack_bytes));
    ranges.push_back(stored(thread.thread_pointer, kHeaderBytes));
    if (!thread.call || thread.call->syscall != SYS_futex) continue;
    ranges.push_back(stored(thread.call->arguments[0] - kAroundLock, kAroundLock));
    ranges.push_back(stored(thread.call->arguments[0], kAroundLock));
  }
  for (const Mapping& file : notes_.files) {
    if (file.file_offset == 0) ranges.push_back(stored(file.start, kHeaderBytes));
  }
  std::uint64_t room = CoreBytes::kMostKeptBytes / 4;
  for (const Elf64_Phdr& segment : notes_.segments) {
    if (segment.p_filesz > std::min(kSmallSegment, room)) continue;
    room -= segment.p_filesz;
    ranges.push_back(stored(segment.p_vaddr, segment.p_filesz));
  }
  std::erase_if(ranges, [](const unwind::AddressRange& range) { return range.size() == 0; });
  bytes_.keep(std::move(ranges));
}

void CoreFile::list_mappings() {
  std::map<std::uint64_t, Mapping> by_start;
  for (const Elf64_Phdr& segment : notes_.segments) {
    Mapping& mapping = by_start[segment.p_vaddr] = mapping_of(segment);
    if (mapping.start == notes_.vdso) mapping.path = "[vdso]";
  }
  std::map<std::string, ino_t> numbers;
  std::vector<Mapping*> without_segment;
  for (const Mapping& file : notes_.files) {
    const auto [entry, is_new] = by_start.try_emplace(file.start, file);
    Mapping& mapping = entry->second;
    mapping.path = without_deleted_suffix(file.path);
    mapping.file_offset = file.file_offset;
    mapping.inode = numbers.try_emplace(file.path, numbers.size() + 1).first->second;
    if (file.file_offset == 0) header_addresses_.try_emplace(mapping.inode, file.start);
    if (is_new) without_segment.push_back(&mapping);
  }
  // gdb writes no segment for what a file has, so only that file's headers say what was code.
  for (Mapping* mapping : without_segment) {
    std::string page = first_page(mapping->inode);
    if (page.empty()) page = read_start(file_of(*mapping).file, kHeaderBytes);
    mapping->is_executable = image_of_page(page)->bias_of(*mapping).has_value();
  }
  for (auto& [start, mapping] : by_start) {
    if (mappings_.empty() || start >= mappings_.back().end) mappings_.push_back(std::move(mapping));
  }
}

unwind::AddressRange CoreFile::stored(std::uint64_t address, std::uint64_t size) const {
  const auto after = std::ranges::upper_bound(notes_.segments, address, {}, &Elf64_Phdr::p_vaddr);
  if (after == notes_.segments.begin()) return {};
  const Elf64_Phdr& segment = after[-1];
  const std::uint64_t skipped = address - segment.p_vaddr;
  if (skipped >= segment.p_filesz) return {};
  const std::uint64_t start = segment.p_offset + skipped;
  return {start, start + std::min(size, segment.p_filesz - skipped)};
}

const Mapping* CoreFile::mapping_at(std::uint64_t address) const {
  const auto after = std::ranges::upper_bound(mappings_, address, {}, &Mapping::start);
  return after != mappings_.begin() && address < after[-1].end ? &after[-1] : nullptr;
}

std::string CoreFile::first_page(ino_t file) const {
  const auto address = header_addresses_.find(file);
  if (address == header_addresses_.end()) return {};
  const unwind::AddressRange range = stored(address->second, kHeaderBytes);
  std::string page(range.size(), '\0');
  const bool is_whole =
      bytes_.read(range.start, std::as_writable_bytes(std::span{page})) == page.size();
  return is_whole ? page : "";
}

const MappedFile& CoreFile::file_of(const Mapping& mapping) const {
  const std::scoped_lock lock{mutex_};
  const auto [entry, is_new] = files_.try_emplace(mapping.inode);
  if (is_new && mapping.inode != 0) {
    entry->second = find_mapped_file(*root_, mapping.path, first_page(mapping.inode), status_);
    // A forged core can name any number of files.
    if (!share::may_keep(entry->second.file, share::kRemains)) entry->second.file = {};
  }
  return entry->second;
}

std::size_t CoreFile::read(std::uint64_t address, std::span<std::byte> out) const {
  std::size_t done = 0;
  while (const Mapping* mapping = done < out.size() ? mapping_at(address + done) : nullptr) {
    const std::uint64_t at = address + done;
    std::span<std::byte> part = out.subspan(done, std::min(out.size() - done, mapping->end - at));
    std::size_t count = 0;
    if (const unwind::AddressRange range = stored(at, part.size()); range.size() > 0) {
      part = part.first(range.size());
      count = bytes_.read(range.start, part);
    } else if (!mapping->is_writable) {
      count =
          read_at(file_of(*mapping).file.get(), mapping->file_offset + at - mapping->start, part);
    }
    done += count;
    if (count < part.size()) break;
  }
  return done;
}

std::unique_ptr<const Memory> CoreFile::open_memory(Access access) const {
  if (access != Access::kRead) return nullptr;
  return std::make_unique<CoreMemory>(std::static_pointer_cast<const CoreFile>(shared_from_this()));
}

UniqueFd CoreFile::open_mapped(const Mapping& mapping) const {
  return UniqueFd{fcntl(file_of(mapping).file.get(), F_DUPFD_CLOEXEC, 0)};
}

std::vector<pid_t> CoreFile::threads() const {
  std::vector<pid_t> tids;
  tids.reserve(threads_.size());
  for (const auto& [tid, thread] : threads_) tids.push_back(tid);
  return tids;
}

// A core has no names of threads.
std::optional<ThreadState> CoreFile::thread(pid_t tid) const {
  const auto found = threads_.find(tid);
  if (found == threads_.end()) return std::nullopt;
  ThreadState thread{notes_.name, 'R', found->second->registers, found->second->call};
  if constexpr (unwind::kIsAarch64) {
    constexpr std::uint32_t kSvc = 0xd4000001;
    std::uint32_t instruction = 0;
    read(found->second->registers.pc(), bytes_of(instruction));
    if (instruction != kSvc) thread.blocked.reset();
  }
  if (thread.blocked) thread.state = 'S';
  return thread;
}

// The kernel writes the ids that the process knew, but gcore those of its own pid namespace. glibc
// keeps the former in each thread's control block, which begins with two pointers to itself.
std::optional<pid_t> CoreFile::inner_id(pid_t tid) const {
  constexpr std::uint64_t kIdOffset = 720;
  const auto found = threads_.find(tid);
  if (found == threads_.end()) return std::nullopt;
  const std::uint64_t block = found->second->thread_pointer;
  if (!notes_.is_from_debugger || block == 0) return tid;
  std::array<std::uint64_t, 3> start{};
  pid_t inner = 0;
  read(block, bytes_of(start));
  read(block + kIdOffset, bytes_of(inner));
  return start[0] == block && start[2] == block && inner > 0 ? inner : tid;
}

std::string CoreFile::executable() const {
  const Mapping* mapping = mapping_at(notes_.entry_point);
  return mapping != nullptr ? mapping->path : "";
}

std::chrono::system_clock::time_point CoreFile::time() const {
  return std::chrono::system_clock::from_time_t(status_.st_mtime);
}

std::optional<Fault> CoreFile::fault() const {
  if (!notes_.signal) return std::nullopt;
  const int signal = notes_.signal->si_signo;
  // A debugger's breakpoints and steps are SIGTRAPs too.
  const bool is_fatal =
      (is_crash_signal(signal) && (signal != SIGTRAP || !notes_.is_from_debugger)) ||
      signal == SIGQUIT || signal == SIGXCPU || signal == SIGXFSZ;
  if (!is_fatal) return std::nullopt;
  return fault_of(notes_.threads.front().tid, *notes_.signal);
}

bool CoreFile::is_cut() const {
  std::uint64_t end = 0;
  for (const Elf64_Phdr& segment : notes_.segments) {
    if (segment.p_filesz > 0) end = std::max(end, segment.p_offset + segment.p_filesz);
  }
  std::byte last{};
  return end > 0 && bytes_.read(end - 1, bytes_of(last)) == 0;
}

std::optional<Obstacle> CoreFile::doubt_about(std::uint64_t address) const {
  const Mapping* mapping = mapping_at(address);
  return mapping != nullptr ? file_of(*mapping).doubt : std::nullopt;
}

}  // namespace profpack
