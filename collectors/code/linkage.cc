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

Linkage::Linkage(const Image& image) {
  for (const char* section : {".plt", ".plt.sec", ".plt.got", ".iplt"}) {
    stubs_.push_back(image.section_named(section));
  }
  read_slots(image, read_symbols(image));
}

std::vector<std::uint64_t> Linkage::read_symbols(const Image& image) {
  const std::vector<std::byte> bytes = read_table(image, ".dynstr");
  const std::string_view text{reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  std::vector<std::uint64_t> names;
  for_each_entry<Elf64_Sym>(read_table(image, ".dynsym"), [&](const Elf64_Sym& symbol) {
    const std::string_view rest =
        text.substr(std::min<std::size_t>(symbol.st_name, text.size()), kLongestName);
    names.push_back(std::hash<std::string_view>{}(rest.substr(0, rest.find('\0'))));
    if (symbol.st_shndx == SHN_UNDEF) return;
    const bool is_plain = ELF64_ST_TYPE(symbol.st_info) == STT_FUNC;
    exports_.emplace_back(names.back(), is_plain ? symbol.st_value : 0);
  });
  std::ranges::sort(exports_);
  has_symbols_ = !names.empty() && !text.empty();
  return names;
}

// A slot that has no relocation of its own holds a link-time address.
void Linkage::read_slots(const Image& image, const std::vector<std::uint64_t>& names) {
  for (const char* section : {".got", ".got.plt"}) {
    const AddressRange range = image.section_named(section);
    if (range.size() > kMaxGotBytes) continue;
    std::uint64_t address = range.start;
    for_each_entry<std::uint64_t>(image.read(range), [&](std::uint64_t word) {
      slots_[address] = {BranchTarget::Kind::kLocal, word};
      address += sizeof word;
    });
  }
  for (const char* section : {".rela.dyn", ".rela.plt"}) {
    for_each_entry<Elf64_Rela>(read_table(image, section), [&](const Elf64_Rela& relocation) {
      const auto found = slots_.find(relocation.r_offset);
      if (found == slots_.end()) return;
      const auto type = ELF64_R_TYPE(relocation.r_info);
      const auto symbol = ELF64_R_SYM(relocation.r_info);
      found->second = {};
      if (type == R_X86_64_RELATIVE) {
        found->second = {BranchTarget::Kind::kLocal,
                         static_cast<std::uint64_t>(relocation.r_addend)};
      } else if ((type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT) &&
                 symbol < names.size()) {
        found->second = {BranchTarget::Kind::kImport, names[symbol]};
      }
    });
  }
}

bool Linkage::is_stub(std::uint64_t address) const {
  return std::ranges::any_of(stubs_, [&](AddressRange range) { return range.contains(address); });
}

BranchTarget Linkage::slot(std::uint64_t address) const {
  const auto found = slots_.find(address);
  return found != slots_.end() ? found->second : BranchTarget{};
}

std::optional<std::uint64_t> Linkage::export_named(std::uint64_t name) const {
  const auto all =
      std::ranges::equal_range(exports_, name, {}, &decltype(exports_)::value_type::first);
  if (all.empty()) return std::nullopt;
  return all.front().second == all.back().second ? all.front().second : 0;
}

}  // namespace profpack
