#include "collectors/elf/go_table.h"

#include <cstring>

namespace profpack {
namespace {

using unwind::MemoryView;

constexpr std::uint32_t kMagic118 = 0xfffffff0;
constexpr std::uint32_t kMagic120 = 0xfffffff1;
constexpr std::uint64_t kMostScannedBytes = 256 << 20;

// Offsets in the runtime's moduledata, which starts with the table's address.
constexpr std::uint64_t kLowestPc = 160;
constexpr std::uint64_t kText = 176;
constexpr std::uint64_t kFunctionData118 = 304;
constexpr std::uint64_t kFunctionData120 = 320;

MemoryView view_of(const ElfFile& file, std::string_view name) {
  GElf_Shdr header;
  Elf_Scn* section = file.section(name);
  if (gelf_getshdr(section, &header) == nullptr || header.sh_size > kMostScannedBytes) return {};
  return MemoryView::of(std::as_bytes(std::span{file.loaded_from(header.sh_addr)}), header.sh_addr);
}

// In a position-independent file, a pointer's value may be only in its relocation.
class Pointers {
 public:
  explicit Pointers(const ElfFile& file) : relocations_(view_of(file, ".rela.dyn")) {
    if (relocations_.start == 0) relocations_ = view_of(file, ".rela");
  }

  [[nodiscard]] std::uint64_t at(const MemoryView& data, std::uint64_t address) const {
    if (const std::uint64_t word = data.word_or_zero(address)) return word;
    return find([&](const Elf64_Rela& each) { return each.r_offset == address; }).r_addend;
  }

  // 0 if there is none.
  [[nodiscard]] std::uint64_t first_to(const MemoryView& data, std::uint64_t target) const {
    for (std::uint64_t address = data.start; data.holds(address, 8); address += 8) {
      if (data.word_or_zero(address) == target) return address;
    }
    return find([&](const Elf64_Rela& each) {
             return data.holds(each.r_offset, 8) &&
                    static_cast<std::uint64_t>(each.r_addend) == target;
           })
        .r_offset;
  }

 private:
  [[nodiscard]] Elf64_Rela find(const auto& is_wanted) const {
    for (auto at = relocations_.start; const auto each = relocations_.read<Elf64_Rela>(at);
         at += sizeof *each) {
      if (is_wanted(*each)) return *each;
    }
    return {};
  }

