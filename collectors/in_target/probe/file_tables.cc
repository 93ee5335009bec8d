#include "collectors/in_target/probe/file_tables.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <climits>
#include <string_view>

#include "collectors/in_target/libc/libc.h"
#include "collectors/in_target/probe/arena.h"
#include "collectors/in_target/probe/loaded_modules.h"
#include "collectors/in_target/probe/system_calls.h"
#include "collectors/unwind/segments.h"

namespace profpack::probe {
namespace {

using unwind::Dialect;
using unwind::MemoryView;

constexpr std::uint64_t kLeastEntryBytes = 16;
constexpr CallSet kNeededCalls =
    set_of({SYS_openat, SYS_close, SYS_fcntl, SYS_fstat, SYS_mmap, SYS_munmap});

struct IndexEntry {
  std::uint64_t function;
  std::uint64_t record;
};

struct Table {
  MemoryView view;
  std::span<IndexEntry> index;
  Dialect dialect = Dialect::kEhFrame;
};

struct Known {
  std::uint64_t fingerprint;
  std::array<Table, 2> tables;
};

// A child keeps these, with the memory that they point to.
constinit std::array<Known, 128> known{};
constinit std::uint32_t known_count = 0;
constinit bool is_reading = false;
constinit bool lacked_descriptor = false;      // which may pass, so nothing is concluded
constinit std::uint64_t bytes_left = 8 << 20;  // the program waits while a table is sorted

// Reads by mapping, which the loader does too, so that a seccomp filter is likely to allow it.
class File {
 public:
  explicit File(const char* path)
      : fd_(permit_.call(SYS_openat, AT_FDCWD, path,
                         O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)) {
    struct stat status{};
    if (fd_ >= 0 && permit_.call(SYS_fstat, fd_, &status) == 0 && S_ISREG(status.st_mode)) {
      size_ = status.st_size;
    }
    if (fd_ == -EMFILE || fd_ == -ENFILE) lacked_descriptor = true;
    read(0, &header_, sizeof header_);
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    // Closing any descriptor of a file ends the process's POSIX locks on it.
    struct flock lock{.l_type = F_WRLCK};
    const bool is_found = permit_.call(SYS_fcntl, fd_, F_OFD_GETLK, &lock) == 0;
    // Only one lock is told. Beside another process's write lock, it is unlikely to have any.
    const bool is_locked = is_found && lock.l_type != F_UNLCK &&
                           (lock.l_type == F_RDLCK || lock.l_pid == permit_.call(SYS_getpid));
    if (fd_ >= 0 && !is_locked) permit_.call(SYS_close, fd_);
  }

  bool read(std::uint64_t offset, void* out, std::uint64_t bytes) const {
    if (bytes == 0 || offset > size_ || bytes > size_ - offset) return false;
    const std::uint64_t skipped = offset % page_bytes();
    const long start = permit_.call(SYS_mmap, nullptr, skipped + bytes, PROT_READ, MAP_PRIVATE, fd_,
                                    offset - skipped);
    if (start < 0) return false;
    std::copy_n(reinterpret_cast<const char*>(start) + skipped, bytes, static_cast<char*>(out));
    permit_.call(SYS_munmap, start, skipped + bytes);
    return true;
  }

  // Its size is 0 if it is missing, or compressed.
  [[nodiscard]] Elf64_Shdr section(std::string_view name) const {
    static constinit std::array<Elf64_Shdr, 96> sections{};
    static constinit std::array<char, 2048> names{};
    if (header_.e_shnum > sections.size() || header_.e_shstrndx >= header_.e_shnum ||
        !read(header_.e_shoff, sections.data(), header_.e_shnum * sizeof(Elf64_Shdr))) {
      return {};
    }
    const Elf64_Shdr& table = sections[header_.e_shstrndx];
    if (table.sh_size >= names.size() || !read(table.sh_offset, names.data(), table.sh_size))
      return {};
    for (const Elf64_Shdr& each : std::span{sections}.first(header_.e_shnum)) {
      if (each.sh_name < table.sh_size && each.sh_type != SHT_NOBITS &&
          (each.sh_flags & SHF_COMPRESSED) == 0 && name == &names[each.sh_name]) {
        return each;
      }
    }
    return {};
  }

  [[nodiscard]] bool has_build_id(const region::Module& module) const {
    std::array<std::byte, 96> note{};
    const Elf64_Shdr header = section(".note.gnu.build-id");
    if (!read(header.sh_offset, note.data(), std::min(header.sh_size, note.size()))) return false;
    return std::ranges::equal(unwind::find_build_id(MemoryView::of(note), 4),
                              std::span{module.build_id}.first(module.build_id_bytes));
  }

  // For a module with no build ID, whose path may lead to another file by now.
  [[nodiscard]] bool has_code(const region::Module& module) const {
    static constinit std::array<char, 1024> code{};
    const std::uint64_t middle =
        (module.code_end - module.code_start) / 2 / page_bytes() * page_bytes();
    return read(module.code_file_offset + middle, code.data(), code.size()) &&
           std::equal(code.begin(), code.end(),
                      reinterpret_cast<const char*>(module.code_start + middle));
  }

