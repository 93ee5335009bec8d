#include "collectors/core/core_notes.h"

#include <fmt/format.h>
#include <sys/procfs.h>
#include <sys/user.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <set>
#include <stdexcept>

#include "collectors/base/text.h"

namespace profpack {
namespace {

constexpr std::size_t kMostSegments = 1 << 18;
constexpr std::size_t kMostNotes = 1 << 20;
constexpr std::size_t kMostThreads = 1 << 16;
constexpr std::size_t kLongestNote = 16 << 20;
constexpr std::uint64_t kLargestOffset = std::uint64_t{1} << 62;  // so that no sum overflows

template <typename T>
T read_or_zero(const CoreBytes& bytes, std::uint64_t offset) {
  T value{};
  return bytes.read(offset, bytes_of(value)) == sizeof value ? value : T{};
}

template <std::size_t kSize>
std::string text_of(const char (&field)[kSize]) {  // NOLINT(*-avoid-c-arrays): the kernel's
  return {field, strnlen(field, kSize)};
}

#if defined(__x86_64__)

CoreNotes::Thread thread_of(const elf_prstatus& status) {
  const auto s = std::bit_cast<user_regs_struct>(status.pr_reg);
  CoreNotes::Thread thread{
      status.pr_pid,
      unwind::Registers{{s.rax, s.rdx, s.rcx, s.rbx, s.rsi, s.rdi, s.rbp, s.rsp, s.r8, s.r9, s.r10,
                         s.r11, s.r12, s.r13, s.r14, s.r15, s.rip}}};
  if (const auto number = static_cast<long>(s.orig_rax); number >= 0) {
    thread.call = {number, s.rsp, s.rip, {s.rdi, s.rsi, s.rdx, s.r10}};
  }
  thread.thread_pointer = s.fs_base;
  return thread;
}

#elif defined(__aarch64__)

// The kernel has wound an interrupted call back, so that its arguments are as they were.
CoreNotes::Thread thread_of(const elf_prstatus& status) {
  std::array<std::uint64_t, unwind::kRegisterCount> x{};
  std::memcpy(x.data(), &status.pr_reg, sizeof x);
  return {
      status.pr_pid, unwind::Registers{x},
      BlockedAt{static_cast<long>(x[8]), x[unwind::kSp], x[unwind::kPc], {x[0], x[1], x[2], x[3]}}};
}

#endif

// A count and a page size, then each range's start, end and page, and then their paths.
std::vector<Mapping> files_in(const std::string& note) {
  constexpr std::uint64_t kEntryBytes = 24;
  const auto view = unwind::MemoryView::of(std::as_bytes(std::span{note}));
  unwind::Cursor in{view, 0};
  const auto count = in.fixed<std::uint64_t>();
  const auto page_bytes = in.fixed<std::uint64_t>();
  if (!in.ok() || count > std::min(kMostSegments, (note.size() - in.address()) / kEntryBytes)) {
    return {};
  }
  std::string_view paths = std::string_view{note}.substr(in.address() + count * kEntryBytes);
  std::vector<Mapping> files(count);
  for (Mapping& file : files) {
    file.start = in.fixed<std::uint64_t>();
    file.end = in.fixed<std::uint64_t>();
    file.file_offset = in.fixed<std::uint64_t>() * page_bytes;
    file.path = take_word(paths, {"\0", 1});
  }
  std::erase_if(files, [](const Mapping& file) {
    return file.start >= file.end || file.end > kLargestOffset || file.file_offset > kLargestOffset;
  });
  return files;
}

class NoteReader {
 public:
  NoteReader(const CoreBytes& bytes, CoreNotes& notes) : bytes_(bytes), notes_(notes) {}

  void read(const Elf64_Phdr& segment) {
    const auto padded = [](std::uint64_t size) { return (size + 3) / 4 * 4; };
    const std::uint64_t end = segment.p_offset + segment.p_filesz;
    for (std::uint64_t at = segment.p_offset; at < end && ++count_ < kMostNotes;) {
      const auto header = read_or_zero<Elf64_Nhdr>(bytes_, at);
      if (header.n_namesz == 0) return;
      const std::string owner = text(at + sizeof header, std::min(header.n_namesz - 1, 8U));
      at += sizeof header + padded(header.n_namesz);
      if (owner == "GDB") notes_.is_from_debugger = true;
      if (owner == "CORE") add(header.n_type, at, header.n_descsz);
      at += padded(header.n_descsz);
    }
  }

