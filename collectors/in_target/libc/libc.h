// What code in a target knows of the loader and the threads of glibc and musl; locks.h has their
// locks. Support for another libc belongs in this folder. Everything is inline and signal-safe.
//
// LD_PRELOAD is inherited by programs with any libc, and a loader kills a program whose preloaded
// library it cannot link. So the probe asks for no symbol versions, and imports only what every
// libc has, or imports it weakly. It looks up the rest when needed, with `call_libc`.
#pragma once

#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <link.h>
#include <pthread.h>
#include <sys/auxv.h>
#include <sys/single_threaded.h>

#include <cstdint>
#include <string_view>

#include "collectors/unwind/architecture.h"
#include "collectors/unwind/eh_frame.h"

#pragma weak _dl_find_object
#pragma weak _r_debug
#pragma weak __libc_single_threaded
#pragma weak getauxval
#pragma weak gnu_get_libc_version

// NOLINTBEGIN(bugprone-reserved-identifier): musl's names
extern "C" [[gnu::weak, gnu::visibility("default")]] r_debug* _dl_debug_addr;
extern "C" [[gnu::weak, gnu::visibility("default")]] void __dls3();  // a stage of its loader
// NOLINTEND(bugprone-reserved-identifier)

namespace profpack::libc {

inline constexpr const char* kVersionPrefix = "GLIBC_";
inline constexpr std::size_t kMuslKeys = 128;

inline bool is_glibc() { return &gnu_get_libc_version != nullptr; }
inline bool is_musl() { return &__dls3 != nullptr; }

// glibc's pthread_setspecific allocates for higher keys. musl goes on from the last key that it
// gave out, so there only its very last one leads back to 0.
inline std::size_t inline_keys() { return is_musl() ? kMuslKeys : 32; }

// glibc 2.35 or later, which is one library and can find a module without a lock.
inline bool is_recent_glibc() { return &_dl_find_object != nullptr; }

// With any other libc the hooks only forward, whatever the functions in this folder say.
inline bool is_supported() {
  return is_recent_glibc() ||
         (!unwind::kIsAarch64 && &getauxval != nullptr && (is_glibc() || is_musl()));
}

// A function that no other library has, and its address.
inline const char* unique_symbol() { return is_musl() ? "__dls3" : "gnu_get_libc_version"; }
inline std::uint64_t address_in_code() {
  return is_musl() ? reinterpret_cast<std::uint64_t>(&__dls3)
                   : reinterpret_cast<std::uint64_t>(&gnu_get_libc_version);
}

// Before 2.34, glibc keeps some of its functions in these.
inline bool is_side_library(std::string_view path) {
  return path.ends_with("/libpthread.so.0") || path.ends_with("/libdl.so.2");
}

inline const r_debug& loader_state() { return &_r_debug != nullptr ? _r_debug : *_dl_debug_addr; }

// The main program, at the head of the loader's list of modules.
inline const link_map* first_module() { return loader_state().r_map; }

inline std::uint64_t descriptor_word(std::size_t index) {
  return __atomic_load_n(reinterpret_cast<const std::uint64_t*>(pthread_self()) + index,
                         __ATOMIC_ACQUIRE);
}

inline bool is_single_threaded() {
  if (&__libc_single_threaded != nullptr) return __libc_single_threaded != 0;
  // On x86-64 this word is musl's next thread, and begins with glibc's `multiple_threads`.
  const std::uint64_t word = descriptor_word(3);
  return is_musl() ? word == pthread_self() : static_cast<std::uint32_t>(word) == 0;
}

// Not for the main thread. glibc puts a thread's descriptor at the top of its stack, even if the
// program supplied that stack.
inline std::uint64_t thread_stack_top() { return pthread_self(); }

// pthread_getattr_np would lock and allocate, so these two search the thread's descriptor for the
// two words that describe its stack.
inline unwind::AddressRange find_glibc_stack() {
  constexpr std::size_t kSearchedWords = 224;  // fewer than any glibc's descriptor has
  constexpr std::uint64_t kMostBytesAbove = 16'384;
  const std::uint64_t descriptor = thread_stack_top();
  for (std::size_t at = 0; at + 1 < kSearchedWords; ++at) {
    const std::uint64_t start = descriptor_word(at);
    const std::uint64_t size = descriptor_word(at + 1);
    const std::uint64_t above = start + size - descriptor;
    if (start < descriptor && size < start && size > kMostBytesAbove / 2 &&
        above >= kSearchedWords * sizeof start && above <= kMostBytesAbove) {
      return {start, descriptor};
    }
  }
  return {};
}

inline unwind::AddressRange find_musl_stack(std::uint64_t sp) {
  constexpr std::size_t kFirstWord = 9;  // after the links, the canary and the thread's state
  constexpr std::size_t kLastWord = 20;
  constexpr std::uint64_t kLargestBytes = std::uint64_t{1} << 32;
  for (std::size_t at = kFirstWord; at < kLastWord; ++at) {
    const std::uint64_t top = descriptor_word(at);
    const std::uint64_t size = descriptor_word(at + 1);
    if (size < kLargestBytes && sp < top && top - sp <= size) return {top - size, top};
  }
  return {};
}

// The whole stack of a thread other than the main one, or an empty range.
inline unwind::AddressRange find_thread_stack(std::uint64_t sp) {
  return is_musl() ? find_musl_stack(sp) : find_glibc_stack();
}

}  // namespace profpack::libc
