#include "collectors/linux/syscall_names.h"

#include <sys/syscall.h>

#include <map>
#include <string_view>

namespace profpack {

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

}  // namespace profpack
