#include <algorithm>
#include <initializer_list>

#include "agent/report/call_site.h"

namespace profpack {
namespace {

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](auto prefix) { return text.starts_with(prefix); });
}

bool is_runtime_module(std::string_view module) {
  return starts_with_any(
      module, {"libc.so", "libc-", "libm.so", "libpthread", "libstdc++", "libc++", "libgcc_s",
               "libjemalloc", "libtcmalloc", "ld-linux", "ld-musl", "[vdso"});
}

// For code that was inlined or linked statically, and for frames whose module is not known.
bool is_runtime_name(std::string_view name) {
  return name == "_start" || name == "start_thread" || name == "clone" || name == "clone3" ||
         name == "syscall" ||
         starts_with_any(name, {"__", "_IO_", "pthread_", "futex_", "lll_"}) ||              // C
         starts_with_any(name, {"std::", "operator new", "tcmalloc::"}) ||                   // C++
         starts_with_any(name, {"core::", "alloc::", "<std::", "<alloc::"}) ||               // Rust
         starts_with_any(name, {"runtime.", "runtime/", "sync.", "syscall.", "internal/"});  // Go
}

// One character, or a whole operator that has a bracket in it.
std::string_view first_token(std::string_view text) {
  if (!text.starts_with("operator")) return text.substr(0, 1);
  for (const std::string_view token :
       {"operator<=>", "operator<<", "operator>>", "operator->", "operator<", "operator>"}) {
    if (text.starts_with(token)) return token;
  }
  return text.substr(0, 1);
}

// Unchanged if its brackets do not pair up.
std::string without_arguments(std::string_view name) {
  std::string shorter;
  int depth = 0;
  for (std::string_view rest = name; !rest.empty();) {
    const std::string_view token = first_token(rest);
    if (token == ">" && --depth < 0) break;
    if (depth == 0) shorter += token;
    if (token == "<") ++depth;
    rest.remove_prefix(token.size());
  }
  return depth == 0 ? shorter : std::string{name};
}

}  // namespace

CodeKind kind_of(const Stacks::Function& function) {
  const std::string_view name = function.name;
  // A frame without a name starts with its module's.
  const std::string_view module = function.module.empty() ? name : function.module;
  if (module.starts_with("[kernel")) return CodeKind::kKernel;
  if (name.starts_with('[') && name.ends_with(']')) return CodeKind::kMadeUp;
  if (function.file.find("/include/c++/") != std::string::npos || is_runtime_module(module) ||
      is_runtime_name(name)) {
    return CodeKind::kRuntime;
  }
  const bool is_shared = module.ends_with(".so") || module.find(".so.") != std::string_view::npos;
  return is_shared ? CodeKind::kLibrary : CodeKind::kProgram;
}

std::string short_name(std::string_view name) {
  constexpr std::size_t kShortEnough = 48;
  // In Rust's "<T as Trait>", the brackets hold no arguments.
  if (name.size() <= kShortEnough || name.starts_with('<')) return std::string{name};
  const std::size_t slash = name.substr(0, name.find_first_of(" :<([")).rfind('/');
  const bool is_go =
      slash != std::string_view::npos && name.find('.', slash) != std::string_view::npos;
  return is_go ? std::string{name.substr(slash + 1)} : without_arguments(name);
}

}  // namespace profpack
