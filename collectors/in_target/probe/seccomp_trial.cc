#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>

#include "collectors/in_target/probe/proc_files.h"
#include "collectors/in_target/probe/sandbox.h"
#include "collectors/in_target/probe/timer_signal.h"

namespace profpack::probe {
namespace {

// A filter can look at arguments, so the flags are those of the real calls. The other arguments
// make the call do nothing.
struct Attempt {
  Call call;
  int error;  // what the kernel returns if the filter allows the call; 0 for success
  std::array<long, 4> arguments;
};

constexpr auto kAttempts = std::to_array<Attempt>({
    // First, since a child that is not dumpable leaves no core, wherever cores are sent.
    {SYS_prctl, 0, {PR_SET_DUMPABLE, 0}},
    {SYS_wait4, ECHILD, {1, 0, __WCLONE}},
    {SYS_clock_gettime, EFAULT, {CLOCK_MONOTONIC}},
    {SYS_clock_nanosleep, EFAULT, {CLOCK_MONOTONIC}},
    {SYS_close_range, 0, {INT32_MAX, INT32_MAX, kCloseInOwnTable}},
    {SYS_connect, EBADF, {-1}},
    {SYS_fcntl, EBADF, {-1, F_DUPFD_CLOEXEC}},
    {SYS_fcntl, EBADF, {-1, F_ADD_SEALS}},
    {SYS_fcntl, EBADF, {-1, F_OFD_GETLK}},
    {SYS_fstat, EBADF, {-1}},
    {SYS_ftruncate, EBADF, {-1}},
    {SYS_geteuid, 0, {}},
    {SYS_getpid, 0, {}},
    {SYS_getppid, 0, {}},
    {SYS_getsockopt, EBADF, {-1, SOL_SOCKET, SO_PEERCRED}},
    {SYS_gettid, 0, {}},
    {SYS_madvise, EINVAL, {1, 0, MADV_WIPEONFORK}},
    {SYS_madvise, EINVAL, {1, 0, MADV_DONTDUMP}},
    {SYS_madvise, EINVAL, {1, 0, MADV_POPULATE_WRITE}},
    {SYS_memfd_create, EFAULT, {0, MFD_CLOEXEC | MFD_ALLOW_SEALING}},
    {SYS_mremap, EINVAL, {1, 0, 0, MREMAP_MAYMOVE}},
    {SYS_munmap, EINVAL, {1}},
    {SYS_ppoll, EFAULT, {0, 1, 1}},
    {SYS_prctl, EFAULT, {PR_GET_NAME}},
    {SYS_process_vm_readv, 0, {}},
    {SYS_readlinkat, EINVAL, {AT_FDCWD}},
    {SYS_rt_sigaction, 0, {region::kSignal, 0, 0, sizeof(KernelAction::mask)}},
    {SYS_rt_sigprocmask, 0, {SIG_SETMASK, 0, 0, sizeof(KernelAction::mask)}},
    {SYS_rt_tgsigqueueinfo, EFAULT, {0, 0, SIGSEGV}},
    {SYS_sendmsg, EBADF, {-1, 0, MSG_NOSIGNAL}},
    {SYS_sigaltstack, 0, {}},
    {SYS_socket, 0, {AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK}},
    {SYS_tgkill, EINVAL, {0, 0, region::kSignal}},
    {SYS_timer_create, EFAULT, {CLOCK_THREAD_CPUTIME_ID, 1}},
    {SYS_timer_delete, EINVAL, {-1}},
    {SYS_timer_settime, EINVAL, {-1}},
    {SYS_rt_sigreturn, 0, {}},
});

// Shared with the child.
struct Progress {
  std::size_t next;  // in kAttempts
  CallSet passed;
  CallSet refused;
};

constinit bool has_handled = false;

// rt_sigreturn can be tested only by returning from a real handler.
bool returns_from_handler() {
  const KernelAction action = own_action([](int, siginfo_t*, void*) { store(has_handled, true); });
  const std::uint64_t none = 0;
  const long self = direct_call(SYS_getpid);
  direct_call(SYS_rt_sigaction, region::kSignal, &action, nullptr, sizeof action.mask);
  direct_call(SYS_rt_sigprocmask, SIG_SETMASK, &none, nullptr, sizeof none);
  direct_call(SYS_tgkill, self, self, region::kSignal);
  return load(has_handled);
}

bool works(const Attempt& attempt) {
  if (attempt.call.number == SYS_rt_sigreturn) return returns_from_handler();
  const auto [a, b, c, d] = attempt.arguments;
  const long result = direct_call(attempt.call.number, a, b, c, d, 0, 0);
  return attempt.error == 0 ? result >= 0 : result == -attempt.error;
}

[[noreturn]] void be_the_child(Progress& progress) {
  // A limit of 1 byte is too low for a file, and tells the kernel to start no handler for cores.
  for (const rlimit limit : {rlimit{1, 1}, rlimit{0, 0}}) {
    if (direct_call(SYS_prlimit64, 0, RLIMIT_CORE, &limit, nullptr) == 0) break;
  }
  if (progress.next > 0 && (progress.refused & kAttempts[0].call.bit) == 0) works(kAttempts[0]);
  for (; progress.next < kAttempts.size(); store(progress.next, progress.next + 1)) {
    const Attempt& attempt = kAttempts[progress.next];
    (works(attempt) ? progress.passed : progress.refused) |= attempt.call.bit;
  }
  for (;;) direct_call(SYS_exit_group, 0);
}

// After `unshare --pid`, the first child is the new namespace's init, and its end would close it.
bool next_child_may_be_init() {
  return inode_of("/proc/self/ns/pid_for_children") != inode_of("/proc/self/ns/pid");
}

}  // namespace

CallSet try_calls_in_child() {
  if (next_child_may_be_init()) return kLoaderCalls;
  const long page = system_call(SYS_mmap, nullptr, sizeof(Progress), PROT_READ | PROT_WRITE,
                                MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page < 0) return kLoaderCalls;
  auto& progress = *reinterpret_cast<Progress*>(page);
  const auto is_allowed = [&](Call call) {
    return (progress.passed & ~progress.refused & call.bit) != 0;
  };

  std::array<long, kAttempts.size()> children{};
  for (long& child : children) {
    // With this flag alone it is a fork that returns once the child has ended.
    child = direct_call(SYS_clone, CLONE_VFORK);
    if (child == 0) be_the_child(progress);
    if (child < 0) break;
    progress.passed |= set_of({SYS_clone});
    // A killed child stopped at the forbidden call, and the next child continues after it.
    if (progress.next < kAttempts.size()) progress.refused |= kAttempts[progress.next++].call.bit;
    if (progress.next == kAttempts.size()) break;
  }
  for (const long child : children) {
    if (child > 0 && is_allowed(SYS_wait4)) direct_call(SYS_wait4, child, nullptr, __WCLONE);
  }

  // A call counts as allowed only if all of its attempts ran.
  for (const Attempt& untried : std::span{kAttempts}.subspan(progress.next)) {
    progress.refused |= untried.call.bit;
  }
  const CallSet allowed = kLoaderCalls | (progress.passed & ~progress.refused);
  if (is_allowed(SYS_munmap)) direct_call(SYS_munmap, page, sizeof(Progress));
  return allowed;
}

}  // namespace profpack::probe
