#include "collectors/code/image.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "collectors/code/call_graph.h"
#include "collectors/code/frame_size.h"
#include "collectors/elf/debug_files.h"
#include "collectors/elf/go_table.h"

namespace profpack {
namespace {

using unwind::AddressRange;
using unwind::MemoryView;

constexpr std::uint64_t kMaxNoteBytes = 1 << 16;
constexpr std::uint64_t kMaxSectionNameBytes = 1 << 20;
constexpr std::uint64_t kLongestCall = 8;
constexpr std::size_t kMaxKnownCalls = 100'000;
constexpr std::size_t kMaxSegments = 128;  // linkers make about a dozen

// Limits the memory for unwind tables, per user. A sparse file can claim any size at no cost, so
// each table may take only half of what is left.
class TableBudget {
 public:
  static constexpr std::uint64_t kBytes = 1 << 29;

  bool take(uid_t user, std::uint64_t bytes) {
    const std::scoped_lock lock{mutex_};
    if (bytes > (kBytes - taken_[user]) / 2) return false;
    taken_[user] += bytes;
    return true;
  }

  void give_back(uid_t user, std::uint64_t bytes) {
    const std::scoped_lock lock{mutex_};
    taken_[user] -= bytes;
  }

 private:
  std::mutex mutex_;
  std::map<uid_t, std::uint64_t> taken_;
};

// Never destroyed: a stuck collector's thread may release its images after `main`.
TableBudget& table_budget() {
  static auto* const budget = new TableBudget;
  return *budget;
}

template <typename T>
std::vector<T> read_array(const UniqueFd& file, std::uint64_t offset, std::size_t count) {
  std::vector<T> items(count);
  items.resize(read_at(file.get(), offset, std::as_writable_bytes(std::span{items})) / sizeof(T));
  return items;
}

}  // namespace

FileFinder Image::file_finder() const {
  return [root = root_](const std::string& path, const std::function<bool(int)>& accept) {
    std::ignore = root->find(path, [&](const UniqueFd& file) { return accept(file.get()); });
  };
}

bool is_unwritten_since(const UniqueFd& file, const struct stat& before) {
  struct stat now{};
  return fstat(file.get(), &now) == 0 && now.st_size == before.st_size &&
         now.st_mtim.tv_sec == before.st_mtim.tv_sec &&
         now.st_mtim.tv_nsec == before.st_mtim.tv_nsec;
}

Image::Image(UniqueFd file, std::shared_ptr<const FileRoot> root, bool is_rebuilt)
    : file_(std::move(file)),
      root_(std::move(root)),
      is_rebuilt_(is_rebuilt),
      calls_(std::make_unique<const CallGraph>(*this)) {
  fstat(file_.get(), &when_opened_);
  read_headers();
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_type != PT_NOTE || !build_id_.empty()) continue;
    const auto notes =
        read_array<std::byte>(file_, segment.p_offset, std::min(segment.p_filesz, kMaxNoteBytes));
    const auto id = unwind::find_build_id(MemoryView::of(notes), segment.p_align);
    build_id_ = to_hex(id.first(std::min<std::size_t>(id.size(), 64)));
  }
}

// A 32-bit file gets no section headers, so nothing looks for its tables.
void Image::read_headers() {
  read_at(file_.get(), 0, bytes_of(header_));
  if (std::memcmp(header_.e_ident, ELFMAG, SELFMAG) != 0) return;
  if (header_.e_ident[EI_CLASS] == ELFCLASS64 && header_.e_machine == unwind::kElfMachine) {
    segments_ = read_array<Elf64_Phdr>(file_, header_.e_phoff,
                                       std::min<std::size_t>(header_.e_phnum, kMaxSegments));
  }
  if (!is_32_bit() || header_.e_machine != (unwind::kIsAarch64 ? EM_ARM : EM_386)) return;
  Elf32_Ehdr narrow{};
  read_at(file_.get(), 0, bytes_of(narrow));
  header_.e_entry = header_.e_shnum = 0;
  for (const Elf32_Phdr& each : read_array<Elf32_Phdr>(
           file_, narrow.e_phoff, std::min<std::size_t>(narrow.e_phnum, kMaxSegments))) {
    if (each.p_type != PT_LOAD && each.p_type != PT_NOTE) continue;
    segments_.push_back({each.p_type, each.p_flags, each.p_offset, each.p_vaddr, each.p_paddr,
                         each.p_filesz, each.p_memsz, each.p_align});
  }
}

Image::~Image() {
  if (budgeted_bytes_ != 0)
    table_budget().give_back(root_->owner().credentials.user, budgeted_bytes_);
}

