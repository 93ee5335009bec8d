#include "collectors/in_target/probe/loaded_modules.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <climits>
#include <span>
#include <string_view>
#include <utility>

#include "collectors/in_target/libc/libc.h"
#include "collectors/in_target/probe/arena.h"
#include "collectors/in_target/probe/object_finder.h"
#include "collectors/in_target/probe/system_calls.h"
#include "collectors/unwind/segments.h"

namespace profpack::probe {
namespace {

using unwind::MemoryView;

struct MainProgram {
  unwind::Segments segments;
  std::array<char, PATH_MAX> path;
};
constinit MainProgram main_program{};

// The loader's view of one module.
class Loaded {
 public:
  explicit Loaded(std::uint64_t address) : found_(object_at(reinterpret_cast<void*>(address))) {
    if (found_.module == nullptr) return;
    if (is_main()) {
      segments_ = main_program.segments;
      return;
    }
    const auto* header = reinterpret_cast<const Elf64_Ehdr*>(found_.range.start);
    if (__builtin_memcmp(header->e_ident, ELFMAG, SELFMAG) != 0 ||
        header->e_phoff + header->e_phnum * sizeof(Elf64_Phdr) > page_bytes()) {
      return;
    }
    segments_ = {reinterpret_cast<const Elf64_Phdr*>(address_of(header) + header->e_phoff),
                 header->e_phnum};
    if (header->e_entry != 0) entry_point_ = bias() + header->e_entry;
  }

  explicit operator bool() const { return !segments_.empty(); }
  [[nodiscard]] unwind::Segments segments() const { return segments_; }
  [[nodiscard]] std::uint64_t bias() const { return found_.module->l_addr; }

  [[nodiscard]] std::string_view path() const {
    return is_main() ? main_program.path.data() : found_.module->l_name;
  }

  [[nodiscard]] std::span<const std::byte> build_id() const {
    for (const Elf64_Phdr& segment : segments_) {
      if (segment.p_type != PT_NOTE || segment_holding(bias() + segment.p_vaddr) == nullptr) {
        continue;
      }
      const auto id = unwind::find_build_id(contents(segment), segment.p_align);
      if (!id.empty()) return id.first(std::min(id.size(), sizeof(region::Module::build_id)));
    }
    return {};
  }

  [[nodiscard]] const Elf64_Phdr* segment_holding(std::uint64_t address) const {
    return unwind::segment_holding(segments_, address - bias());
  }

  [[nodiscard]] MemoryView contents(const Elf64_Phdr& segment) const {
    const std::uint64_t start = bias() + segment.p_vaddr;
    return MemoryView::in_place(start, start + segment.p_filesz);
  }

  void describe_unwinding(LoadedModule& module) const {
    module.eh_frame_header = found_.eh_frame_header;
    module.entry_point = entry_point_;
    const Elf64_Phdr* segment = segment_holding(module.eh_frame_header);
    module.tables = segment != nullptr ? contents(*segment) : MemoryView{};
  }

  [[nodiscard]] bool is_main() const { return found_.module == libc::first_module(); }

