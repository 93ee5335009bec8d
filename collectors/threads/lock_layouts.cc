#include "collectors/threads/lock_layouts.h"

#include <linux/futex.h>
#include <pthread.h>

#include <algorithm>

#include "collectors/region/musl_locks.h"
#include "collectors/unwind/architecture.h"

namespace profpack {
namespace {

constexpr int kLargestTid = 1 << 22;

// In a rwlock's count of readers.
constexpr unsigned kWritePhase = 1;
constexpr unsigned kWriterWants = 2;
constexpr unsigned kReadersYield = 4;
constexpr unsigned kOneReader = 8;

bool has_yielding_readers(std::uint32_t readers) {
  return readers % kOneReader == (kWriterWants | kReadersYield);
}

std::optional<FoundLock> glibc_mutex(std::uint64_t word, const Memory& memory) {
  constexpr int kRobustOrInheriting = 0x30;
  pthread_mutex_t mutex;
  if (word % 8 != 0 || memory.read(word, bytes_of(mutex)) != sizeof mutex) return std::nullopt;
  const auto& fields = mutex.__data;
  if ((fields.__kind & ~0x3f3) != 0 || fields.__nusers > kLargestTid) return std::nullopt;
  if ((fields.__kind & kRobustOrInheriting) != 0) {
    const int holder = fields.__lock & FUTEX_TID_MASK;
    return holder == fields.__owner ? std::optional{FoundLock{"mutex", word, holder}}
                                    : std::nullopt;
  }
  const bool is_recursive = (fields.__kind & 3) == PTHREAD_MUTEX_RECURSIVE;
  if (static_cast<unsigned>(fields.__lock) > 2 || (fields.__count != 0 && !is_recursive) ||
      fields.__list.__prev != nullptr || fields.__list.__next != nullptr) {
    return std::nullopt;
  }
  if (fields.__lock == 0 && fields.__owner == 0) return FoundLock{"mutex", word, 0};
  if (fields.__owner <= 0 || fields.__owner > kLargestTid || fields.__nusers == 0) {
    return std::nullopt;
  }
  return FoundLock{"mutex", word, fields.__owner};
}

// Only a writer is recorded; readers are merely counted.
std::optional<FoundLock> glibc_rwlock(std::uint64_t address, const Memory& memory) {
  pthread_rwlock_t lock;
  if (memory.read(address, bytes_of(lock)) != sizeof lock) return std::nullopt;
  const auto& fields = lock.__data;
  const bool is_shaped = (fields.__readers & kWriterWants) != 0 && fields.__wrphase_futex <= 3 &&
                         fields.__writers_futex <= 3 && (fields.__writers_futex & 1) != 0 &&
                         fields.__pad3 == 0 && fields.__pad4 == 0 && fields.__pad2 == 0 &&
                         static_cast<unsigned>(fields.__shared) <= 1 && fields.__flags <= 2;
  if (!is_shaped) return std::nullopt;
  if ((fields.__readers & kWritePhase) == 0) {
    return fields.__readers >= kOneReader && fields.__cur_writer == 0
               ? std::optional{FoundLock{"rwlock", address}}
               : std::nullopt;
  }
  const bool has_writer = fields.__cur_writer > 0 && fields.__cur_writer <= kLargestTid;
  return has_writer ? std::optional{FoundLock{"rwlock", address, fields.__cur_writer}}
                    : std::nullopt;
}

template <typename T>
std::optional<T> read_as(std::uint64_t address, const Memory& memory) {
  T value{};
  return memory.read(address, bytes_of(value)) == sizeof value ? std::optional{value}
                                                               : std::nullopt;
}

std::optional<int> as_tid(std::uint32_t number) {
  return number > 0 && number <= kLargestTid ? std::optional{static_cast<int>(number)}
                                             : std::nullopt;
}

std::optional<FoundLock> musl_mutex(std::uint64_t word, const Memory& memory) {
  constexpr int kTypes = 15;
  const std::uint64_t address = word - offsetof(musl::Mutex, lock);
  const auto mutex = address % 8 == 0 ? read_as<musl::Mutex>(address, memory) : std::nullopt;
  if (!mutex || (mutex->type & ~(kTypes | musl::kShared)) != 0 || mutex->unused != 0 ||
      mutex->waiters < 0 || mutex->waiters > kLargestTid) {
    return std::nullopt;
  }
  if ((mutex->type & kTypes) != 0) {
    const auto owner = as_tid(mutex->lock & FUTEX_TID_MASK);
    return owner && mutex->previous != 0 && mutex->next != 0
               ? std::optional{FoundLock{"mutex", address, owner}}
               : std::nullopt;
  }
  const bool is_shaped = (mutex->lock & ~musl::kHasWaiters) == musl::kTaken && mutex->count == 0 &&
                         mutex->previous == 0 && mutex->next == 0;
  return is_shaped ? std::optional{FoundLock{"mutex", address, as_tid(mutex->noted_owner)}}
                   : std::nullopt;
}

std::optional<FoundLock> musl_rwlock(std::uint64_t word, const Memory& memory) {
  const auto lock = word % 8 == 0 ? read_as<musl::Rwlock>(word, memory) : std::nullopt;
  if (!lock || lock->lock <= musl::kHasWaiters || lock->waiters <= 0 ||
      lock->waiters > kLargestTid || (lock->shared & ~musl::kShared) != 0 ||
      std::ranges::count(lock->unused, 0U) != std::ssize(lock->unused)) {
    return std::nullopt;
  }
  // An empty semaphore looks like a written lock that has no noted owner.
  if (lock->lock == ~0U && lock->noted_owner == 0) return std::nullopt;
  return FoundLock{"rwlock", word, as_tid(lock->noted_owner)};
}

// On x86-64 it begins with its own address, and is in a ring with the other threads'. An empty list
// of the program's begins in the same way.
bool is_musl_descriptor(std::uint64_t address, const Memory& memory) {
  struct Start {
    std::uint64_t self, thread_locals, previous, next;
  };
  const auto own = read_as<Start>(address, memory);
  if (!own || own->self != address || own->next == address) return false;
  const auto next = read_as<Start>(own->next, memory);
  return next && next->self == own->next && next->previous == address;
}

// Where the id of the thread is, if the word is in its descriptor. A join waits on that id before
// glibc 2.43, and since then on a state that lies further on.
std::optional<std::uint64_t> glibc_tid_place(std::uint64_t word, bool is_state,
                                             const Memory& memory) {
  constexpr std::uint64_t kTidOffset = 0x2d0;
  constexpr std::uint64_t kAlignment = 64;
  const std::uint64_t lowest = word - kTidOffset - (is_state ? 1024 : 0);
  for (std::uint64_t at = (word - kTidOffset) / kAlignment * kAlignment; at >= lowest && at < word;
       at -= kAlignment) {
    const auto start = read_as<std::array<std::uint64_t, 3>>(at, memory);
    if (start && (*start)[0] == at && (*start)[2] == at) return at + kTidOffset;
  }
  return std::nullopt;
}

}  // namespace

// A robust or priority-inheriting mutex holds its owner's id, with the flag for waiters.
bool locks_sleep_on(std::uint32_t value) {
  return value == 2 || value == 3 || (value & FUTEX_WAITERS) != 0 || has_yielding_readers(value);
}

std::optional<FoundLock> find_lock(std::uint64_t word, const Memory& memory) {
  if (const auto mutex = glibc_mutex(word, memory)) return mutex;
  if (const auto mutex = musl_mutex(word, memory)) return mutex;
  if (const auto rwlock = musl_rwlock(word, memory)) return rwlock;
  // Waiters sleep on one of two words for the purpose, but readers that yield to a writer sleep on
  // their own count.
  const std::uint64_t pair = word & ~std::uint64_t{7};
  constexpr std::uint64_t kPairOffset = offsetof(pthread_rwlock_t, __data.__wrphase_futex);
  if (const auto rwlock = glibc_rwlock(pair - kPairOffset, memory)) return rwlock;
  std::uint32_t readers = 0;
  memory.read(word, bytes_of(readers));
  return word == pair && has_yielding_readers(readers) ? glibc_rwlock(word, memory) : std::nullopt;
}

std::optional<int> find_joined(std::uint64_t word, std::uint32_t expected, bool is_shared,
                               const Memory& memory) {
  constexpr std::uint32_t kJoinable = 2;  // the state, in both libcs
  if (unwind::kIsAarch64) {
    return is_shared && expected > kJoinable && word % 16 == 0 ? as_tid(expected) : std::nullopt;
  }
  std::optional<std::uint64_t> place;
  if (is_shared) {
    place = glibc_tid_place(word, expected == kJoinable, memory);
  } else if (expected == kJoinable &&
             (is_musl_descriptor(word - 56, memory) || is_musl_descriptor(word - 64, memory))) {
    place = word - 8;  // musl's id is just before its state
  }
  return place ? as_tid(read_as<std::uint32_t>(*place, memory).value_or(0)) : std::nullopt;
}

// The waiter sleeps on a record on its own stack: its state, the word, and whom to notify.
bool is_musl_condition(std::uint64_t word, const Memory& memory) {
  using Record = std::array<std::uint32_t, 4>;
  return word % 8 == 4 && read_as<Record>(word - 4, memory) == Record{0, 2, 0, 0};
}

}  // namespace profpack