std::shared_ptr<const Image> Image::load(UniqueFd file, std::shared_ptr<const FileRoot> root,
                                         bool is_rebuilt) {
  if (!file) return nullptr;
  auto image = std::make_shared<const Image>(std::move(file), std::move(root), is_rebuilt);
  if (image->segments_.empty()) return nullptr;

  // A build ID can be forged, so users share no images. The size tells stripped from unstripped.
  const struct stat& status = image->when_opened_;
  const std::string build = image->build_id_.empty()
                                ? fmt::format("{}:{}", status.st_dev, status.st_ino)
                                : image->build_id_;
  static std::mutex mutex;
  static std::map<std::tuple<uid_t, std::string, off_t>, std::weak_ptr<const Image>> in_use;
  const std::scoped_lock lock{mutex};
  std::erase_if(in_use, [](const auto& entry) { return entry.second.expired(); });
  auto& slot = in_use[{image->root_->owner().credentials.user, build, status.st_size}];
  if (auto known = slot.lock(); known && known->is_intact()) return known;
  slot = image;
  return image;
}

std::string Image::build_id_of(const UniqueFd& file) {
  return Image{UniqueFd{fcntl(file.get(), F_DUPFD_CLOEXEC, 0)}, nullptr}.build_id();
}

bool Image::is_intact() const { return is_unwritten_since(file_, when_opened_); }

// lld and mold pack segments, so that one page of the file may belong to several. Only the
// executable one tells where this mapping's code was linked.
std::optional<std::uint64_t> Image::bias_of(const Mapping& code) const {
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X) != 0 &&
        code.file_offset >= (segment.p_offset & ~(unwind::page_bytes() - 1)) &&
        code.file_offset < segment.p_offset + segment.p_filesz) {
      return code.start - code.file_offset + segment.p_offset - segment.p_vaddr;
    }
  }
  return std::nullopt;
}

std::optional<Mapping> Image::code_in_place_of(const Mapping& copy, const Mapping& other) const {
  const std::uint64_t mask = unwind::page_bytes() - 1;
  // Packed segments share a page of the file, so the neighbour may be any of several.
  for (const Elf64_Phdr& mapped : segments_) {
    if (mapped.p_type != PT_LOAD || other.file_offset < (mapped.p_offset & ~mask) ||
        other.file_offset >= mapped.p_offset + mapped.p_filesz) {
      continue;
    }
    const std::uint64_t bias = other.start - other.file_offset + mapped.p_offset - mapped.p_vaddr;
    for (const Elf64_Phdr& code : segments_) {
      if (code.p_type != PT_LOAD || (code.p_flags & PF_X) == 0) continue;
      Mapping moved = other;
      moved.start = std::max(copy.start, (bias + code.p_vaddr) & ~mask);
      moved.end = std::min(copy.end, (bias + code.p_vaddr + code.p_filesz + mask) & ~mask);
      moved.file_offset = moved.start - bias - code.p_vaddr + code.p_offset;
      moved.is_executable = true;
      if (moved.start < moved.end && (moved.start == copy.start || moved.end == copy.end))
        return moved;
    }
  }
  return std::nullopt;
}

Image::Extent Image::extent_of(AddressRange range) const {
  const Elf64_Phdr* segment = unwind::segment_holding(segments_, range.start);
  if (segment == nullptr) return {};
  const std::uint64_t skipped = range.start - segment->p_vaddr;
  return {segment->p_offset + skipped,
          std::min({range.size(), segment->p_filesz - skipped,
                    static_cast<std::uint64_t>(when_opened_.st_size)})};
}

std::vector<std::byte> Image::read(AddressRange range) const {
  const auto [offset, size] = extent_of(range);
  return read_array<std::byte>(file_, offset, std::min(size, TableBudget::kBytes));
}

bool Image::afford(std::uint64_t bytes) const {
  if (!table_budget().take(root_->owner().credentials.user, bytes)) return false;
  budgeted_bytes_ += bytes;
  return true;
}

std::vector<std::byte> Image::read_table(AddressRange range) const {
  return afford(extent_of(range).size) ? read(range) : std::vector<std::byte>{};
}

// .eh_frame follows its index or, from gold and mold, comes before it.
AddressRange Image::indexed_tables(std::uint64_t header) const {
  const auto start = read({header, header + 32});
  const auto eh_frame = unwind::eh_frame_address(MemoryView::of(start, header), header);
  if (!eh_frame) return {};
  const Elf64_Phdr* index = unwind::segment_of_type(segments_, PT_GNU_EH_FRAME);
  if (*eh_frame < header) return {*eh_frame, header + index->p_filesz};
  const AddressRange section = section_named(".eh_frame");
  return {header, section.start == *eh_frame ? section.end : ~std::uint64_t{0}};
}

AddressRange Image::section_named(std::string_view wanted) const {
  const auto sections = read_array<Elf64_Shdr>(file_, header_.e_shoff, header_.e_shnum);
  if (header_.e_shstrndx >= sections.size()) return {};
  const Elf64_Shdr& table = sections[header_.e_shstrndx];
  const auto names =
      read_array<char>(file_, table.sh_offset, std::min(table.sh_size, kMaxSectionNameBytes));
  const std::string with_end = std::string{wanted} + '\0';
  for (const Elf64_Shdr& section : sections) {
    if ((section.sh_flags & SHF_ALLOC) == 0 || section.sh_name >= names.size()) continue;
    if (std::string_view{names.data(), names.size()}
            .substr(section.sh_name)
            .starts_with(with_end)) {
      return {section.sh_addr, section.sh_addr + section.sh_size};
    }
  }
  return {};
}

