#include "symbol_lookup.h"

#include <link.h>
#include <sys/mman.h>

#include <cstdint>
#include <utility>

#include "hook.h"
#include "loaded_modules.h"
#include "machine_state.h"
#include "probe_state.h"

namespace profpack::probe {
namespace {

constexpr Elf64_Half kNotDefaultVersion = 0x8000;
constexpr const char* kOnlyInLibc = "gnu_get_libc_version";

// Not libc's comparisons: another library may have hooked them, and may not be ready.
bool starts_with(const char* text, const char* start) {
  for (; *start != '\0'; ++text, ++start) {
    if (*text != *start) return false;
  }
  return true;
}

bool same_text(const char* left, const char* right) {
  for (; *left == *right; ++left, ++right) {
    if (*left == '\0') return true;
  }
  return false;
}

class DynamicSection {
 public:
  explicit DynamicSection(const link_map& module) : module_(module) {}

  // Without a version, the default one. glibc's debugging allocator has no default, so that
  // nothing links against it, and yet it gets the calls that were linked against libc.
  [[nodiscard]] const Elf64_Sym* find_definition(const char* name,
                                                 const char* version = nullptr) const {
    const Elf64_Sym* stand_in = nullptr;
    const Elf64_Sym* found = find_symbol(name, [&](std::uint32_t index) {
      const char* own = version_of(index);
      if (own == nullptr) return true;
      if (version != nullptr) return same_text(own, version);
      if (starts_with(own, "GLIBC_")) stand_in = &symbols_[index];
      return (versions_[index] & kNotDefaultVersion) == 0;
    });
    return found != nullptr ? found : stand_in;
  }

  // Calls `visit` with each slot that the loader filled for a weak reference.
  template <typename Visitor>
  void for_each_weak_slot(Visitor visit) const {
    const auto* relocations = pointer<Elf64_Rela>(DT_RELA);
    const std::uint64_t count = value(DT_RELASZ) / sizeof(Elf64_Rela);
    for (std::uint64_t index = value(DT_RELACOUNT); index < count; ++index) {
      const Elf64_Rela& relocation = relocations[index];
      const auto type = ELF64_R_TYPE(relocation.r_info);
      if ((type == kDataSlot || type == kAbsoluteWord) &&
          ELF64_ST_BIND(symbols_[ELF64_R_SYM(relocation.r_info)].st_info) == STB_WEAK) {
        visit(*reinterpret_cast<const Elf64_Addr*>(module_.l_addr + relocation.r_offset));
      }
    }
  }

  // Calls `visit` with each slot through which the module calls that function.
  template <typename Visitor>
  void for_each_import(const char* name, Visitor visit) const {
    for (const auto& [table, size] : {std::pair{DT_RELA, DT_RELASZ}, {DT_JMPREL, DT_PLTRELSZ}}) {
      for (const Elf64_Rela& relocation :
           std::span{pointer<Elf64_Rela>(table), value(size) / sizeof(Elf64_Rela)}) {
        const auto type = ELF64_R_TYPE(relocation.r_info);
        if ((type == kDataSlot || type == kCallSlot) &&
            same_text(names_ + symbols_[ELF64_R_SYM(relocation.r_info)].st_name, name)) {
          visit(*reinterpret_cast<const Elf64_Addr*>(module_.l_addr + relocation.r_offset));
        }
      }
    }
  }

 private:
  [[nodiscard]] std::uint64_t value(Elf64_Sxword tag) const {
    for (const Elf64_Dyn* entry = module_.l_ld; entry != nullptr && entry->d_tag != DT_NULL;
         ++entry) {
      if (entry->d_tag == tag) return entry->d_un.d_val;
    }
    return 0;
  }

  // The loader relocates these entries in place, except where the section is read-only.
  template <typename T>
  [[nodiscard]] const T* pointer(Elf64_Sxword tag) const {
    const std::uint64_t address = value(tag);
    if (address == 0) return nullptr;
    return reinterpret_cast<const T*>(address < module_.l_addr ? address + module_.l_addr
                                                               : address);
  }

  // Null for a symbol that has none.
  [[nodiscard]] const char* version_of(std::uint32_t index) const {
    const int number = versions_ == nullptr ? 0 : versions_[index] & ~kNotDefaultVersion;
    const char* place = pointer<char>(DT_VERDEF);
    for (auto left = value(DT_VERDEFNUM); left > 0 && number > VER_NDX_GLOBAL; --left) {
      const auto* version = reinterpret_cast<const Elf64_Verdef*>(place);
      if (version->vd_ndx == number) {
        return names_ + reinterpret_cast<const Elf64_Verdaux*>(place + version->vd_aux)->vda_name;
      }
      place += version->vd_next;
    }
    return nullptr;
  }

  [[nodiscard]] bool defines(std::uint32_t index, const char* name) const {
    return symbols_[index].st_shndx != SHN_UNDEF && symbols_[index].st_value != 0 &&
           same_text(names_ + symbols_[index].st_name, name);
  }

  // The first definition of that name whose index `accept` likes.
  template <typename Predicate>
  [[nodiscard]] const Elf64_Sym* find_symbol(const char* name, Predicate accept) const {
    if (const auto* table = pointer<std::uint32_t>(DT_GNU_HASH)) {
      return search_gnu(table, name, accept);
    }
    // The older kind of table is rare enough for a scan. Its second word counts the symbols.
    if (const auto* table = pointer<std::uint32_t>(DT_HASH)) {
      for (std::uint32_t index = 1; index < table[1]; ++index) {
        if (defines(index, name) && accept(index)) return &symbols_[index];
      }
    }
    return nullptr;
  }

