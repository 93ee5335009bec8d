#include "collectors/threads/wait_reason.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/futex.h>
#include <sys/syscall.h>

#include <algorithm>
#include <initializer_list>
#include <map>

#include "collectors/threads/lock_layouts.h"

namespace profpack {
namespace {

// Only the calls that a thread may sleep in have names.
std::string syscall_name(long number) {
#define NAMED(name) {SYS_##name, #name}
  // clang-format off
  static const std::map<long, std::string_view> names{
      NAMED(accept), NAMED(accept4), NAMED(clock_nanosleep), NAMED(clone), NAMED(clone3),
      NAMED(close), NAMED(connect), NAMED(copy_file_range), NAMED(epoll_pwait),
      NAMED(epoll_pwait2), NAMED(execve), NAMED(exit), NAMED(exit_group), NAMED(fallocate),
      NAMED(fcntl), NAMED(fdatasync), NAMED(flock), NAMED(fsync), NAMED(ftruncate),
      NAMED(futex), NAMED(getdents64), NAMED(getrandom), NAMED(io_getevents),
      NAMED(io_uring_enter), NAMED(ioctl), NAMED(madvise), NAMED(mmap), NAMED(mprotect),
      NAMED(mq_timedreceive), NAMED(mq_timedsend), NAMED(msgrcv), NAMED(msgsnd), NAMED(msync),
      NAMED(munmap), NAMED(nanosleep), NAMED(newfstatat), NAMED(openat), NAMED(ppoll),
      NAMED(pread64), NAMED(preadv), NAMED(pselect6), NAMED(pwrite64), NAMED(pwritev),
      NAMED(read), NAMED(readv), NAMED(recvfrom), NAMED(recvmmsg), NAMED(recvmsg),
      NAMED(restart_syscall), NAMED(rt_sigsuspend), NAMED(rt_sigtimedwait), NAMED(sched_yield),
      NAMED(semop), NAMED(semtimedop), NAMED(sendfile), NAMED(sendmmsg), NAMED(sendmsg),
      NAMED(sendto), NAMED(splice), NAMED(statx), NAMED(sync), NAMED(sync_file_range),
      NAMED(unlinkat), NAMED(wait4), NAMED(waitid), NAMED(write), NAMED(writev),
#ifdef SYS_open  // newer architectures have only these calls' successors
      NAMED(epoll_wait), NAMED(open), NAMED(pause), NAMED(poll), NAMED(rename), NAMED(select),
      NAMED(unlink), NAMED(vfork),
#endif
  };
  // clang-format on
#undef NAMED
  const auto found = names.find(number);
  return found != names.end() ? std::string{found->second} : "syscall " + std::to_string(number);
}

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

// Empty unless the call waits for one.
std::string_view file_lock_type(const BlockedAt& blocked) {
  if (blocked.syscall == SYS_flock) return "flock";
  const int command = blocked.syscall == SYS_fcntl ? static_cast<int>(blocked.arguments[1]) : 0;
  if (command == F_SETLKW) return "POSIX lock";
  return command == F_OFD_SETLKW ? "OFD lock" : "";
}

}  // namespace

std::string LockHolder::process_text() const {
  if (tid == 0) return "a process outside the target";
  return fmt::format("process {}{}{}", tid, name.empty() ? "" : " \"" + name + "\"",
                     kind == Kind::kOutsider ? " outside the target" : "");
}

Wait WaitInspector::describe(const BlockedAt& blocked, const Memory& memory) {
  if (blocked.syscall < 0) return {.kind = "other"};
  Wait wait{syscall_name(blocked.syscall)};
  wait.kind = kind_of(wait.syscall);
  if (wait.syscall == "futex") describe_futex(blocked, memory, wait);
  // After a stop, a timed wait resumes as restart_syscall, with the same arguments.
  if (wait.syscall == "restart_syscall" &&
      (blocked.arguments[1] & FUTEX_CMD_MASK) == FUTEX_WAIT_BITSET) {
    Wait futex = wait;
    describe_futex(blocked, memory, futex);
    if (futex.lock != 0) return futex;
  }
  const auto fd = static_cast<int>(blocked.arguments[0]);
  if (const std::string_view type = file_lock_type(blocked); !type.empty()) {
    wait.is_file_lock = true;
    wait.object = fmt::format("{} on fd {}", type, fd);
  } else if (takes_descriptor(wait.syscall)) {
    if (const auto link = process_->descriptor_link(fd)) {
      wait.object = fmt::format("fd {}, {}", fd, descriptor_kind(*link));
    }
  }
  return wait;
}

// The futex's expected value is the best clue: it is the state of a lock, or of a joined thread.
void WaitInspector::describe_futex(const BlockedAt& blocked, const Memory& memory, Wait& wait) {
  const std::uint64_t word = blocked.arguments[0];
  const auto operation = static_cast<int>(blocked.arguments[1]);
  const int command = operation & FUTEX_CMD_MASK;
  const auto expected = static_cast<std::uint32_t>(blocked.arguments[2]);
  const bool is_inheriting = command == FUTEX_LOCK_PI || command == FUTEX_LOCK_PI2;
  wait.has_timeout = blocked.arguments[3] != 0;
  wait.is_shared = (operation & FUTEX_PRIVATE_FLAG) == 0;
  wait.address = word;

  const auto joined = find_joined(word, expected, wait.is_shared, memory);
  if (const auto tid = joined ? ids_.live(*joined) : std::nullopt) {
    wait.kind = "join";
    wait.joined = *tid;
    wait.address = 0;
    wait.object = fmt::format("thread {}", *tid);
    return;
  }
  const bool may_be_barrier = word % 8 != 0;  // a barrier's waiters sleep on its second word
  const auto lock =
      is_inheriting || locks_sleep_on(expected) ? find_lock(word, memory) : std::nullopt;
  if (lock || is_inheriting || (command == FUTEX_WAIT && expected == 2 && !may_be_barrier)) {
    const bool is_sure = lock && lock->holder != 0;
    wait.kind = is_sure || command != FUTEX_WAIT_BITSET ? "lock" : "futex";
    if (is_sure) wait.address = lock->address;
    wait.object = fmt::format("{} {:#x}", is_sure ? lock->type : wait.kind, wait.address);
    wait.has_no_owner = is_sure && !lock->holder;
    if (wait.kind == "lock") wait.lock = word;
  } else {
    // Rust's locks also sleep on 2, but so may its condition variables.
    const bool is_unclear =
        expected == 2 && (command != FUTEX_WAIT || !is_musl_condition(word, memory));
    wait.kind = is_unclear ? "futex" : "condition";
  }
}

LockHolder WaitInspector::holder_of(const Wait& wait, const Memory& memory) {
  const auto lock = wait.lock != 0 ? find_lock(wait.lock, memory) : std::nullopt;
  if (!lock || !lock->holder) return {};
  const int holder = *lock->holder;
  if (holder == 0) return {LockHolder::Kind::kNobody};
  const auto tid = ids_.live(holder);
  return {tid ? LockHolder::Kind::kThread : LockHolder::Kind::kNotInProcess, tid.value_or(holder)};
}

}  // namespace profpack
