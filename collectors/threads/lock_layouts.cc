#include "collectors/threads/lock_layouts.h"

#include <linux/futex.h>
#include <pthread.h>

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

}  // namespace

// A robust or priority-inheriting mutex holds its owner's id, with the flag for waiters.
bool locks_sleep_on(std::uint32_t value) {
  return value == 2 || value == 3 || (value & FUTEX_WAITERS) != 0 || has_yielding_readers(value);
}

std::optional<FoundLock> find_lock(std::uint64_t word, const Memory& memory) {
  if (const auto mutex = glibc_mutex(word, memory)) return mutex;
  // Waiters sleep on one of two words for the purpose, but readers that yield to a writer sleep on
  // their own count.
  const std::uint64_t pair = word & ~std::uint64_t{7};
  constexpr std::uint64_t kPairOffset = offsetof(pthread_rwlock_t, __data.__wrphase_futex);
  if (const auto rwlock = glibc_rwlock(pair - kPairOffset, memory)) return rwlock;
  std::uint32_t readers = 0;
  memory.read(word, bytes_of(readers));
  return word == pair && has_yielding_readers(readers) ? glibc_rwlock(word, memory) : std::nullopt;
}

}  // namespace profpack
