#include "debug_info.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>

#include <cstdlib>
#include <optional>

#include "demangle.h"

namespace profpack {
namespace {

constexpr int kMaxNesting = 256;

void add_ranges(RangeIndex<Dwarf_Die>& index, Dwarf_Die die) {
  Dwarf_Addr base = 0;
  Dwarf_Addr start = 0;
  Dwarf_Addr end = 0;
  for (std::ptrdiff_t at = 0; (at = dwarf_ranges(&die, at, &base, &start, &end)) > 0;) {
    index.add(start, end, die);
  }
}

template <typename Visitor>
void for_each_child(Dwarf_Die parent, Visitor visit) {
  Dwarf_Die child;
  for (int end = dwarf_child(&parent, &child); end == 0; end = dwarf_siblingof(&child, &child)) {
    visit(child);
  }
}

// Functions are defined in namespaces and types and, as lambdas are, in other functions.
void add_functions(RangeIndex<Dwarf_Die>& index, Dwarf_Die unit) {
  for (std::vector<Dwarf_Die> scopes{unit}; !scopes.empty();) {
    const Dwarf_Die scope = scopes.back();
    scopes.pop_back();
    for_each_child(scope, [&](Dwarf_Die& child) {
      switch (dwarf_tag(&child)) {
        case DW_TAG_subprogram: add_ranges(index, child); [[fallthrough]];
        case DW_TAG_namespace:
        case DW_TAG_module:
        case DW_TAG_class_type:
        case DW_TAG_structure_type:
        case DW_TAG_union_type:
        case DW_TAG_enumeration_type:
        case DW_TAG_lexical_block: scopes.push_back(child); break;
        default: break;
      }
    });
  }
}

// The calls inlined into `function` at the address, outermost first.
std::vector<Dwarf_Die> inlined_calls(Dwarf_Die function, std::uint64_t address) {
  std::vector<Dwarf_Die> calls;
  std::optional<Dwarf_Die> scope = function;
  for (int depth = 0; scope && depth < kMaxNesting; ++depth) {
    const Dwarf_Die outer = *scope;
    scope.reset();
    for_each_child(outer, [&](Dwarf_Die& child) {
      const int tag = dwarf_tag(&child);
      const bool is_call = tag == DW_TAG_inlined_subroutine;
      if (scope || (!is_call && tag != DW_TAG_lexical_block) || dwarf_haspc(&child, address) != 1) {
        return;
      }
      scope = child;
      if (is_call) calls.push_back(child);
    });
  }
  return calls;
}

std::string text_of(Dwarf_Die& die, unsigned name) {
  Dwarf_Attribute attribute;
  const char* text = dwarf_formstring(dwarf_attr_integrate(&die, name, &attribute));
  return text != nullptr ? text : "";
}

std::optional<Dwarf_Word> number_of(Dwarf_Die& die, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Word number = 0;
  if (dwarf_formudata(dwarf_attr(&die, name, &attribute), &number) != 0) return std::nullopt;
  return number;
}

void set_name(SourceFrame& frame, Dwarf_Die& function) {
  frame.name = text_of(function, DW_AT_name);
  frame.system_name = text_of(function, DW_AT_linkage_name);
  if (frame.system_name.empty()) frame.system_name = text_of(function, DW_AT_MIPS_linkage_name);
  if (frame.system_name.empty()) frame.system_name = frame.name;
  if (frame.system_name.starts_with("_Z") || frame.system_name.starts_with("_R")) {
    frame.name = display_name(frame.system_name);
  }
}

void set_place(SourceFrame& frame, Dwarf_Die& unit, const char* file, int line) {
  if (file == nullptr) return;
  const std::string folder = text_of(unit, DW_AT_comp_dir);
  frame.file = file[0] != '/' && folder.starts_with('/') ? folder + "/" + file : file;
  frame.line = line;
}

void set_call_site(SourceFrame& caller, Dwarf_Die& unit, Dwarf_Die& call) {
  Dwarf_Files* files = nullptr;
  const auto file = number_of(call, DW_AT_call_file);
  if (!file || dwarf_getsrcfiles(&unit, &files, nullptr) != 0) return;
  set_place(caller, unit, dwarf_filesrc(files, *file, nullptr, nullptr),
            static_cast<int>(number_of(call, DW_AT_call_line).value_or(0)));
}

}  // namespace

// .debug_aranges is no help in finding units, since clang leaves it out.
DebugInfo::DebugInfo(const ElfFile& file, DebugFileSearch& search)
    : dwarf_(dwarf_begin_elf(file.get(), DWARF_C_READ, nullptr), &dwarf_end) {
  if (!dwarf_ || !attach_supplement(search)) return;
  Dwarf_Die unit;
  for (Dwarf_CU* at = nullptr;
       dwarf_get_units(dwarf_.get(), at, &at, nullptr, nullptr, &unit, nullptr) == 0;) {
    add_ranges(units_, unit);
  }
  units_.seal();
}

// Left to itself, libdw would open whatever is at the link's path, without checking its build.
bool DebugInfo::attach_supplement(DebugFileSearch& search) {
  const char* link = nullptr;
  const void* build_id = nullptr;
  const ssize_t size = dwelf_dwarf_gnu_debugaltlink(dwarf_.get(), &link, &build_id);
  if (size <= 0) return true;
  supplement_file_ = search.supplement(hex_of(build_id, size), link);
  if (!supplement_file_) return false;
  supplement_.reset(dwarf_begin_elf(supplement_file_->get(), DWARF_C_READ, nullptr));
  dwarf_setalt(dwarf_.get(), supplement_.get());
  return supplement_ != nullptr;
}

const RangeIndex<Dwarf_Die>& DebugInfo::functions_of(Dwarf_Die unit) {
  const auto [entry, is_new] = functions_.try_emplace(unit.addr);
  if (is_new) {
    add_functions(entry->second, unit);
    entry->second.seal();
  }
  return entry->second;
}

std::vector<SourceFrame> DebugInfo::lookup(std::uint64_t address) {
  const Dwarf_Die* found = units_.find(address);
  if (found == nullptr) return {};
  Dwarf_Die unit = *found;

  std::vector<SourceFrame> frames(1);
  if (Dwarf_Line* line = dwarf_getsrc_die(&unit, address)) {
    int number = 0;
    dwarf_lineno(line, &number);
    set_place(frames.back(), unit, dwarf_linesrc(line, nullptr, nullptr), number);
  }
  const Dwarf_Die* enclosing = functions_of(unit).find(address);
  if (enclosing == nullptr) return frames;
  Dwarf_Die function = *enclosing;
  for (auto calls = inlined_calls(function, address); !calls.empty(); calls.pop_back()) {
    set_name(frames.back(), calls.back());
    if (frames.back().name.empty()) frames.pop_back();
    set_call_site(frames.emplace_back(), unit, calls.back());
  }
  set_name(frames.back(), function);
  return frames;
}

}  // namespace profpack
