#include <llvm/Demangle/Demangle.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>

#include "collectors/base/text.h"
#include "collectors/symbols/module_symbols.h"

#define HAVE_DECL_BASENAME 1  // or libiberty declares its own
#include <libiberty/demangle.h>

namespace profpack {
namespace {

using Text = std::unique_ptr<char, decltype(&std::free)>;

std::string utf8_of(char32_t letter) {
  if (letter < 0x80) return {static_cast<char>(letter)};
  std::string bytes;
  for (char32_t lead_limit = 0x40; letter >= lead_limit; letter >>= 6, lead_limit >>= 1) {
    bytes.push_back(static_cast<char>(0x80 | (letter & 0x3f)));
  }
  bytes.push_back(static_cast<char>(0xff80 >> bytes.size() | letter));
  return {bytes.rbegin(), bytes.rend()};
}

// libiberty gives up on the rest of a Rust identifier at its first letter beyond ASCII.
std::string without_rust_escapes(std::string name) {
  constexpr std::array<std::pair<std::string_view, char32_t>, 8> kNamed{{{"SP", '@'},
                                                                         {"BP", '*'},
                                                                         {"RF", '&'},
                                                                         {"LT", '<'},
                                                                         {"GT", '>'},
                                                                         {"LP", '('},
                                                                         {"RP", ')'},
                                                                         {"C", ','}}};
  if (name.find("$u") == std::string::npos) return name;
  for (std::size_t at = 0; (at = name.find_first_of("$.", at)) != std::string::npos; ++at) {
    if (name.compare(at, 2, "..") == 0) name[at] = name[at + 1] = ':';
    const std::size_t end = name[at] == '$' ? name.find('$', at + 1) : std::string::npos;
    if (end == std::string::npos) continue;
    const std::string code = name.substr(at + 1, end - at - 1);
    const auto* named = std::ranges::find(kNamed, code, &decltype(kNamed)::value_type::first);
    auto letter =
        code.starts_with('u') ? parse_number<std::uint32_t>(code.substr(1), 16) : std::nullopt;
    if (named != kNamed.end()) letter = named->second;
    if (letter && *letter <= 0x10ffff) name.replace(at, end + 1 - at, utf8_of(*letter));
  }
  return name;
}

// Its recursion has no limit, so a forged name must not be long.
Text demangled_by_llvm(const std::string& name) {
  constexpr std::size_t kLongest = 4096;
  if (name.size() > kLongest) return {nullptr, &std::free};
  return {name.starts_with("_R") ? llvm::rustDemangle(name) : llvm::itaniumDemangle(name, false),
          &std::free};
}

}  // namespace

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
  // libiberty spells names as gdb and perf do. LLVM's demangler knows the newer manglings.
  if (const Text usual{cplus_demangle(name.c_str(), DMGL_AUTO | DMGL_ANSI), &std::free}) {
    return without_rust_escapes(usual.get());
  }
  const Text newer = demangled_by_llvm(name);
  return newer ? newer.get() : name;
}

}  // namespace profpack
