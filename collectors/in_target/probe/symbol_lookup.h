// Finds the functions behind the hooks by reading the loader's tables. dlsym would take the
// loader's lock and may allocate, which is how hooks come to deadlock or recurse.
#pragma once

#include <cstddef>
#include <cstdint>

namespace profpack::probe {

inline constexpr std::size_t kMaxHooks = 128;

using Finder = void* (*)(const char* name);

// Calls one of the functions below on a side stack, for a hook's first call.
void* look_up(Finder find, const char* name);

// The default version of the first definition after the probe's own, or null.
void* find_next_definition(const char* name);

// The next definition with this symbol version.
void* find_next_version(const char* name, const char* version);

void* find_libc_definition(const char* name);

// False before glibc 2.34 if the program started without libpthread. `call_libc` must then stay
// away from that library's functions.
[[gnu::visibility("hidden")]] constinit inline bool has_thread_library = false;

// The program, or a library ahead of the probe, has its own.
[[gnu::visibility("hidden")]] constinit inline bool is_malloc_defined_earlier = false;

void learn_libraries();  // sets those two

// The default version of the first definition anywhere but in the probe.
void* find_first_definition(const char* name);

template <typename Function>
Function* first_function(const char* name) {
  return reinterpret_cast<Function*>(find_first_definition(name));
}

// A sanitizer's runtime intercepts libc as the probe does, and is not ready when the probe starts.
inline bool has_sanitizer() {
  return find_first_definition("__sanitizer_set_report_path") != nullptr;
}

int count_definitions(const char* name);
bool is_imported(const char* name);

// Makes calls of a function in another module reach `replacement`: those of the module that holds
// `importer` or, without one, of all modules. False if there are none.
bool redirect_imports(const char* name, void* replacement, void* importer = nullptr);

// True if the probe comes after libc in lookup order, as when a library or --inject loaded it. The
// loader then binds no call to a hook, and the search for a "next" definition wraps around.
bool is_behind_libc();

// Whether a module ahead of the probe defines the name, so that the hook is never reached.
bool is_defined_earlier(const char* name);

// Hides each hook that has no function behind it. A C program must not seem to have `operator new`,
// which would shadow a later plugin's, nor a glibc program `mallocx`. Also hides those in front of
// libstdc++, which only calls other hooks. Call it at start-up.
void withdraw_needless_hooks();

// Whether the code is libstdc++'s, of a function whose hook was withdrawn.
bool is_in_unhooked_wrapper(std::uint64_t address);

}  // namespace profpack::probe
