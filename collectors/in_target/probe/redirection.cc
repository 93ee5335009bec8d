#include "collectors/in_target/probe/redirection.h"

#include <sys/mman.h>

#include <algorithm>

#include "collectors/in_target/probe/dynamic_section.h"
#include "collectors/in_target/probe/loaded_modules.h"
#include "collectors/in_target/probe/object_finder.h"
#include "collectors/in_target/probe/probe_state.h"
#include "collectors/in_target/probe/symbol_lookup.h"
#include "collectors/in_target/probe/word_patcher.h"

namespace profpack::probe {
namespace {

struct Redirection {
  std::uint64_t function;
  std::uint64_t hook;
  const char* name;
  const link_map* module;  // that defines the function
  bool is_indirect;
};

// Sorted by function, and complete before anything is redirected.
constinit std::array<Redirection, kMaxHooks> table{};
constinit std::size_t table_size = 0;

std::span<const Redirection> redirections() { return std::span{table}.first(load(table_size)); }

// The entries take effect once `table_size` is set.
std::span<const Redirection> fill_table(bool (*is_wanted)(const char* name)) {
  const DynamicSection own{own_module()};
  std::size_t size = 0;
  own.for_each_export(is_wanted, [&](const Elf64_Sym& hook) {
    const char* name = own.name_of(hook);
    for (const link_map* module = libc::first_module(); module != nullptr;
         module = module->l_next) {
      const DynamicSection section{*module};
      const Elf64_Sym* first = module->l_ld != _DYNAMIC ? section.find_definition(name) : nullptr;
      if (first == nullptr || size == table.size()) continue;
      table[size++] = {address_of(section.function_of(*first)), address_of(own.function_of(hook)),
                       name, module, ELF64_ST_TYPE(first->st_info) == STT_GNU_IFUNC};
      break;
    }
  });
  std::ranges::sort(std::span{table}.first(size), {}, &Redirection::function);
  return std::span{table}.first(size);
}

bool is_of_malloc_family(const char* name) {
  static constexpr std::array kNames{
      "malloc",         "calloc", "realloc", "reallocarray", "aligned_alloc", "memalign",
      "posix_memalign", "valloc", "pvalloc", "free",         "free_sized",    "free_aligned_sized"};
  return std::ranges::any_of(kNames, [&](const char* known) { return same_text(name, known); });
}

// Whether any module can load another, or ask for a symbol by name.
bool uses_loader() {
  return std::ranges::any_of(std::array{"dlopen", "dlsym", "dlvsym", "dlmopen"}, is_imported);
}

// Older versions of a symbol are redirected only if they are the same function.
bool redirect_definitions(WordPatcher& patcher) {
  bool is_complete = true;
  for (const Redirection& entry : redirections()) {
    const std::uint64_t bias = entry.module->l_addr;
    DynamicSection{*entry.module}.for_each_definition(entry.name, [&](const Elf64_Sym& symbol) {
      is_complete &= !entry.is_indirect &&
                     patcher.replace(symbol.st_value, entry.function - bias, entry.hook - bias);
    });
  }
  return is_complete;
}

// Matches slots by address, not by name, so that a module bound to another allocator keeps it.
bool redirect_slots(const link_map& module, WordPatcher& patcher) {
  const std::span all = redirections();
  bool is_complete = true;
  DynamicSection{module}.for_each_slot([&](const Elf64_Addr& slot, const Elf64_Sym&, auto) {
    const std::uint64_t function = load(slot);
    const auto entry = std::ranges::lower_bound(all, function, {}, &Redirection::function);
    if (entry == all.end() || entry->function != function) return;
    is_complete &= patcher.replace(slot, function, entry->hook);
  });
  return is_complete;
}

}  // namespace

bool redirect_calls_to_hooks() {
  if (redirections().empty())
    store(table_size, fill_table([](const char*) { return true; }).size());
  WordPatcher patcher;
  // Definitions go first, so that a slot which is bound meanwhile is not missed.
  bool is_complete = redirect_definitions(patcher);
  for (const link_map* module = libc::first_module(); module != nullptr; module = module->l_next) {
    if (module->l_ld != _DYNAMIC) is_complete &= redirect_slots(*module, patcher);
  }
  return is_complete;
}

void redirect_libc_allocator() {
  if (!uses_loader()) return;  // the change copies ten pages, which a short program would feel
  const std::span entries = fill_table(is_of_malloc_family);
  // All or none. Another library's allocator may itself look up libc's, and would then recurse.
  const link_map* c_library = object_at(reinterpret_cast<void*>(libc::address_in_code())).module;
  unwind::AddressRange symbols{~std::uint64_t{0}, 0};
  for (const Redirection& entry : entries) {
    if (entry.module != c_library) return;
    DynamicSection{*c_library}.for_each_definition(entry.name, [&](const Elf64_Sym& symbol) {
      symbols = {std::min(symbols.start, address_of(&symbol)),
                 std::max(symbols.end, address_of(&symbol + 1))};
    });
  }
  // Some linkers put the symbols among the code, and a security policy may forbid changing that.
  WordPatcher patcher;
  if (page_protection(symbols.start) != PROT_READ || !patcher.open(symbols)) return;
  store(table_size, entries.size());
  redirect_definitions(patcher);
}

void* redirected_function(const char* name) {
  for (const Redirection& entry : redirections()) {
    if (same_text(entry.name, name)) return reinterpret_cast<void*>(entry.function);
  }
  return nullptr;
}

void* behind_redirection(void* function) {
  for (const Redirection& entry : redirections()) {
    if (entry.hook == address_of(function)) return reinterpret_cast<void*>(entry.function);
  }
  return function;
}

}  // namespace profpack::probe