  template <typename Predicate>
  [[nodiscard]] const Elf64_Sym* search_gnu(const std::uint32_t* table, const char* name,
                                            Predicate accept) const {
    const std::uint32_t bucket_count = table[0];
    const std::uint32_t first_symbol = table[1];
    const std::uint32_t* buckets = table + 4 + std::size_t{2} * table[2];
    const std::uint32_t* hashes = buckets + bucket_count;
    if (bucket_count == 0) return nullptr;

    std::uint32_t hash = 5381;
    for (const char* letter = name; *letter != '\0'; ++letter) hash = hash * 33 + *letter;
    for (std::uint32_t index = buckets[hash % bucket_count]; index != 0; ++index) {
      const std::uint32_t entry = hashes[index - first_symbol];
      if ((entry | 1) == (hash | 1) && defines(index, name) && accept(index))
        return &symbols_[index];
      if ((entry & 1) != 0) break;
    }
    return nullptr;
  }

  const link_map& module_;
  const Elf64_Sym* symbols_ = pointer<Elf64_Sym>(DT_SYMTAB);
  const char* names_ = pointer<char>(DT_STRTAB);
  const Elf64_Half* versions_ = pointer<Elf64_Half>(DT_VERSYM);
};

// Modules loaded at start-up are listed in lookup order and never leave, so no lock is needed.
const link_map& own_module() {
  const link_map* module = _r_debug.r_map;
  while (module->l_ld != _DYNAMIC) module = module->l_next;
  return *module;
}

// Changes a word that the loader may have made read-only.
bool set_word(const Elf64_Addr& word, Elf64_Addr value) {
  const std::uint64_t address = address_of(&word);
  const std::uint64_t page = address & ~(page_bytes() - 1);
  const auto protection = page_protection(address);
  if (!protection) return false;
  if (system_call(SYS_mprotect, page, page_bytes(), *protection | PROT_WRITE) != 0) return false;
  *reinterpret_cast<Elf64_Addr*>(address) = value;
  system_call(SYS_mprotect, page, page_bytes(), *protection);
  return true;
}

// Passes over the probe itself.
void* find_definition_from(const link_map* module, const char* name,
                           const char* version = nullptr) {
  for (; module != nullptr; module = module->l_next) {
    const Elf64_Sym* symbol = DynamicSection{*module}.find_definition(name, version);
    if (symbol == nullptr || module->l_ld == _DYNAMIC) continue;
    const std::uint64_t address = module->l_addr + symbol->st_value;
    if (ELF64_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC) {
      return resolve_indirect(address);
    }
    return reinterpret_cast<void*>(address);
  }
  return nullptr;
}

}  // namespace

void* find_first_definition(const char* name) { return find_definition_from(_r_debug.r_map, name); }

void* find_next_definition(const char* name) { return find_next_version(name, nullptr); }

void* find_next_version(const char* name, const char* version) {
  void* next = find_definition_from(own_module().l_next, name, version);
  if (next != nullptr || !is_behind_libc()) return next;
  return find_definition_from(_r_debug.r_map, name, version);
}

void* find_libc_definition(const char* name) {
  const link_map* module = _r_debug.r_map;
  while (DynamicSection{*module}.find_definition(kOnlyInLibc) == nullptr) module = module->l_next;
  return find_definition_from(module, name);
}

int count_definitions(const char* name) {
  int count = 0;
  for (const link_map* module = _r_debug.r_map; module != nullptr; module = module->l_next) {
    if (DynamicSection{*module}.find_definition(name) != nullptr) ++count;
  }
  return count;
}

bool is_imported(const char* name) {
  bool is_found = false;
  for (const link_map* module = _r_debug.r_map; module != nullptr; module = module->l_next) {
    DynamicSection{*module}.for_each_import(name, [&](Elf64_Addr) { is_found = true; });
  }
  return is_found;
}

bool redirect_imports(const char* name, void* replacement, void* importer) {
  bool has_any = false;
  for (const link_map* module = _r_debug.r_map; module != nullptr; module = module->l_next) {
    if (importer != nullptr && !in_same_module(importer, module->l_ld)) continue;
    DynamicSection{*module}.for_each_import(
        name, [&](const Elf64_Addr& slot) { has_any |= set_word(slot, address_of(replacement)); });
  }
  return has_any;
}

bool is_behind_libc() { return is_defined_earlier(kOnlyInLibc); }

bool is_defined_earlier(const char* name) {
  for (const link_map* module = own_module().l_prev; module != nullptr; module = module->l_prev) {
    if (DynamicSection{*module}.find_definition(name) != nullptr) return true;
  }
  return false;
}

void withdraw_hooks_without_target(std::span<const char* const> names) {
  const link_map& self = own_module();
  std::array<Elf64_Addr, 32> withdrawn{};
  std::size_t count = 0;
  for (const char* name : names) {
    const Elf64_Sym* hook = DynamicSection{self}.find_definition(name);
    if (hook == nullptr || count == withdrawn.size() || find_next_definition(name) != nullptr) {
      continue;
    }
    withdrawn[count++] = self.l_addr + hook->st_value;
    set_word(hook->st_value, 0);  // the loader passes over a symbol without a value
  }

  // Programs test for an optional function by a weak reference, and those are bound already.
  for (const link_map* module = _r_debug.r_map; module != nullptr; module = module->l_next) {
    DynamicSection{*module}.for_each_weak_slot([&](const Elf64_Addr& slot) {
      for (const Elf64_Addr hook : std::span{withdrawn}.first(count)) {
        if (slot == hook) set_word(slot, 0);
      }
    });
  }
}

}  // namespace profpack::probe
