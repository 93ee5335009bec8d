// A loaded module's symbols and relocations, read in place.
#pragma once

#include <link.h>

#include <cstdint>
#include <span>
#include <tuple>

#include "collectors/in_target/libc/libc.h"
#include "collectors/in_target/probe/machine_state.h"

namespace profpack::probe {

inline constexpr Elf64_Half kNotDefaultVersion = 0x8000;

// These avoid strcmp, which another library may have hooked before it is ready for calls.
inline bool starts_with(const char* text, const char* start) {
  for (; *start != '\0'; ++text, ++start) {
    if (*text != *start) return false;
  }
  return true;
}

inline bool same_text(const char* left, const char* right) {
  for (; *left == *right; ++left, ++right) {
    if (*left == '\0') return true;
  }
  return false;
}

class DynamicSection {
 public:
  explicit DynamicSection(const link_map& module) : module_(module) {}

  // Without `version`, finds the default one, or else one of libc's versions: glibc's debugging
  // allocator has no default, and yet receives the calls that were linked against libc.
  [[nodiscard]] const Elf64_Sym* find_definition(const char* name,
                                                 const char* version = nullptr) const {
    const Elf64_Sym* stand_in = nullptr;
    const Elf64_Sym* found = find_symbol(name, [&](std::uint32_t index) {
      const char* own = version_of(index);
      if (own == nullptr) return true;
      if (version != nullptr) return same_text(own, version);
      if (starts_with(own, libc::kVersionPrefix)) stand_in = &symbols_[index];
      return (versions_[index] & kNotDefaultVersion) == 0;
    });
    return found != nullptr ? found : stand_in;
  }

  // Visits every version of the symbol.
  template <typename Visitor>
  void for_each_definition(const char* name, Visitor visit) const {
    std::ignore = find_symbol(name, [&](std::uint32_t index) {
      visit(symbols_[index]);
      return false;
    });
  }

  // Visits the default version of each function whose name is wanted. Needs DT_GNU_HASH.
  template <typename Predicate, typename Visitor>
  void for_each_export(Predicate is_wanted, Visitor visit) const {
    const GnuHashTable table{pointer<std::uint32_t>(DT_GNU_HASH)};
    for (const std::uint32_t first : table.buckets) {
      for (std::uint32_t index = first; index != 0; index = table.next(index)) {
        const Elf64_Sym& symbol = symbols_[index];
        if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && is_wanted(name_of(symbol)) &&
            find_definition(name_of(symbol)) == &symbol) {
          visit(symbol);
        }
      }
    }
  }

  // Calls `visit` with each word that the loader fills with a symbol's address, that symbol, and
  // the relocation's type.
  template <typename Visitor>
  void for_each_slot(Visitor visit) const {
    const auto visit_table = [&](Elf64_Sxword table, Elf64_Sxword bytes, std::uint64_t first) {
      const auto* relocations = pointer<Elf64_Rela>(table);
      const std::uint64_t count = value(bytes) / sizeof(Elf64_Rela);
      for (std::uint64_t index = first; index < count; ++index) {
        const Elf64_Rela& relocation = relocations[index];
        const std::uint32_t type = ELF64_R_TYPE(relocation.r_info);
        if ((type == kDataSlot || type == kCallSlot || type == kAbsoluteWord) &&
            relocation.r_offset % sizeof(Elf64_Addr) == 0) {
          visit(*reinterpret_cast<const Elf64_Addr*>(module_.l_addr + relocation.r_offset),
                symbols_[ELF64_R_SYM(relocation.r_info)], type);
        }
      }
    };
    visit_table(DT_RELA, DT_RELASZ, value(DT_RELACOUNT));
    visit_table(DT_JMPREL, DT_PLTRELSZ, 0);
  }

  // Calls `visit` with each slot through which the module calls that function.
  template <typename Visitor>
  void for_each_import(const char* name, Visitor visit) const {
    for_each_slot([&](const Elf64_Addr& slot, const Elf64_Sym& symbol, std::uint32_t type) {
      if (type != kAbsoluteWord && same_text(name_of(symbol), name)) visit(slot);
    });
  }

  [[nodiscard]] const char* name_of(const Elf64_Sym& symbol) const {
    return names_ + symbol.st_name;
  }

  [[nodiscard]] void* function_of(const Elf64_Sym& symbol) const {
    const std::uint64_t address = module_.l_addr + symbol.st_value;
    return ELF64_ST_TYPE(symbol.st_info) == STT_GNU_IFUNC ? resolve_indirect(address)
                                                          : reinterpret_cast<void*>(address);
  }

 private:
  struct GnuHashTable {
    explicit GnuHashTable(const std::uint32_t* words)
        : buckets(words + 4 + std::size_t{2} * words[2], words[0]), first_symbol(words[1]) {}

    [[nodiscard]] std::uint32_t hash_of(std::uint32_t index) const {
      return (buckets.data() + buckets.size())[index - first_symbol];
    }
    // The next symbol in the same bucket, or 0.
    [[nodiscard]] std::uint32_t next(std::uint32_t index) const {
      return (hash_of(index) & 1) != 0 ? 0 : index + 1;
    }

    std::span<const std::uint32_t> buckets;
    std::uint32_t first_symbol;
  };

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

  // The first definition of that name for whose index `accept` returns true.
  template <typename Predicate>
  [[nodiscard]] const Elf64_Sym* find_symbol(const char* name, Predicate accept) const {
    if (const auto* table = pointer<std::uint32_t>(DT_GNU_HASH)) {
      return search_gnu(GnuHashTable{table}, name, accept);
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
  [[nodiscard]] const Elf64_Sym* search_gnu(const GnuHashTable& table, const char* name,
                                            Predicate accept) const {
    if (table.buckets.empty()) return nullptr;
    std::uint32_t hash = 5381;
    for (const char* letter = name; *letter != '\0'; ++letter) hash = hash * 33 + *letter;
    for (std::uint32_t index = table.buckets[hash % table.buckets.size()]; index != 0;
         index = table.next(index)) {
      if ((table.hash_of(index) | 1) == (hash | 1) && defines(index, name) && accept(index)) {
        return &symbols_[index];
      }
    }
    return nullptr;
  }

  const link_map& module_;
  const Elf64_Sym* symbols_ = pointer<Elf64_Sym>(DT_SYMTAB);
  const char* names_ = pointer<char>(DT_STRTAB);
  const Elf64_Half* versions_ = pointer<Elf64_Half>(DT_VERSYM);
};

// Modules loaded at start-up are listed in lookup order and never leave, so no lock is needed.
inline const link_map& own_module() {
  const link_map* module = libc::first_module();
  while (module->l_ld != _DYNAMIC) module = module->l_next;
  return *module;
}

}  // namespace profpack::probe