  [[nodiscard]] Table copy(std::string_view name, Dialect dialect) const {
    const Elf64_Shdr header = section(name);
    const std::uint64_t bytes = (header.sh_size + 15) / 16 * 16;
    if (bytes == 0 || header.sh_size > std::min(bytes_left, affordable_bytes() / 2)) return {};
    const long start = permit_.call(SYS_mmap, nullptr, 2 * bytes, PROT_READ | PROT_WRITE,
                                    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    auto* data = reinterpret_cast<std::byte*>(start);
    if (start < 0) return {};
    if (!read(header.sh_offset, data, header.sh_size)) {
      permit_.call(SYS_munmap, start, 2 * bytes);
      return {};
    }
    bytes_left -= header.sh_size;
    const auto view = MemoryView::of({data, header.sh_size}, header.sh_addr);
    auto* index = reinterpret_cast<IndexEntry*>(data + bytes);
    std::size_t count = 0;
    for (std::optional record = view.start; record && count < bytes / kLeastEntryBytes;
         record = next_record(view, *record)) {
      if (const auto fde = parse_fde(view, *record, dialect)) {
        index[count++] = {fde->function.start, *record};
      }
    }
    // A heap sort needs no stack.
    std::ranges::make_heap(index, index + count, {}, &IndexEntry::function);
    std::ranges::sort_heap(index, index + count, {}, &IndexEntry::function);
    return {view, {index, count}, dialect};
  }

 private:
  Permit permit_;
  long fd_;
  std::uint64_t size_ = 0;
  Elf64_Ehdr header_{};
};

// Valid until the next call. Empty if it is too long.
const char* path_of(std::initializer_list<std::string_view> parts) {
  static constinit std::array<char, PATH_MAX> path{};
  char* end = path.data();
  for (const std::string_view part : parts) {
    if (part.size() >= static_cast<std::size_t>(path.end() - end)) return "";
    end = std::copy(part.begin(), part.end(), end);
  }
  *end = '\0';
  return path.data();
}

// Where gdb looks: by build ID, and then by the module's debug link.
Table copy_from_debug_file(const region::Module& module, std::string_view path, const char* link) {
  constexpr std::string_view kSystem = "/usr/lib/debug";
  std::array<char, 2 * sizeof module.build_id> id{};
  for (std::size_t at = 0; at < std::size_t{2} * module.build_id_bytes; ++at) {
    const auto byte = static_cast<unsigned>(module.build_id[at / 2]);
    id[at] = "0123456789abcdef"[at % 2 == 0 ? byte >> 4 : byte & 15];
  }
  while (!path.empty() && path.back() != '/') path.remove_suffix(1);
  const std::string_view rest{&id[2], 2 * module.build_id_bytes - 2};
  for (const auto& parts : std::initializer_list<std::initializer_list<std::string_view>>{
           {kSystem, "/.build-id/", {id.data(), 2}, "/", rest, ".debug"},
           {path, link},
           {path, ".debug/", link},
           {kSystem, path, link}}) {
    const File file{path_of(parts)};
    if (file.has_build_id(module)) return file.copy(".debug_frame", Dialect::kDebugFrame);
    if (*link == '\0') break;
  }
  return {};
}

std::array<Table, 2> read_tables(const region::Module& module, bool has_index) {
  static constinit std::array<char, NAME_MAX + 1> link{};
  const std::string_view path{reinterpret_cast<const char*>(&module + 1), module.path_bytes};
  std::array<Table, 2> tables{};
  link = {};
  {
    const File file{path_of({path})};
    if (module.build_id_bytes > 0 ? file.has_build_id(module) : file.has_code(module)) {
      tables[0] = file.copy(".debug_frame", Dialect::kDebugFrame);
      if (!has_index) tables[1] = file.copy(".eh_frame", Dialect::kEhFrame);
      const Elf64_Shdr header = file.section(".gnu_debuglink");
      file.read(header.sh_offset, link.data(), std::min(header.sh_size, link.size() - 1));
    }
  }
  if (tables[0].index.empty() && module.build_id_bytes > 1) {
    tables[0] = copy_from_debug_file(module, path, link.data());
  }
  return tables;
}

// Null if they are not known, and cannot be read now.
const Known* tables_of(const LoadedModule& module, const region::Module& record) {
  for (const Known& each : std::span{known}.first(load(known_count))) {
    if (each.fingerprint == record.fingerprint) return &each;
  }
  if (!libc::is_single_threaded() || known_count == known.size() || !may_call(kNeededCalls) ||
      std::atomic_ref{is_reading}.exchange(true)) {
    return nullptr;
  }
  Known& added = known[known_count];
  const bool has_index =
      unwind::eh_frame_address(module.tables, module.eh_frame_header).has_value();
  lacked_descriptor = false;
  added = {record.fingerprint, read_tables(record, has_index)};
  const bool has_any = !added.tables[0].index.empty() || !added.tables[1].index.empty();
  if (has_any || !lacked_descriptor) store(known_count, known_count + 1);
  store(is_reading, false);
  return &added;
}

const region::Module& record_of(const LoadedModule& module) {
  return arena::at<region::Module>(load(process.modules[module.number - 1]));
}

}  // namespace

std::optional<TableEntry> find_in_file(const LoadedModule& module, std::uint64_t address) {
  const Known* found = module.number != 0 ? tables_of(module, record_of(module)) : nullptr;
  if (found == nullptr) return std::nullopt;
  const std::uint64_t bias = record_of(module).bias;
  for (const auto& [view, index, dialect] : found->tables) {
    const auto after = std::ranges::upper_bound(index, address - bias, {}, &IndexEntry::function);
    const auto fde =
        after != index.begin() ? parse_fde(view, after[-1].record, dialect) : std::nullopt;
    if (fde && fde->function.contains(address - bias)) return TableEntry{*fde, view, bias};
  }
  return std::nullopt;
}

void read_file_tables_while_alone(const RegionGuard& guard) {
  if (!libc::is_single_threaded()) return;
  for (const link_map* each = libc::first_module(); each != nullptr; each = each->l_next) {
    const std::uint64_t code = code_with_few_entries(address_of(each->l_ld));
    LoadedModule module;
    if (code != 0 && find_module(guard, code, module) && module.number != 0) {
      tables_of(module, record_of(module));
    }
  }
}

}  // namespace profpack::probe
