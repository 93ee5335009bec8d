// The fields of glibc's and musl's locks. A `void*` mutex is a pthread_mutex_t or a C11 mtx_t,
// which have the same layout.
#pragma once

#include <atomic>

#include "collectors/in_target/libc/libc.h"
#include "collectors/region/musl_locks.h"

namespace profpack::libc {

template <typename Field>
Field read_field(const Field& field) {
  return __atomic_load_n(&field, __ATOMIC_ACQUIRE);
}

inline const auto& glibc_fields(const void* mutex) {
  return static_cast<const pthread_mutex_t*>(mutex)->__data;
}

inline int kind_of(const void* mutex) {
  return is_musl() ? read_field(static_cast<const musl::Mutex*>(mutex)->type)
                   : read_field(glibc_fields(mutex).__kind);
}

inline unsigned lock_word(const void* mutex) {
  return is_musl() ? read_field(static_cast<const musl::Mutex*>(mutex)->lock)
                   : read_field(glibc_fields(mutex).__lock);
}

inline bool is_free(const void* mutex) { return lock_word(mutex) == 0; }

inline bool may_have_waiters(const void* mutex) {
  return is_musl() ? read_field(static_cast<const musl::Mutex*>(mutex)->waiters) != 0
                   : lock_word(mutex) > 1;
}

inline bool is_robust_or_priority_aware(const void* mutex) {
  return (kind_of(mutex) & (is_musl() ? musl::kRobustOrInheriting : 0x70)) != 0;
}

inline bool is_process_shared(const void* mutex) { return (kind_of(mutex) & 0x80) != 0; }

inline bool is_process_shared(const pthread_rwlock_t* lock) {
  return is_musl() ? reinterpret_cast<const musl::Rwlock*>(lock)->shared != 0
                   : lock->__data.__shared != 0;
}

// These three are for glibc alone.
inline bool is_plain(const void* mutex) { return read_field(glibc_fields(mutex).__kind) == 0; }
inline int owner_of(const pthread_mutex_t& held) { return held.__data.__owner; }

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

// For a mutex or an rwlock that the caller holds: its thread's id, or 0 just before the unlock.
inline void note_owner(void* lock, int tid) {
  if (is_musl()) {
    __atomic_store_n(&static_cast<musl::Mutex*>(lock)->noted_owner, tid, __ATOMIC_RELAXED);
  }
}

// Masks for the state of glibc's rwlock, which is a count of readers above three flags.
enum Holders : unsigned { kWriter = 2, kAnyone = ~5U };

inline bool is_held_by(Holders holders, const pthread_rwlock_t* lock) {
  if (!is_musl()) return (read_field(lock->__data.__readers) & holders) != 0;
  const unsigned count = read_field(reinterpret_cast<const musl::Rwlock*>(lock)->lock);
  return holders == kWriter ? (count & musl::kWriter) == musl::kWriter : count != 0;
}

inline bool is_in_progress(const pthread_once_t* once) { return (read_field(*once) & 1) != 0; }

}  // namespace profpack::libc
