// All that code in a target knows of a libc's internals: its loader, its threads and the fields of
// its locks. Support for another libc belongs here. Everything is inline and signal-safe.
//
// LD_PRELOAD is inherited by programs with any libc, and a loader kills a program whose preloaded
// library it cannot link. So the probe asks for no symbol versions, and imports only what every
// libc has, or imports it weakly. It looks up the rest when needed, with `call_libc`.
#pragma once

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <sys/auxv.h>
#include <sys/single_threaded.h>

#include <atomic>
#include <cstdint>

#include "collectors/unwind/eh_frame.h"

#pragma weak _dl_find_object
#pragma weak _r_debug
#pragma weak __libc_single_threaded
#pragma weak getauxval

// NOLINTNEXTLINE(bugprone-reserved-identifier): musl's name for its _r_debug
extern "C" [[gnu::weak, gnu::visibility("default")]] r_debug* _dl_debug_addr;

namespace profpack::libc {

inline constexpr const char* kUniqueSymbol = "gnu_get_libc_version";  // no other library has it
inline constexpr const char* kVersionPrefix = "GLIBC_";
inline constexpr std::size_t kInlineKeys = 32;  // pthread_setspecific allocates for higher keys

// glibc 2.35 or later. With any other libc the hooks only forward, whatever the functions below
// say.
inline bool is_supported() { return &_dl_find_object != nullptr; }

inline std::uint64_t address_in_code() { return reinterpret_cast<std::uint64_t>(&_dl_find_object); }

// The main program, at the head of the loader's list of modules.
inline const link_map* first_module() {
  return &_r_debug != nullptr ? _r_debug.r_map : _dl_debug_addr->r_map;
}

struct LoadedObject {
  const link_map* module = nullptr;
  unwind::AddressRange range;
  std::uint64_t eh_frame_header = 0;
};

// The module that contains the address, or an empty result. Takes no loader lock.
inline LoadedObject object_at(const void* address) {
  dl_find_object found;
  if (!is_supported() || _dl_find_object(const_cast<void*>(address), &found) != 0) return {};
  const auto number = [](void* pointer) { return reinterpret_cast<std::uint64_t>(pointer); };
  return {found.dlfo_link_map,
          {number(found.dlfo_map_start), number(found.dlfo_map_end)},
          number(found.dlfo_eh_frame)};
}

inline bool is_single_threaded() { return __libc_single_threaded != 0; }

// Not for the main thread. glibc puts a thread's descriptor at the top of its stack, even if the
// program supplied that stack.
inline std::uint64_t thread_stack_top() { return pthread_self(); }

// The same thread's whole stack, or an empty range. pthread_getattr_np would lock and allocate, so
// this searches the descriptor for the two words that give the stack's start and size.
inline unwind::AddressRange find_thread_stack() {
  constexpr std::size_t kSearchedWords = 224;  // fewer than any glibc's descriptor has
  constexpr std::uint64_t kMostBytesAbove = 16'384;
  const std::uint64_t descriptor = thread_stack_top();
  const auto* words = reinterpret_cast<const std::uint64_t*>(descriptor);
  for (std::size_t at = 0; at + 1 < kSearchedWords; ++at) {
    const std::uint64_t start = __atomic_load_n(&words[at], __ATOMIC_ACQUIRE);
    const std::uint64_t size = __atomic_load_n(&words[at + 1], __ATOMIC_ACQUIRE);
    const std::uint64_t above = start + size - descriptor;
    if (start < descriptor && size < start && size > kMostBytesAbove / 2 &&
        above >= kSearchedWords * sizeof *words && above <= kMostBytesAbove) {
      return {start, descriptor};
    }
  }
  return {};
}

// A `void*` mutex is a pthread_mutex_t or a C11 mtx_t, which have the same layout.
inline int kind_of(const void* mutex) {
  const auto& fields = static_cast<const pthread_mutex_t*>(mutex)->__data;
  return __atomic_load_n(&fields.__kind, __ATOMIC_ACQUIRE);
}

inline unsigned lock_word(const void* mutex) {
  const auto& fields = static_cast<const pthread_mutex_t*>(mutex)->__data;
  return __atomic_load_n(&fields.__lock, __ATOMIC_ACQUIRE);
}

inline bool is_free(const void* mutex) { return lock_word(mutex) == 0; }
inline bool may_have_waiters(const void* mutex) { return lock_word(mutex) > 1; }
inline bool is_plain(const void* mutex) { return kind_of(mutex) == 0; }
inline bool is_robust_or_priority_aware(const void* mutex) { return (kind_of(mutex) & 0x70) != 0; }
inline bool is_process_shared(const void* mutex) { return (kind_of(mutex) & 0x80) != 0; }
inline bool is_process_shared(const pthread_rwlock_t* lock) { return lock->__data.__shared != 0; }
inline int owner_of(const pthread_mutex_t& held) { return held.__data.__owner; }
inline unsigned recursion_depth(const pthread_mutex_t& held) { return held.__data.__count; }

// Takes a free mutex of the default kind just as libc would, which costs less than calling libc.
inline bool take_plain_mutex(pthread_mutex_t* mutex, int owner) {
  auto& fields = mutex->__data;
  int unlocked = 0;
  if (!is_plain(mutex) || !std::atomic_ref{fields.__lock}.compare_exchange_strong(unlocked, 1))
    return false;
  fields.__owner = owner;
  ++fields.__nusers;
  return true;
}

// Masks for an rwlock's state, which is a count of readers above three flags.
enum Holders : unsigned { kWriter = 2, kAnyone = ~5U };

inline bool is_held_by(Holders holders, const pthread_rwlock_t* lock) {
  return (__atomic_load_n(&lock->__data.__readers, __ATOMIC_ACQUIRE) & holders) != 0;
}

inline bool is_in_progress(const pthread_once_t* once) {
  return (__atomic_load_n(once, __ATOMIC_ACQUIRE) & 1) != 0;
}

}  // namespace profpack::libc
