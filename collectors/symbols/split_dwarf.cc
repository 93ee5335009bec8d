#include "collectors/symbols/split_dwarf.h"

#include <dwarf.h>

#include <array>
#include <utility>

#include "collectors/unwind/memory_view.h"

namespace profpack {
namespace {

using unwind::MemoryView;
using Sections = std::map<std::string_view, std::string_view>;

struct Part {
  std::string_view name;
  std::uint32_t column;  // its DW_SECT number in a package's index; 0 if all units share it
};
constexpr std::uint32_t kRangeLists = 8;  // only from version 5 on
constexpr std::array kParts{Part{".debug_info", 1}, Part{".debug_abbrev", 3}, Part{".debug_str", 0},
                            Part{".debug_str_offsets", 6}, Part{".debug_rnglists", kRangeLists}};

MemoryView view_of(std::string_view bytes) {
  return MemoryView::of(std::as_bytes(std::span{bytes}));
}

std::string_view from(std::string_view bytes, std::uint64_t offset) {
  return bytes.substr(std::min(offset, bytes.size()));
}

std::string_view bytes_in(const ElfFile& file, std::string_view name) {
  Elf_Scn* section = file.section(name);
  GElf_Shdr header;
  if (gelf_getshdr(section, &header) == nullptr) return {};
  if ((header.sh_flags & SHF_COMPRESSED) != 0 && elf_compress(section, 0, 0) < 0) return {};
  const Elf_Data* data = elf_getdata(section, nullptr);
  if (data == nullptr || data->d_buf == nullptr) return {};
  return {static_cast<const char*>(data->d_buf), data->d_size};
}

Sections sections_of(const ElfFile& file) {
  Sections sections;
  for (const Part& part : kParts)
    sections[part.name] = bytes_in(file, std::string{part.name} + ".dwo");
  return sections;
}

// The index is a hash table of unit ids and row numbers. Then come the columns' numbers, and each
// row's offsets and sizes. Empty if the package lacks the unit.
Sections sections_in_package(const ElfFile& package, std::uint64_t id) {
  const MemoryView index = view_of(bytes_in(package, ".debug_cu_index"));
  const auto word = [&](std::uint64_t at) -> std::uint64_t {
    return index.read<std::uint32_t>(at).value_or(0);
  };
  const std::uint64_t columns = word(4);
  const std::uint64_t slots = word(12);
  if (!index.holds(16, 12 * slots + 4 * columns)) return {};
  std::uint64_t row = 0;
  for (std::uint64_t slot = 0; slot < slots && row == 0; ++slot) {
    if (index.word_or_zero(16 + 8 * slot) == id) row = word(16 + 8 * slots + 4 * slot);
  }
  if (row == 0) return {};
  const std::uint64_t table = 16 + 12 * slots;
  Sections sections = sections_of(package);
  for (std::uint64_t column = 0; column < columns; ++column) {
    const std::uint64_t offset = table + 4 * (row * columns + column);
    for (const auto& [name, number] : kParts) {
      if (number == 0 || number != word(table + 4 * column)) continue;
      if (number == kRangeLists && word(0) < 5) continue;
      sections[name] =
          from(sections[name], word(offset)).substr(0, word(offset + 4 * word(8) * columns));
    }
  }
  return sections;
}

struct UnitFacts {
  explicit UnitFacts(const Dwarf_Die& unit) {
    dwarf_cu_info(unit.cu, &version, &type, nullptr, nullptr, &id, nullptr, nullptr);
  }

