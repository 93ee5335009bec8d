#include "collectors/symbols/debug_info.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <cstdlib>
#include <new>
#include <optional>

namespace profpack {
namespace {

constexpr int kMaxNesting = 256;

// libdw's default handler for running out of memory ends the process.
[[gnu::noreturn]] void throw_bad_alloc() { throw std::bad_alloc{}; }

bool is_limited(int resource) {
  rlimit limit{};
  return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

// libdw's hash tables abort without calling the handler, so check for room under a ulimit first.
void require_headroom() {
  constexpr std::size_t kBytes = 8 << 20;
  static const bool has_limit = is_limited(RLIMIT_DATA) || is_limited(RLIMIT_AS);
  if (!has_limit) return;
  void* room = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) throw std::bad_alloc{};
  munmap(room, kBytes);
}

Dwarf* open_dwarf(const ElfFile& file) {
  require_headroom();
  Dwarf* dwarf = dwarf_begin_elf(file.get(), DWARF_C_READ, nullptr);
  if (dwarf != nullptr) dwarf_new_oom_handler(dwarf, throw_bad_alloc);
  return dwarf;
}

// `split` is the unit that the entry is in, or null if that is an ordinary one.
template <typename Visitor>
void for_each_range(Dwarf_Die die, const SplitUnit* split, Visitor visit) {
  if (split != nullptr) return split->for_each_range(die, visit);
  Dwarf_Addr base = 0;
  Dwarf_Addr start = 0;
  Dwarf_Addr end = 0;
  for (std::ptrdiff_t at = 0; (at = dwarf_ranges(&die, at, &base, &start, &end)) > 0;) {
    visit(start, end);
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
template <typename Visitor>
void for_each_function(Dwarf_Die unit, Visitor visit) {
  for (std::vector<Dwarf_Die> scopes{unit}; !scopes.empty();) {
    const Dwarf_Die scope = scopes.back();
    scopes.pop_back();
    for_each_child(scope, [&](Dwarf_Die& child) {
      switch (dwarf_tag(&child)) {
        case DW_TAG_subprogram: visit(child); [[fallthrough]];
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
std::vector<Dwarf_Die> inlined_calls(Dwarf_Die function, const SplitUnit* split,
                                     std::uint64_t address) {
  const auto holds_address = [&](Dwarf_Die& die) {
    bool holds = false;
    for_each_range(die, split, [&](Dwarf_Addr start, Dwarf_Addr end) {
      holds |= start <= address && address < end;
    });
    return holds;
  };
  std::vector<Dwarf_Die> calls;
  std::optional<Dwarf_Die> scope = function;
  for (int depth = 0; scope && depth < kMaxNesting; ++depth) {
    const Dwarf_Die outer = *scope;
    scope.reset();
    for_each_child(outer, [&](Dwarf_Die& child) {
      const int tag = dwarf_tag(&child);
      const bool is_call = tag == DW_TAG_inlined_subroutine;
      if (scope || (!is_call && tag != DW_TAG_lexical_block) || !holds_address(child)) {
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

bool is_c(Dwarf_Die& unit) {
  const int language = dwarf_srclang(&unit);
  return language == DW_LANG_C89 || language == DW_LANG_C || language == DW_LANG_C99 ||
         language == DW_LANG_C11;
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
DebugInfo::DebugInfo(const ElfFile& file, DebugFileSearch& search, const std::string& module_path)
    : unpacked_(unpacked_dwarf(file)),
      dwarf_(open_dwarf(unpacked_ ? *unpacked_ : file), &dwarf_end),
      split_dwarf_(unpacked_ ? *unpacked_ : file, search, module_path, open_dwarf) {
  if (!file.has_section(".debug_info") && !file.has_section(".zdebug_info")) return;
  if (dwarf_ && !attach_supplement(search)) {
    problem_ = "the dwz file that its DWARF needs is missing; install it with the debug file";
  } else if (!dwarf_ || !index_units()) {
    problem_ = "its DWARF is damaged; install the file again";
  }
}

// False if an error came before the last unit.
bool DebugInfo::index_units() {
  Dwarf_CU* at = nullptr;
  Dwarf_Die unit;
  int status = 0;
  while ((status = dwarf_get_units(dwarf_.get(), at, &at, nullptr, nullptr, &unit, nullptr)) == 0) {
    require_headroom();
    for_each_range(unit, nullptr,
                   [&](Dwarf_Addr start, Dwarf_Addr end) { units_.add(start, end, unit); });
  }
  units_.seal();
  return status > 0 && at != nullptr;
}

// By default, libdw would open whatever is at the link's path, without checking its build ID.
bool DebugInfo::attach_supplement(DebugFileSearch& search) {
  const char* link = nullptr;
  const void* build_id = nullptr;
  const ssize_t size = dwelf_dwarf_gnu_debugaltlink(dwarf_.get(), &link, &build_id);
  if (size <= 0) return true;
  supplement_file_ = search.supplement(hex_of(build_id, size), link);
  if (!supplement_file_) return false;
  if (auto unpacked = unpacked_dwarf(*supplement_file_)) supplement_file_ = std::move(unpacked);
  supplement_.reset(open_dwarf(*supplement_file_));
  dwarf_setalt(dwarf_.get(), supplement_.get());
  return supplement_ != nullptr;
}

const DebugInfo::Functions& DebugInfo::functions_of(Dwarf_Die unit) {
  const auto [entry, is_new] = functions_.try_emplace(unit.addr);
  Functions& functions = entry->second;
  if (!is_new) return functions;
  if (SplitDwarf::is_skeleton(unit)) {
    functions.split = split_dwarf_.load(unit);
    if (!functions.split)
      problem_ = "a .dwo file of its split DWARF is missing; put those, or their .dwp, beside it";
  }
  for_each_function(functions.split ? functions.split->unit : unit, [&](Dwarf_Die function) {
    for_each_range(function, functions.split.get(), [&](Dwarf_Addr start, Dwarf_Addr end) {
      if (start == 0) functions.discarded_end = std::max(functions.discarded_end, end);
      functions.index.add(start, end, function);
    });
  });
  functions.index.seal();
  return functions;
}

void DebugInfo::set_name(SourceFrame& frame, Dwarf_Die& unit, Dwarf_Die& function) {
  frame.name = text_of(function, DW_AT_name);
  frame.system_name = text_of(function, DW_AT_linkage_name);
  if (frame.system_name.empty()) frame.system_name = text_of(function, DW_AT_MIPS_linkage_name);
  if (frame.system_name.starts_with("_Z") || frame.system_name.starts_with("_R")) {
    frame.name = display_name(frame.system_name);
  } else if (frame.system_name.empty()) {
    if (!frame.name.empty() && !is_c(unit)) frame.name.insert(0, scope_names_.prefix_of(function));
    frame.system_name = frame.name;
  }
}

std::vector<SourceFrame> DebugInfo::lookup(std::uint64_t address) {
  require_headroom();
  const Dwarf_Die* found = units_.find(address);
  if (found == nullptr) return {};
  Dwarf_Die unit = *found;

  std::vector<SourceFrame> frames(1);
  const Functions& functions = functions_of(unit);
  if (Dwarf_Line* line = dwarf_getsrc_die(&unit, address);
      line != nullptr && address > functions.discarded_end) {
    int number = 0;
    dwarf_lineno(line, &number);
    set_place(frames.back(), unit, dwarf_linesrc(line, nullptr, nullptr), number);
  }
  const Dwarf_Die* enclosing = functions.index.find(address);
  if (enclosing == nullptr) return frames;
  Dwarf_Die function = *enclosing;
  const SplitUnit* split = functions.split.get();
  Dwarf_Die whole_unit = split != nullptr ? split->unit : unit;
  for (auto calls = inlined_calls(function, split, address); !calls.empty(); calls.pop_back()) {
    set_name(frames.back(), whole_unit, calls.back());
    if (frames.back().name.empty()) frames.pop_back();
    set_call_site(frames.emplace_back(), unit, calls.back());
  }
  set_name(frames.back(), whole_unit, function);
  return frames;
}

}  // namespace profpack
