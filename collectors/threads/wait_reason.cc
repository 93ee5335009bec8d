#include "collectors/threads/wait_reason.h"

#include <fmt/format.h>
#include <linux/futex.h>
#include <pthread.h>

#include <algorithm>
#include <initializer_list>

#include "collectors/linux/syscall_names.h"

namespace profpack {
namespace {

constexpr int kLargestTid = 1 << 22;

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes,
                             [&](std::string_view prefix) { return name.starts_with(prefix); });
}

bool takes_descriptor(std::string_view name) {
  return is_one_of(name, {"read", "write", "pread", "pwrite", "recv", "send", "accept", "connect",
                          "splice", "copy_file", "fsync", "fdatasync", "fallocate", "ftruncate",
                          "ioctl", "getdents", "flock", "fcntl", "sync_file"});
}

std::string_view kind_of(std::string_view name) {
  if (name == "flock" || name == "fcntl") return "lock";
  if (is_one_of(name,
                {"poll", "ppoll", "select", "pselect", "epoll", "io_uring", "io_getevents"})) {
    return "poll";
  }
  if (is_one_of(name, {"nanosleep", "clock_nanosleep", "pause", "rt_sig"})) return "sleep";
  if (takes_descriptor(name) ||
      is_one_of(name, {"open", "sync", "msync", "stat", "newfstat", "unlink", "rename", "close"})) {
    return "io";
  }
  return "other";
}

std::string descriptor_kind(std::string_view link) {
  if (link.starts_with("socket:")) return "a socket";
  if (link.starts_with("pipe:")) return "a pipe";
  if (link.starts_with("anon_inode:")) return std::string{link.substr(link.find(':') + 1)};
  if (link.starts_with("/dev/pts/") || link.starts_with("/dev/tty")) return "a terminal";
  return link.starts_with("/dev/") ? "a device" : "a file";
}

struct FoundLock {
  std::string_view type;
  std::uint64_t address;
  std::optional<int> holder;  // 0 if it is free; empty if the lock does not say
};

std::optional<FoundLock> as_mutex(std::uint64_t word, const UniqueFd& memory) {
  constexpr int kRobustOrInheriting = 0x30;
  pthread_mutex_t mutex;
  if (word % 8 != 0 || read_at(memory.get(), word, bytes_of(mutex)) != sizeof mutex) {
    return std::nullopt;
  }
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

// Waiters sleep on one of two words. Only a writer is recorded; readers are merely counted.
std::optional<FoundLock> as_rwlock(std::uint64_t word, const UniqueFd& memory) {
  constexpr unsigned kWritePhase = 1;
  constexpr unsigned kWriterWants = 2;
  constexpr unsigned kOneReader = 8;
  const std::uint64_t address =
      (word & ~std::uint64_t{7}) - offsetof(pthread_rwlock_t, __data.__wrphase_futex);
  pthread_rwlock_t lock;
  if (read_at(memory.get(), address, bytes_of(lock)) != sizeof lock) return std::nullopt;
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

std::optional<FoundLock> find_lock(std::uint64_t word, const UniqueFd& memory) {
  const auto mutex = as_mutex(word, memory);
  return mutex ? mutex : as_rwlock(word, memory);
}

}  // namespace

Wait WaitInspector::describe(const BlockedAt& blocked, const UniqueFd& memory) {
  if (blocked.syscall < 0) return {.kind = "other"};
  Wait wait{syscall_name(blocked.syscall)};
  wait.kind = kind_of(wait.syscall);
  if (wait.syscall == "futex") describe_futex(blocked, memory, wait);
  // A timed wait that was once stopped goes on under another number, with the same arguments.
  if (wait.syscall == "restart_syscall" &&
      (blocked.arguments[1] & FUTEX_CMD_MASK) == FUTEX_WAIT_BITSET) {
    Wait futex = wait;
    describe_futex(blocked, memory, futex);
    if (futex.lock != 0) return futex;
  }
  if (takes_descriptor(wait.syscall)) {
    const auto fd = static_cast<int>(blocked.arguments[0]);
    if (const auto link =
            read_link_at(process_->folder(), fmt::format("{}/{}", process_->path_of("fd"), fd))) {
      wait.object = fmt::format("fd {}, {}", fd, descriptor_kind(*link));
    }
  }
  return wait;
}

// The value that a waiter expects tells most: glibc's locks sleep on 2 or 3, or on their holder's
// id.
void WaitInspector::describe_futex(const BlockedAt& blocked, const UniqueFd& memory, Wait& wait) {
  const std::uint64_t word = blocked.arguments[0];
  const auto operation = static_cast<int>(blocked.arguments[1]);
  const int command = operation & FUTEX_CMD_MASK;
  const auto expected = static_cast<std::uint32_t>(blocked.arguments[2]);
  const bool is_inheriting = command == FUTEX_LOCK_PI || command == FUTEX_LOCK_PI2;
  const bool may_be_lock =
      expected == 2 || expected == 3 || (expected & FUTEX_WAITERS) != 0 || is_inheriting;

  wait.has_timeout = blocked.arguments[3] != 0;
  wait.is_shared = (operation & FUTEX_PRIVATE_FLAG) == 0;

  const bool may_be_barrier = word % 8 != 0;  // its second word counts rounds
  const auto lock = may_be_lock ? find_lock(word, memory) : std::nullopt;
  if (lock || is_inheriting || (command == FUTEX_WAIT && expected == 2 && !may_be_barrier)) {
    const bool is_sure = lock && lock->holder != 0;
    wait.kind = is_sure || command != FUTEX_WAIT_BITSET ? "lock" : "futex";
    wait.object =
        fmt::format("{} {:#x}", is_sure ? lock->type : wait.kind, is_sure ? lock->address : word);
    if (wait.kind == "lock") wait.lock = word;
  } else if (const auto joined = wait.is_shared && expected > 1
                                     ? ids_.live(static_cast<pid_t>(expected))
                                     : std::nullopt) {
    wait.kind = "join";
    wait.joined = *joined;
    wait.object = fmt::format("thread {}", *joined);
  } else {
    // Rust's locks sleep on 2 as well, but so may its conditions.
    wait.kind = expected == 2 ? "futex" : "condition";
  }
}

LockHolder WaitInspector::holder_of(const Wait& wait, const UniqueFd& memory) {
  const auto lock = wait.lock != 0 ? find_lock(wait.lock, memory) : std::nullopt;
  if (!lock || !lock->holder) return {};
  const int holder = *lock->holder;
  if (holder == 0) return {LockHolder::Kind::kNobody};
  const auto tid = ids_.live(holder);
  return {tid ? LockHolder::Kind::kThread : LockHolder::Kind::kNotInProcess, tid.value_or(holder)};
}

}  // namespace profpack