 private:
  LoadedObject found_;
  unwind::Segments segments_;
  std::uint64_t entry_point_ = 0;
};

std::uint64_t mix_bytes(std::uint64_t hash, std::span<const std::byte> bytes) {
  std::uint64_t word = 0;
  for (; bytes.size() >= sizeof word; bytes = bytes.subspan(sizeof word)) {
    __builtin_memcpy(&word, bytes.data(), sizeof word);
    hash = region::mix(hash, word);
  }
  for (const std::byte byte : bytes) word = word << 8 | static_cast<std::uint8_t>(byte);
  return region::mix(hash, word);
}

region::Offset write_record(const RegionGuard& guard, const Loaded& loaded,
                            const Elf64_Phdr& code) {
  const std::string_view path = loaded.path();
  const auto build_id = loaded.build_id();
  const auto path_bytes = static_cast<std::uint32_t>(std::min<std::size_t>(path.size(), PATH_MAX));
  const region::Offset offset = arena::allocate(guard, path_bytes + sizeof(region::Module));
  if (offset == 0) return 0;

  auto& record = arena::at<region::Module>(offset);
  const MemoryView range = loaded.contents(code);
  record.bias = loaded.bias();
  record.code_start = range.start & ~(page_bytes() - 1);
  record.code_end = (range.end + page_bytes() - 1) & ~(page_bytes() - 1);
  record.code_file_offset = code.p_offset & ~(page_bytes() - 1);
  record.path_bytes = path_bytes;
  record.build_id_bytes = static_cast<std::uint32_t>(build_id.size());
  std::ranges::copy(build_id, record.build_id.begin());
  std::copy_n(path.begin(), path_bytes, reinterpret_cast<char*>(&record + 1));
  return offset;
}

// A module's number is its place in an open-addressed table, plus one.
std::uint32_t number_of(const RegionGuard& guard, const Loaded& loaded, const Elf64_Phdr& code) {
  constexpr std::size_t kMaxProbes = 64;
  const auto build_id = loaded.build_id();
  const auto identity = build_id.empty() ? std::as_bytes(std::span{loaded.path()}) : build_id;
  const std::uint64_t fingerprint =
      mix_bytes(region::mix(loaded.bias() + code.p_vaddr, code.p_filesz), identity);

  for (std::size_t probes = 0; probes < kMaxProbes; ++probes) {
    const auto index = static_cast<std::uint32_t>((fingerprint + probes) % region::kMaxModules);
    region::Offset& slot = process.modules[index];
    if (load(slot) == 0) {
      const region::Offset offset = write_record(guard, loaded, code);
      if (offset == 0) return 0;
      auto& record = arena::at<region::Module>(offset);
      record.number = index + 1;
      record.fingerprint = fingerprint;
      if (claim(slot, offset)) push_front(guard.header().newest_module, record.older, offset);
    }
    const region::Offset occupant = load(slot);
    if (occupant != 0 && arena::at<region::Module>(occupant).fingerprint == fingerprint) {
      return index + 1;
    }
  }
  return 0;
}

// Caches the three modules that are never unloaded, as nearly every stack passes through them.
void keep_if_lasting(const Loaded& loaded, const LoadedModule& module) {
  auto& [program, c_library, probe] = process.lasting_modules;
  LoadedModule* kept = loaded.is_main() ? &program : nullptr;
  if (module.range.contains(libc::address_in_code())) kept = &c_library;
  if (module.range.contains(reinterpret_cast<std::uint64_t>(&keep_if_lasting))) kept = &probe;
  if (kept == nullptr || module.number == 0 || !claim(kept->number, module.number)) return;
  kept->tables = module.tables;
  kept->eh_frame_header = module.eh_frame_header;
  kept->entry_point = module.entry_point;
  kept->range.start = module.range.start;
  store(kept->range.end, module.range.end);
}

std::optional<int> protection_in(unwind::Segments segments, std::uint64_t bias,
                                 std::uint64_t address) {
  const Elf64_Phdr* segment = unwind::segment_holding(segments, address - bias);
  if (segment == nullptr) return std::nullopt;
  if (const Elf64_Phdr* relro = unwind::segment_of_type(segments, PT_GNU_RELRO)) {
    const std::uint64_t start = bias + relro->p_vaddr;
    const std::uint64_t page = address / page_bytes();
    if (page >= start / page_bytes() && page < (start + relro->p_memsz) / page_bytes()) {
      return PROT_READ;
    }
  }
  return PROT_READ | ((segment->p_flags & PF_W) != 0 ? PROT_WRITE : 0) |
         ((segment->p_flags & PF_X) != 0 ? PROT_EXEC : 0);
}

}  // namespace

void learn_main_program() {
  learn_lasting_objects();
  if (&getauxval == nullptr) return;
  main_program.segments = {reinterpret_cast<const Elf64_Phdr*>(getauxval(AT_PHDR)),
                           getauxval(AT_PHNUM)};
}

void learn_main_path() {
  const std::span path = std::span{main_program.path}.first(PATH_MAX - 1);
  // If the program was started as `ld.so PROGRAM`, /proc/self/exe names the loader.
  if (getauxval(AT_BASE) != 0 &&
      system_call(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", path.data(), path.size()) > 0) {
    return;
  }
  if (const auto* given_path = reinterpret_cast<const char*>(getauxval(AT_EXECFN))) {
    const std::string_view given{given_path};
    std::copy_n(given.begin(), std::min(given.size(), path.size()), path.begin());
  }
}

bool find_module(const RegionGuard& guard, std::uint64_t address, LoadedModule& module) {
  for (const LoadedModule& kept : process.lasting_modules) {
    if (address >= load(kept.range.end) || address < kept.range.start) continue;
    // An atomic load, since another thread may still be trying to claim the number.
    module = {load(kept.number), kept.range, kept.tables, kept.eh_frame_header, kept.entry_point};
    return true;
  }
  const Loaded loaded{address};
  const Elf64_Phdr* code = loaded ? loaded.segment_holding(address) : nullptr;
  if (code == nullptr || (code->p_flags & PF_X) == 0) return false;
  const MemoryView contents = loaded.contents(*code);
  module.range = {contents.start, contents.end};
  module.number = number_of(guard, loaded, *code);
  loaded.describe_unwinding(module);
  keep_if_lasting(loaded, module);
  return true;
}

std::uint64_t code_with_few_entries(std::uint64_t address) {
  constexpr std::uint64_t kBytesPerFunction = 4096;   // far more than is usual
  constexpr std::uint64_t kHeaderBytes = 12 + 3 * 8;  // with the entries of the linker's own code
  const Loaded loaded{address};
  const Elf64_Phdr* index = unwind::segment_of_type(loaded.segments(), PT_GNU_EH_FRAME);
  for (const Elf64_Phdr& code : loaded.segments()) {
    if (code.p_type != PT_LOAD || (code.p_flags & PF_X) == 0) continue;
    const bool has_few =
        index == nullptr || index->p_filesz <= kHeaderBytes + code.p_filesz / kBytesPerFunction * 8;
    return has_few ? loaded.bias() + code.p_vaddr : 0;
  }
  return 0;
}

bool in_same_module(void* left, void* right) {
  const link_map* module = object_at(left).module;
  return module != nullptr && right != nullptr && module == object_at(right).module;
}

std::optional<int> page_protection(std::uint64_t address) {
  const Loaded loaded{address};
  return loaded ? protection_in(loaded.segments(), loaded.bias(), address) : std::nullopt;
}

}  // namespace profpack::probe