 private:
  // In pieces, so that a false size costs no more memory than the file has bytes.
  [[nodiscard]] std::string text(std::uint64_t offset, std::size_t size) const {
    std::string all;
    std::array<char, 4096> piece;
    while (all.size() < std::min(size, kLongestNote)) {
      const auto out = bytes_of(piece).first(std::min(piece.size(), size - all.size()));
      const std::size_t count = bytes_.read(offset + all.size(), out);
      if (count == 0) break;
      all.append(piece.data(), count);
    }
    return all;
  }

  void add(std::uint32_t type, std::uint64_t offset, std::size_t size) {
    // Of the others only the first counts: gdb gives every thread a signal.
    if (type != NT_PRSTATUS && !seen_.insert(type).second) return;
    if (type == NT_PRSTATUS && size == sizeof(elf_prstatus)) {
      const auto status = read_or_zero<elf_prstatus>(bytes_, offset);
      if (status.pr_pid > 0 && notes_.threads.size() < kMostThreads) {
        notes_.threads.push_back(thread_of(status));
      }
    } else if (type == NT_PRPSINFO && size == sizeof(elf_prpsinfo)) {
      const auto process = read_or_zero<elf_prpsinfo>(bytes_, offset);
      notes_.pid = process.pr_pid;
      notes_.name = text_of(process.pr_fname);
      notes_.command = text_of(process.pr_psargs);
    } else if (type == NT_SIGINFO && size == sizeof(siginfo_t)) {
      notes_.signal = read_or_zero<siginfo_t>(bytes_, offset);
    } else if (type == NT_FILE) {
      notes_.files = files_in(text(offset, size));
    } else if (type == NT_AUXV) {
      add_auxiliary_vector(text(offset, size));
    }
  }

  void add_auxiliary_vector(const std::string& note) {
    const auto view = unwind::MemoryView::of(std::as_bytes(std::span{note}));
    for (unwind::Cursor in{view, 0}; in.more();) {
      const auto key = in.fixed<std::uint64_t>();
      const auto value = in.fixed<std::uint64_t>();
      if (key == AT_ENTRY) notes_.entry_point = value;
      if (key == AT_SYSINFO_EHDR) notes_.vdso = value;
    }
  }

  const CoreBytes& bytes_;
  CoreNotes& notes_;
  std::size_t count_ = 0;
  std::set<std::uint32_t> seen_;
};

std::vector<Elf64_Phdr> segments_of(const CoreBytes& bytes) {
  const auto header = read_or_zero<Elf64_Ehdr>(bytes, 0);
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_type != ET_CORE) {
    throw std::runtime_error{
        "it is no core file, plain or packed with zstd; if it is packed otherwise, unpack it "
        "first"};
  }
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != unwind::kElfMachine) {
    throw std::runtime_error{
        fmt::format("it is not of a program for {}; read it with a profpack for its processor",
                    unwind::kArchitectureName)};
  }
  const std::uint64_t first = std::min(header.e_phoff, kLargestOffset);
  std::size_t count = header.e_phnum;
  if (count == PN_XNUM) {  // too many for that field
    const auto section = read_or_zero<Elf64_Shdr>(bytes, std::min(header.e_shoff, kLargestOffset));
    count = std::clamp<std::size_t>(section.sh_info, PN_XNUM, kMostSegments);
  }
  std::vector<Elf64_Phdr> segments;
  for (std::size_t index = 0; index < count; ++index) {
    const auto segment = read_or_zero<Elf64_Phdr>(bytes, first + index * sizeof(Elf64_Phdr));
    if (segment.p_type == PT_NULL) break;
    // That also leaves out the vsyscall page.
    if (std::max({segment.p_offset, segment.p_filesz, segment.p_vaddr, segment.p_memsz}) <
        kLargestOffset) {
      segments.push_back(segment);
    }
  }
  return segments;
}

}  // namespace

CoreNotes read_core_notes(const CoreBytes& bytes) {
  CoreNotes notes;
  NoteReader reader{bytes, notes};
  std::vector<Elf64_Phdr> segments = segments_of(bytes);
  std::ranges::sort(segments, {}, &Elf64_Phdr::p_vaddr);
  std::uint64_t end = 0;
  for (Elf64_Phdr& segment : segments) {
    if (segment.p_type == PT_NOTE) reader.read(segment);
    if (segment.p_type != PT_LOAD || segment.p_memsz == 0 || segment.p_vaddr < end) continue;
    end = segment.p_vaddr + segment.p_memsz;
    segment.p_filesz = std::min(segment.p_filesz, segment.p_memsz);
    notes.segments.push_back(segment);
  }
  if (notes.threads.empty()) {
    throw std::runtime_error{
        "it is cut short before its threads' registers; get the whole file, or raise ulimit -c"};
  }
  if (notes.pid <= 0) notes.pid = notes.threads.front().tid;
  return notes;
}

}  // namespace profpack
