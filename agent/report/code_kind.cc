// Whose code a function is. The evidence, from the best: its module, its source file, the namespace
// or crate in its linker name, and last the names that C reserves for its library.
#include <algorithm>
#include <initializer_list>

#include "agent/report/stacks.h"

namespace profpack {
namespace {

using Words = std::initializer_list<std::string_view>;

constexpr auto kNowhere = std::string_view::npos;

bool starts_with_any(std::string_view text, Words prefixes) {
  return std::ranges::any_of(prefixes, [&](auto prefix) { return text.starts_with(prefix); });
}

bool contains_any(std::string_view text, Words parts) {
  return std::ranges::any_of(parts, [&](auto part) { return text.find(part) != kNowhere; });
}

bool is_any(std::string_view text, Words words) { return std::ranges::count(words, text) > 0; }

bool is_runtime_module(std::string_view module) {
  return starts_with_any(
      module, {"libc.so", "libc-2", "libm.so", "libpthread", "libstdc++", "libc++", "libgcc_s",
               "libstd-", "libjemalloc", "libtcmalloc", "ld-linux", "ld-musl", "[vdso"});
}

// Headers that come with a compiler or libc, and the sources of runtimes that are linked
// statically.
bool is_runtime_file(std::string_view file) {
  const std::string_view header = file.substr(std::min(file.find("/include/"), file.size()));
  return contains_any(header, {"/c++/", "-linux-gnu/bits/"}) ||
         contains_any(file, {"/usr/include/bits/", "/lib/gcc/", "/lib/clang/", "/libstdc++-v3/",
                             "/libgcc/", "/libcxx/", "/libcxxabi/"}) ||
         contains_any(file, {"/sysdeps/", "/nptl/", "/libio/", "/csu/", "/glibc-2", "/musl-1"}) ||
         contains_any(file, {"library/core/src/", "library/alloc/src/", "library/std/src/",
                             "library/panic_abort/src/", "/rust/deps/", "/hashbrown-"}) ||
         starts_with_any(file, {"/rustc/", "/usr/src/rustc-"});
}

bool is_library_file(std::string_view file) {
  return starts_with_any(file, {"/usr/include/", "/usr/local/include/"}) ||
         contains_any(file, {"/.cargo/registry/"});
}

// The older of Rust's manglings is that of C++, with a hash as the last name.
bool is_cpp_symbol(std::string_view symbol) {
  constexpr std::size_t kHashBytes = std::string_view{"17h0123456789abcdefE"}.size();
  const std::size_t hash = symbol.rfind("17h");
  const bool has_hash = hash != kNowhere && symbol.substr(hash, kHashBytes).size() == kHashBytes &&
                        symbol[hash + kHashBytes - 1] == 'E';
  return symbol.starts_with("_Z") && !has_hash;
}

// Also true of a primitive type or a type parameter, which has no crate.
bool is_std_type(std::string_view type) {
  for (const std::string_view prefix : {"&", "mut ", "*const ", "*mut ", "dyn "}) {
    if (type.starts_with(prefix)) type.remove_prefix(prefix.size());
  }
  type = type.substr(0, type.find_first_of("<>[( "));
  return type.find("::") == kNowhere ||
         starts_with_any(type, {"std::", "core::", "alloc::", "hashbrown::"});
}

// Rust has "<Type as Trait>::method" declared in the crate of the type, or in that of the trait.
bool is_std_method(std::string_view name) {
  int depth = 0;
  for (std::size_t at = 1; at < name.size() && depth >= 0; ++at) {
    if (name[at] == '<') ++depth;
    if (name[at] == '>' && name[at - 1] != '-') --depth;
    if (depth == 0 && name.substr(at).starts_with(" as ") && !is_std_type(name.substr(at + 4))) {
      return false;
    }
  }
  return is_std_type(name.substr(1));
}

// A Go function's name starts with its package's path.
bool is_go_runtime(std::string_view name) {
  return starts_with_any(name, {"runtime.", "runtime/", "sync.", "syscall.", "internal/"});
}

bool is_runtime_symbol(std::string_view name, std::string_view symbol) {
  if (starts_with_any(name, {"std::", "__", "operator new", "operator delete", "tcmalloc::"})) {
    return true;
  }
  if (is_cpp_symbol(symbol)) return false;
  if (name.starts_with('<')) return is_std_method(name);
  return starts_with_any(name, {"core::", "alloc::", "hashbrown::", "panic_abort::"}) ||
         is_any(name, {"rust_panic", "rust_begin_unwind"}) || is_go_runtime(name) ||
         starts_with_any(name, {"_IO_", "_int_", "_Unwind_", "pthread_", "futex_", "lll_"}) ||
         is_any(name, {"_start", "start_thread", "clone", "clone3", "syscall"}) ||
         is_any(name, {"abort", "raise", "gsignal", "kill"}) ||
         is_any(name, {"malloc", "calloc", "realloc", "free", "cfree", "malloc_printerr"});
}

}  // namespace

CodeKind kind_of(const Stacks::Function& function) {
  const std::string_view name = function.name;
  const std::string_view file = function.file;
  // A frame without a name starts with its module's.
  const std::string_view module = function.module.empty() ? name : function.module;
  if (module.starts_with("[kernel")) return CodeKind::kKernel;
  if (name.starts_with('[') && name.ends_with(']')) return CodeKind::kMadeUp;
  // These serve the language wherever they are written: the compiler makes some, and a program may
  // replace the others.
  const bool is_hook = starts_with_any(
      name, {"operator new", "operator delete", "__rust_", "__rustc::", "tcmalloc::"});
  if (is_runtime_module(module) || is_hook || is_go_runtime(name) ||
      (file.empty() ? is_runtime_symbol(name, function.system_name) : is_runtime_file(file))) {
    return CodeKind::kRuntime;
  }
  const bool is_shared = module.ends_with(".so") || module.find(".so.") != kNowhere;
  return is_shared || is_library_file(file) ? CodeKind::kLibrary : CodeKind::kProgram;
}

}  // namespace profpack