void Image::Tables::sort() {
  for (std::optional record = view.start; record; record = next_record(view, *record)) {
    if (const auto fde = parse_fde(view, *record, dialect))
      sorted.push_back({fde->function.start, *record});
  }
  std::ranges::sort(sorted, {}, &IndexEntry::function);
}

std::optional<unwind::Fde> Image::Tables::find(std::uint64_t address) const {
  if (header != 0) return unwind::find_fde(view, header, address);
  const auto after = std::ranges::upper_bound(sorted, address, {}, &IndexEntry::function);
  if (after == sorted.begin()) return std::nullopt;
  const auto fde = parse_fde(view, after[-1].record, dialect);
  return fde && fde->function.contains(address) ? fde : std::nullopt;
}

const Image::Tables& Image::tables() const {
  std::call_once(tables_loaded_, [&] {
    const bool is_go = section_named(".noptrdata").size() > 0;
    if (const auto go = is_go ? GoModule::of(*ElfFile::on_demand(file_.get())) : std::nullopt) {
      tables_.go_table = read_table(go->table);
      tables_.go_text_start = go->text_start;
    }
    const Elf64_Phdr* index = unwind::segment_of_type(segments_, PT_GNU_EH_FRAME);
    AddressRange range = index != nullptr ? indexed_tables(index->p_vaddr) : AddressRange{};
    // A linker that cannot sort the entries still writes the header.
    if (range.size() > 0) tables_.header = index->p_vaddr;
    if (range.size() == 0) range = section_named(".eh_frame");
    if (range.size() == 0 || !is_intact()) return;
    tables_.bytes = read_table(range);
    tables_.view = MemoryView::of(tables_.bytes, range.start);
    if (tables_.header == 0) tables_.sort();
  });
  return tables_;
}

// Go has a .debug_frame too, which knows neither a stack's first frame nor its switches.
const Image::Tables& Image::debug_tables() const {
  std::call_once(debug_tables_loaded_, [&] {
    constexpr std::uint64_t kMostBytes = 64 << 20;
    if (is_go_program() || is_32_bit() || !is_intact()) return;
    const auto own = ElfFile::on_demand(file_.get());
    std::string bytes = unpacked_section(*own, ".debug_frame", kMostBytes);
    if (bytes.empty()) {
      std::vector<std::string> refused;
      const std::string path =
          read_link_at(AT_FDCWD, fmt::format("/proc/self/fd/{}", file_.get())).value_or("");
      const auto other = DebugFileSearch{file_finder(), refused}.for_module(*own, path);
      if (other) bytes = unpacked_section(*other, ".debug_frame", kMostBytes);
    }
    if (bytes.empty() || !afford(bytes.size())) return;
    const auto all = std::as_bytes(std::span{bytes});
    debug_tables_.bytes.assign(all.begin(), all.end());
    debug_tables_.view = MemoryView::of(debug_tables_.bytes);
    debug_tables_.dialect = unwind::Dialect::kDebugFrame;
    debug_tables_.sort();
  });
  return debug_tables_;
}

MemoryView Image::unwind_tables(std::uint64_t address) const {
  return tables().find(address) ? tables().view : debug_tables().view;
}

std::optional<unwind::Fde> Image::find_fde(std::uint64_t address) const {
  const auto fde = tables().find(address);
  return fde ? fde : debug_tables().find(address);
}

std::optional<unwind::Row> Image::find_row(std::uint64_t address) const {
  const auto fde = find_fde(address);
  if (unwind::may_be_signal_return(fde)) {
    const AddressRange code = unwind::signal_return_code(address);
    const auto row =
        unwind::find_signal_return_row(MemoryView::of(read(code), code.start), address);
    if (row) return row;
  }
  if (fde) return unwind::find_row(unwind_tables(address), *fde, address);
  return find_go_row({MemoryView::of(tables().go_table), tables().go_text_start}, address);
}

bool Image::follows_call(std::uint64_t address) const {
  {
    const std::scoped_lock lock{calls_mutex_};
    if (const auto known = follows_call_.find(address); known != follows_call_.end()) {
      return known->second;
    }
  }
  std::vector<std::byte> code;
  // Near the start of a segment, fewer bytes precede the address.
  for (std::uint64_t length = kLongestCall; code.empty() && length > 1; --length) {
    code = read({address - length, address});
  }
  const bool follows = ends_with_call(code);
  const std::scoped_lock lock{calls_mutex_};
  if (follows_call_.size() >= kMaxKnownCalls) follows_call_.clear();
  return follows_call_[address] = follows;
}

}  // namespace profpack
