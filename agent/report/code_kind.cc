#include "code_kind.h"

#include <algorithm>
#include <initializer_list>

namespace profpack {
namespace {

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](auto prefix) { return text.starts_with(prefix); });
}

}  // namespace

CodeKind kind_of(const Stacks::Function& function) {
  const std::string_view name = function.name;
  const std::string_view module = function.module;
  if (module.starts_with("[kernel") || name == "[kernel]") return CodeKind::kKernel;
  if (name.starts_with('[') && name.ends_with(']')) return CodeKind::kMadeUp;
  if (function.file.find("/include/c++/") != std::string::npos ||
      starts_with_any(module, {"libc.so", "libc-", "libm.so", "libpthread", "libstdc++", "libc++",
                               "libgcc_s", "ld-linux", "ld-musl", "[vdso"}) ||
      starts_with_any(name, {"std::", "__gnu_cxx::", "__gthread_", "core::", "alloc::", "runtime.",
                             "runtime/", "sync.", "syscall.", "internal/"})) {
    return CodeKind::kRuntime;
  }
  const bool is_shared = module.ends_with(".so") || module.find(".so.") != std::string_view::npos;
  return is_shared ? CodeKind::kLibrary : CodeKind::kProgram;
}

}  // namespace profpack
