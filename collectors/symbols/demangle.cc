#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>

#include "collectors/symbols/module_symbols.h"

#define HAVE_DECL_BASENAME 1  // or libiberty declares its own
#include <libiberty/demangle.h>

namespace profpack {

std::string display_name(std::string_view symbol) {
  constexpr std::array<std::string_view, 8> kSuffixes{".cold",       ".isra.",     ".constprop.",
                                                      ".part.",      ".lto_priv.", ".llvm.",
                                                      ".localalias", ".__uniq."};
  // Rust's mangling writes "::" as "..", so that only what follows its end can be a suffix.
  const std::size_t from =
      symbol.starts_with("_ZN") ? std::min(symbol.rfind('E'), symbol.size()) : 1;
  for (const std::string_view suffix : kSuffixes) {
    symbol = symbol.substr(0, symbol.find(suffix, from));
  }

  std::string name{symbol};
  if (!name.starts_with("_Z") && !name.starts_with("_R")) return name;
  const std::unique_ptr<char, decltype(&std::free)> demangled{
      cplus_demangle(name.c_str(), DMGL_AUTO | DMGL_ANSI), &std::free};
  return demangled ? demangled.get() : name;
}

}  // namespace profpack
