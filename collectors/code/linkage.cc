#include "collectors/code/linkage.h"

#include <elf.h>

#include <algorithm>
#include <string_view>

#include "collectors/code/image.h"

namespace profpack {
namespace {

using unwind::AddressRange;

// A forged file can claim any size.
constexpr std::uint64_t kMaxTableBytes = std::uint64_t{32} << 20;
constexpr std::uint64_t kMaxGotBytes = std::uint64_t{2} << 20;
constexpr std::size_t kLongestName = 4096;
constexpr std::size_t kFilterBitsPerHash = 128;
constexpr std::size_t kMaxFilterBits = 1 << 24;

// Its low half is the hash that .gnu.hash has for the name.
std::uint64_t hash_of_name(std::string_view name) {
  std::uint32_t gnu = 5381;
  for (const unsigned char letter : name) gnu = gnu * 33 + letter;
  return std::hash<std::string_view>{}(name) << 32 | gnu;
}

bool has_table(const Image& image, std::string_view section) {
  const std::uint64_t size = image.section_named(section).size();
  return size > 0 && size <= kMaxTableBytes;
}

std::vector<std::byte> read_table(const Image& image, std::string_view section) {
  const AddressRange range = image.section_named(section);
  return range.size() <= kMaxTableBytes ? image.read(range) : std::vector<std::byte>{};
}

template <typename Entry>
void for_each_entry(const std::vector<std::byte>& table, const auto& visit) {
  const auto view = unwind::MemoryView::of(table);
  for (std::uint64_t at = 0; const auto entry = view.read<Entry>(at); at += sizeof(Entry)) {
    visit(*entry);
  }
}

}  // namespace

// .gnu.hash has a word for each export: its name's hash, with the lowest bit put to another use.
// The table's other words only let a few more names through the filter.
Linkage::Linkage(const Image& image)
    : image_(image), has_symbols_(has_table(image, ".dynsym") && has_table(image, ".dynstr")) {
  const std::vector<std::byte> table = read_table(image, ".gnu.hash");
  hash_filter_.resize(
      std::min(table.size() / sizeof(std::uint32_t) * kFilterBitsPerHash, kMaxFilterBits));
  for_each_entry<std::uint32_t>(
      table, [&](std::uint32_t word) { hash_filter_[word / 2 % hash_filter_.size()] = true; });
}

bool Linkage::may_export(std::uint64_t name) const {
  return hash_filter_.empty() ||
         hash_filter_[static_cast<std::uint32_t>(name) / 2 % hash_filter_.size()];
}

void Linkage::read_exports() const {
  const std::vector<std::byte> bytes = read_table(image_, ".dynstr");
  const std::string_view text{reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  for_each_entry<Elf64_Sym>(read_table(image_, ".dynsym"), [&](const Elf64_Sym& symbol) {
    const std::string_view rest =
        text.substr(std::min<std::size_t>(symbol.st_name, text.size()), kLongestName);
    names_.push_back(hash_of_name(rest.substr(0, rest.find('\0'))));
    if (symbol.st_shndx == SHN_UNDEF) return;
    const bool is_plain = ELF64_ST_TYPE(symbol.st_info) == STT_FUNC;
    exports_.emplace_back(names_.back(), is_plain ? symbol.st_value : 0);
  });
  std::ranges::sort(exports_);
}

// A slot that has no relocation of its own holds a link-time address.
void Linkage::read_slots() const {
  std::call_once(exports_read_, &Linkage::read_exports, this);
  for (const char* section : {".got", ".got.plt"}) {
    const AddressRange range = image_.section_named(section);
    if (range.size() > kMaxGotBytes) continue;
    std::uint64_t address = range.start;
    for_each_entry<std::uint64_t>(image_.read(range), [&](std::uint64_t word) {
      slots_[address] = {BranchTarget::Kind::kLocal, word};
      address += sizeof word;
    });
  }
  for (const char* section : {".rela.dyn", ".rela.plt"}) {
    for_each_entry<Elf64_Rela>(read_table(image_, section), [&](const Elf64_Rela& relocation) {
      const auto found = slots_.find(relocation.r_offset);
      if (found == slots_.end()) return;
      const auto type = ELF64_R_TYPE(relocation.r_info);
      const auto symbol = ELF64_R_SYM(relocation.r_info);
      found->second = {};
      if (type == R_X86_64_RELATIVE) {
        found->second = {BranchTarget::Kind::kLocal,
                         static_cast<std::uint64_t>(relocation.r_addend)};
      } else if ((type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT) &&
                 symbol < names_.size()) {
        found->second = {BranchTarget::Kind::kImport, names_[symbol]};
      }
    });
  }
}

bool Linkage::is_stub(std::uint64_t address) const {
  std::call_once(stubs_read_, [&] {
    for (const char* section : {".plt", ".plt.sec", ".plt.got", ".iplt"}) {
      stubs_.push_back(image_.section_named(section));
    }
  });
  return std::ranges::any_of(stubs_, [&](AddressRange range) { return range.contains(address); });
}

BranchTarget Linkage::slot(std::uint64_t address) const {
  std::call_once(slots_read_, &Linkage::read_slots, this);
  const auto found = slots_.find(address);
  return found != slots_.end() ? found->second : BranchTarget{};
}

std::optional<std::uint64_t> Linkage::export_named(std::uint64_t name) const {
  if (!may_export(name)) return std::nullopt;
  std::call_once(exports_read_, &Linkage::read_exports, this);
  const auto all =
      std::ranges::equal_range(exports_, name, {}, &decltype(exports_)::value_type::first);
  if (all.empty()) return std::nullopt;
  return all.front().second == all.back().second ? all.front().second : 0;
}

}  // namespace profpack