  Dwarf_Half version = 0;
  std::uint8_t type = 0;
  std::uint64_t id = 0;
};

std::string text_of(Dwarf_Die& entry, std::initializer_list<unsigned> names) {
  for (const unsigned name : names) {
    Dwarf_Attribute attribute;
    if (const char* text = dwarf_formstring(dwarf_attr(&entry, name, &attribute))) return text;
  }
  return {};
}

// As it is stored, which libdw would refuse for an offset into a section that it lacks.
std::uint64_t raw_value(Dwarf_Attribute attribute) {
  attribute.code = DW_AT_const_value;
  if (attribute.form == DW_FORM_sec_offset) attribute.form = DW_FORM_data4;
  if (attribute.form == DW_FORM_rnglistx) attribute.form = DW_FORM_udata;
  Dwarf_Word value = 0;
  dwarf_formudata(&attribute, &value);
  return value;
}

std::uint64_t offset_in(Dwarf_Die& entry, std::initializer_list<unsigned> names) {
  for (const unsigned name : names) {
    Dwarf_Attribute attribute;
    if (dwarf_attr(&entry, name, &attribute) != nullptr) return raw_value(attribute);
  }
  return 0;
}

}  // namespace

void SplitUnit::for_each_range(Dwarf_Die entry, const RangeVisitor& visit) const {
  constexpr std::uint64_t kListHeaderBytes = 12;
  Dwarf_Addr base = base_address;
  Dwarf_Addr start = 0;
  Dwarf_Addr end = 0;
  Dwarf_Attribute list;
  if (dwarf_attr(&entry, DW_AT_ranges, &list) == nullptr) {
    if (dwarf_lowpc(&entry, &start) == 0 && dwarf_highpc(&entry, &end) == 0) visit(start, end);
    return;
  }
  std::uint64_t offset = raw_value(list);
  if (version < 5) {
    for (; const auto pair = view_of(ranges).read<std::array<std::uint64_t, 2>>(offset);
         offset += 16) {
      const auto [first, second] = *pair;
      if (first == 0 && second == 0) return;
      if (first == UINT64_MAX) base = second;
      if (first < second) visit(base + first, base + second);
    }
    return;
  }
  if (list.form == DW_FORM_rnglistx) {
    offset = kListHeaderBytes +
             view_of(ranges).read<std::uint32_t>(kListHeaderBytes + 4 * offset).value_or(0);
  }
  // Given an offset, libdw goes on from there with this base.
  for (auto at = static_cast<std::ptrdiff_t>(std::max(offset, kListHeaderBytes));
       (at = dwarf_ranges(&entry, at, &base, &start, &end)) > 0;) {
    visit(start, end);
  }
}

bool SplitDwarf::is_skeleton(const Dwarf_Die& unit) {
  return UnitFacts{unit}.type == DW_UT_skeleton;
}

std::unique_ptr<SplitUnit> SplitDwarf::load(Dwarf_Die skeleton) {
  if (!std::exchange(has_sought_package_, true)) package_ = search_.package_for(path_);
  auto found =
      package_ ? open(skeleton, sections_in_package(*package_, UnitFacts{skeleton}.id)) : nullptr;
  if (found) return found;
  auto file = search_.split_unit(text_of(skeleton, {DW_AT_dwo_name, DW_AT_GNU_dwo_name}),
                                 text_of(skeleton, {DW_AT_comp_dir}), [&](const ElfFile& each) {
                                   found = open(skeleton, sections_of(each));
                                   return found != nullptr;
                                 });
  if (found) found->own_file = std::move(file);
  return found;
}

// libdw gets an ordinary file of one unit, with that unit's part of the skeletons' addresses.
std::unique_ptr<SplitUnit> SplitDwarf::open(Dwarf_Die skeleton, Sections sections) const {
  if (sections[".debug_info"].empty()) return nullptr;
  const UnitFacts wanted{skeleton};
  sections[".debug_addr"] = from(bytes_in(skeletons_, ".debug_addr"),
                                 offset_in(skeleton, {DW_AT_addr_base, DW_AT_GNU_addr_base}));
  auto split = std::make_unique<SplitUnit>();
  split->view = file_with(sections);
  split->dwarf.reset(open_(*split->view));
  split->version = wanted.version;
  split->ranges = wanted.version >= 5 ? sections[".debug_rnglists"]
                                      : from(bytes_in(skeletons_, ".debug_ranges"),
                                             offset_in(skeleton, {DW_AT_GNU_ranges_base}));
  dwarf_lowpc(&skeleton, &split->base_address);
  for (Dwarf_CU* at = nullptr;
       split->dwarf && dwarf_get_units(split->dwarf.get(), at, &at, nullptr, nullptr, &split->unit,
                                       nullptr) == 0;) {
    const UnitFacts facts{split->unit};
    if (facts.type == DW_UT_split_compile && facts.id == wanted.id) return split;
  }
  return nullptr;
}

}  // namespace profpack
