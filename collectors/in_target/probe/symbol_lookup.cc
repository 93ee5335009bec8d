#include "collectors/in_target/probe/symbol_lookup.h"

#include <algorithm>
#include <string_view>

#include "collectors/in_target/libc/libc.h"
#include "collectors/in_target/probe/dynamic_section.h"
#include "collectors/in_target/probe/loaded_modules.h"
#include "collectors/in_target/probe/object_finder.h"
#include "collectors/in_target/probe/redirection.h"
#include "collectors/in_target/probe/side_stack.h"
#include "collectors/in_target/probe/word_patcher.h"

namespace profpack::probe {
namespace {

// Passes over the probe itself.
void* find_definition_from(const link_map* module, const char* name,
                           const char* version = nullptr) {
  for (; module != nullptr; module = module->l_next) {
    const DynamicSection section{*module};
    const Elf64_Sym* symbol = section.find_definition(name, version);
    if (symbol == nullptr || module->l_ld == _DYNAMIC) continue;
    return behind_redirection(section.function_of(*symbol));
  }
  return nullptr;
}

struct Withdrawn {
  std::uint64_t hook;
  unwind::AddressRange next;  // empty if there is no function behind it
};
constinit std::array<Withdrawn, kMaxHooks> withdrawn_hooks{};
constinit std::size_t withdrawn_count = 0;

std::span<const Withdrawn> withdrawn() { return std::span{withdrawn_hooks}.first(withdrawn_count); }

// Empty unless the function is libstdc++'s.
unwind::AddressRange code_in_libstdcxx(void* function, const char* name) {
  const link_map* module = object_at(function).module;
  if (module == nullptr || !std::string_view{module->l_name}.ends_with("/libstdc++.so.6"))
    return {};
  const Elf64_Sym* symbol = DynamicSection{*module}.find_definition(name);
  return {address_of(function), address_of(function) + (symbol != nullptr ? symbol->st_size : 0)};
}

// Whether a program may lack the function behind this hook. Only a recent glibc has them all.
bool may_be_missing(const char* name) {
  if (!libc::is_recent_glibc())
    return !starts_with(name, "profpack_") && !starts_with(name, "__asan_");
  // `operator new` and `operator delete`, C23's sized frees, and jemalloc's extensions.
  static constexpr std::array kPrefixes{"_Zn",     "_Zd",     "free_",   "mallocx",
                                        "rallocx", "xallocx", "dallocx", "sdallocx"};
  return std::ranges::any_of(kPrefixes,
                             [&](const char* start) { return starts_with(name, start); });
}

}  // namespace

void* look_up(Finder find, const char* name) {
  struct {
    Finder find;
    const char* name;
    void* found;
    void operator()() { found = find(name); }
  } search{find, name, nullptr};
  on_side_stack(search);
  return search.found;
}

void* find_first_definition(const char* name) {
  return find_definition_from(libc::first_module(), name);
}

void* find_next_definition(const char* name) {
  // An injected probe must not walk the list of modules, which another thread may be unloading.
  void* original = redirected_function(name);
  return original != nullptr ? original : find_next_version(name, nullptr);
}

void* find_next_version(const char* name, const char* version) {
  void* next = find_definition_from(own_module().l_next, name, version);
  if (next != nullptr || !is_behind_libc()) return next;
  return find_definition_from(libc::first_module(), name, version);
}

void* find_libc_definition(const char* name) {
  for (const link_map* module = libc::first_module(); module != nullptr; module = module->l_next) {
    const DynamicSection section{*module};
    if (section.find_definition(libc::unique_symbol()) == nullptr &&
        (libc::is_recent_glibc() || !libc::is_side_library(module->l_name))) {
      continue;
    }
    if (const Elf64_Sym* symbol = section.find_definition(name))
      return behind_redirection(section.function_of(*symbol));
  }
  return nullptr;
}

void learn_libraries() {
  is_malloc_defined_earlier = is_defined_earlier("malloc");
  has_thread_library = libc::is_recent_glibc() || find_libc_definition("pthread_create") != nullptr;
}

int count_definitions(const char* name) {
  int count = 0;
  for (const link_map* module = libc::first_module(); module != nullptr; module = module->l_next) {
    if (DynamicSection{*module}.find_definition(name) != nullptr) ++count;
  }
  return count;
}

bool is_imported(const char* name) {
  for (const link_map* module = libc::first_module(); module != nullptr; module = module->l_next) {
    bool is_found = false;
    DynamicSection{*module}.for_each_import(name, [&](Elf64_Addr) { is_found = true; });
    if (is_found) return true;
  }
  return false;
}

bool redirect_imports(const char* name, void* replacement, void* importer) {
  bool has_any = false;
  WordPatcher patcher;
  for (const link_map* module = libc::first_module(); module != nullptr; module = module->l_next) {
    if (importer != nullptr && !in_same_module(importer, module->l_ld)) continue;
    DynamicSection{*module}.for_each_import(name, [&](const Elf64_Addr& slot) {
      has_any |= patcher.replace(slot, slot, address_of(replacement));
    });
  }
  return has_any;
}

bool is_behind_libc() { return is_defined_earlier(libc::unique_symbol()); }

bool is_defined_earlier(const char* name) {
  for (const link_map* module = own_module().l_prev; module != nullptr; module = module->l_prev) {
    if (DynamicSection{*module}.find_definition(name) != nullptr) return true;
  }
  return false;
}

void withdraw_needless_hooks() {
  const link_map& self = own_module();
  const DynamicSection own{self};
  WordPatcher patcher;
  own.for_each_export(may_be_missing, [&](const Elf64_Sym& hook) {
    void* next = find_next_definition(own.name_of(hook));
    const unwind::AddressRange wrapper = code_in_libstdcxx(next, own.name_of(hook));
    const bool is_needed = address_of(next) != wrapper.start;
    if (is_needed || withdrawn_count == withdrawn_hooks.size()) return;
    withdrawn_hooks[withdrawn_count++] = {self.l_addr + hook.st_value, wrapper};
    // The loader ignores a symbol without a value.
    patcher.replace(hook.st_value, hook.st_value, 0);
  });

  // Some references are bound already, such as the weak ones by which programs test for a function.
  for (const link_map* module = libc::first_module(); module != nullptr; module = module->l_next) {
    DynamicSection{*module}.for_each_slot(
        [&](const Elf64_Addr& slot, const Elf64_Sym& symbol, std::uint32_t type) {
          // A quick test, since nearly all of the many thousand slots point outside the probe.
          if (slot - self.l_addr >= address_of(_DYNAMIC) - self.l_addr) return;
          const bool is_weak = type != kCallSlot && ELF64_ST_BIND(symbol.st_info) == STB_WEAK;
          for (const auto& [hook, next] : withdrawn()) {
            if (slot == hook && (next.start != 0 || is_weak))
              patcher.replace(slot, hook, next.start);
          }
        });
  }
}

bool is_in_unhooked_wrapper(std::uint64_t address) {
  return std::ranges::any_of(withdrawn(),
                             [&](const Withdrawn& entry) { return entry.next.contains(address); });
}

}  // namespace profpack::probe