  MemoryView relocations_;
};

}  // namespace

std::optional<GoModule> GoModule::of(const ElfFile& file) {
  Elf_Scn* section = file.section(".gopclntab");
  if (section == nullptr) section = file.section(".data.rel.ro.gopclntab");
  GElf_Shdr header;
  if (gelf_getshdr(section, &header) == nullptr) return std::nullopt;
  GoModule module{{header.sh_addr, header.sh_addr + header.sh_size}};

  const Pointers pointers{file};
  const MemoryView data =
      view_of(file, file.has_section(".go.module") ? ".go.module" : ".noptrdata");
  const std::uint64_t start = pointers.first_to(data, module.table.start);
  if (start == 0) return module;
  // The layout is checked by two fields that are all but equal.
  const std::uint64_t text = pointers.at(data, start + kText);
  if (pointers.at(data, start + kLowestPc) - text > 4096) return module;
  module.text_start = text;
  std::uint32_t magic = 0;
  const Elf_Data* first = elf_getdata_rawchunk(
      file.get(), static_cast<std::int64_t>(header.sh_offset), sizeof magic, ELF_T_BYTE);
  if (first != nullptr) std::memcpy(&magic, first->d_buf, sizeof magic);
  const bool is_older = magic == kMagic118;
  module.function_data =
      pointers.at(data, start + (is_older ? kFunctionData118 : kFunctionData120));
  return module;
}

GoTable::GoTable(const MemoryView& bytes, std::uint64_t text_start)
    : bytes_(bytes), header_(bytes.read<Header>(bytes.start).value_or(Header{})) {
  if (text_start != 0) header_.text_start = text_start;
  if ((header_.magic != kMagic118 && header_.magic != kMagic120) || header_.pointer_bytes != 8 ||
      header_.text_start == 0) {
    header_ = {};
  }
}

std::uint32_t GoTable::word_at(std::uint64_t address) const {
  return bytes_.read<std::uint32_t>(address).value_or(0);
}

std::uint64_t GoTable::record_bytes() const { return header_.magic == kMagic120 ? 44 : 40; }

std::optional<GoTable::Function> GoTable::function_at(std::uint64_t pc) const {
  constexpr std::uint8_t kTopFrame = 1;
  constexpr std::uint8_t kWritesSp = 2;
  // An entry of the index is a function's offset in the text, and its record's in the index.
  const std::uint64_t index = bytes_.start + header_.functions;
  const auto start_of = [&](std::uint64_t number) { return word_at(index + 8 * number); };
  const std::uint64_t offset = pc - header_.text_start;
  if (offset < start_of(0) || offset >= start_of(header_.function_count)) return std::nullopt;
  std::uint64_t low = 0;
  for (std::uint64_t high = header_.function_count; high - low > 1;) {
    const std::uint64_t middle = low + (high - low) / 2;
    (start_of(middle) <= offset ? low : high) = middle;
  }
  const std::uint64_t record = index + word_at(index + 8 * low + 4);
  const auto flags = bytes_.read<std::uint8_t>(record + record_bytes() - 3);
  if (!flags) return std::nullopt;
  return Function{.entry = header_.text_start + start_of(low),
                  .record = record,
                  .name = word_at(record + 4),
                  .depths = word_at(record + 16),
                  .files = word_at(record + 20),
                  .lines = word_at(record + 24),
                  .first_file = word_at(record + 32),
                  .is_outermost = (*flags & kTopFrame) != 0,
                  .switches_stack = (*flags & kWritesSp) != 0};
}

// A list has pairs of a zigzag-encoded change, and the length of the code that it holds for.
std::optional<std::int32_t> GoTable::value_at(const Function& function, std::uint32_t list,
                                              std::uint64_t pc) const {
  if (list == 0) return std::nullopt;
  unwind::Cursor in{bytes_, bytes_.start + header_.values + list};
  std::int64_t value = -1;
  for (std::uint64_t end = function.entry; in.ok();) {
    const std::uint64_t change = in.uleb();
    if (change == 0 && end != function.entry) break;
    value += static_cast<std::int32_t>(change >> 1 ^ -(change & 1));
    end += in.uleb() * header_.instruction_bytes;
    if (pc >= end || !in.ok()) continue;
    return value >= 0 && value < INT32_MAX / 2 ? std::optional<std::int32_t>(value) : std::nullopt;
  }
  return std::nullopt;
}

std::string_view GoTable::text_at(std::uint64_t offset) const {
  constexpr std::size_t kLongest = 4096;
  const std::string_view all{reinterpret_cast<const char*>(bytes_.data), bytes_.end - bytes_.start};
  const std::string_view rest = all.substr(std::min(offset, all.size()), kLongest);
  return rest.substr(0, rest.find('\0'));
}

std::string_view GoTable::name(std::uint32_t offset) const {
  return text_at(header_.names + offset);
}

std::string_view GoTable::file_at(const Function& function, std::uint64_t pc) const {
  const auto number = value_at(function, function.files, pc);
  if (!number) return {};
  const std::uint64_t entry = std::uint64_t{function.first_file} + *number;
  return text_at(header_.file_names + word_at(bytes_.start + header_.units + 4 * entry));
}

// A record ends with its further lists, and then with the offsets of its data.
auto GoTable::inlined_at(const Function& function, std::uint64_t pc, const ElfFile& file,
                         std::uint64_t function_data) const -> std::optional<InlinedCall> {
  constexpr std::uint64_t kCallNumbers = 2;
  constexpr std::uint64_t kCalls = 3;
  const std::uint64_t lists = function.record + record_bytes();
  const std::uint64_t list_count = word_at(function.record + 28);
  const std::uint8_t data_count = bytes_.read<std::uint8_t>(lists - 1).value_or(0);
  if (function_data == 0 || list_count <= kCallNumbers || data_count <= kCalls) return std::nullopt;
  const auto number = value_at(function, word_at(lists + 4 * kCallNumbers), pc);
  if (!number) return std::nullopt;
  const std::string_view rest =
      file.loaded_from(function_data + word_at(lists + 4 * (list_count + kCalls)));
  const bool is_newer = header_.magic == kMagic120;
  const auto fields =
      MemoryView::of(std::as_bytes(std::span{rest}))
          .read<std::array<std::uint32_t, 2>>(is_newer ? 16L * *number + 4 : 20L * *number + 12);
  if (!fields) return std::nullopt;
  const InlinedCall call{(*fields)[0], function.entry + (*fields)[1]};
  const bool is_inside = function_at(call.call_site).value_or(Function{}).entry == function.entry;
  return is_inside ? std::optional{call} : std::nullopt;
}

}  // namespace profpack
