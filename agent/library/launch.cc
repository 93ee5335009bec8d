#include "agent/library/launch.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <new>
#include <tuple>

#include "agent/library/kernel.h"
#include "agent/library/sidecar_protocol.h"

// libc's other name for `clone`, which ThreadSanitizer does not take for a fork. musl lacks it.
extern "C" [[gnu::weak]] int plain_clone(int (*start)(void*), void* stack, int flags,
                                         void* argument, ...) asm("__clone");

namespace profpack::library {
namespace {

decltype(&plain_clone) clone_function() { return &plain_clone != nullptr ? plain_clone : clone; }

struct alignas(16) Stack {
  std::array<std::byte, std::size_t{32} << 10> bytes;
  void* top() { return bytes.data() + bytes.size(); }
};

// What the host shares with the keeper, and with the sidecar until its exec. Those two run on the
// host's memory with all signals blocked, so they call nothing but the kernel.
struct Launch {
  Stack keeper_stack;
  Stack sidecar_stack;
  std::array<const char*, 4> arguments;
  std::array<const char*, 2> environment;
  bool keeper_stays;

  Sidecar sidecar;
  long error = -ECHILD;  // until the sidecar has got as far as its exec
  const char* failed_step = "start a process for";
  Futex is_pending = 1;  // the kernel clears it too, if the keeper ends
};

// The host may give up privileges that the keeper still has, and can write the keeper's stack.
constexpr std::array<sock_filter, 8> kOnlyWaiting{{
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, arch)),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kAuditArchitecture, 0, 4),
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_futex, 3, 0),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_wait4, 2, 0),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit, 1, 0),
    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
}};

void close_all_descriptors() {
  constexpr rlim_t kMostDescriptors = 1 << 20;
  if (direct_call(SYS_close_range, 0, ~0U, 0) == 0) return;
  rlimit limit{};
  direct_call(SYS_getrlimit, RLIMIT_NOFILE, &limit);
  for (rlim_t fd = 0; fd < std::min(limit.rlim_max, kMostDescriptors); ++fd) {
    direct_call(SYS_close, fd);
  }
}

// The socket is made here, so that no fork of the host can hold it open, and so that its peer
// credentials name the sidecar. The kernel picks its abstract name.
int become_sidecar(void* shared) {
  Launch& launch = *static_cast<Launch*>(shared);
  const auto step = [&](const char* what, long result) {
    launch.failed_step = what;
    launch.error = std::min(result, 0L);
    return result >= 0;
  };
  for (int fd = 0; fd < protocol::kListenerDescriptor; ++fd) {
    const long opened = direct_call(SYS_openat, AT_FDCWD, "/dev/null", O_RDWR);
    if (!step("open /dev/null for", opened)) return 1;
  }
  constexpr int kListener = protocol::kListenerDescriptor;
  constexpr const char* kListen = "make a socket for";
  Sidecar& sidecar = launch.sidecar;
  sidecar.address.sun_family = AF_UNIX;
  sidecar.address_size = sizeof sidecar.address;
  if (step(kListen, direct_call(SYS_socket, AF_UNIX, SOCK_STREAM)) &&
      step(kListen, direct_call(SYS_bind, kListener, &sidecar.address, sizeof(sa_family_t))) &&
      step(kListen, direct_call(SYS_listen, kListener, SOMAXCONN)) &&
      step(kListen,
           direct_call(SYS_getsockname, kListener, &sidecar.address, &sidecar.address_size))) {
    step("run", direct_call(SYS_execve, launch.arguments[0], launch.arguments.data(),
                            launch.environment.data()));
  }
  return 1;
}

// No stack protector: the canary is in the calling thread's storage, which may vanish meanwhile.
[[gnu::no_stack_protector]] int keep(void* shared) {
  Launch& launch = *static_cast<Launch*>(shared);
  direct_call(SYS_prctl, PR_SET_NAME, protocol::kKeeperName);
  direct_call(SYS_setsid);  // out of reach of the terminal, and of signals to the host's group
  close_all_descriptors();
  const pid_t sidecar = clone_function()(become_sidecar, launch.sidecar_stack.top(),
                                         CLONE_VM | CLONE_VFORK | SIGCHLD, &launch);
  launch.sidecar.pid = sidecar;
  if (sidecar < 0) {
    launch.error = -errno;
    return 0;
  }
  if (launch.error == 0) {
    if (!launch.keeper_stays) return 0;
    const sock_fprog filter{kOnlyWaiting.size(), const_cast<sock_filter*>(kOnlyWaiting.data())};
    direct_call(SYS_chdir, "/");
    direct_call(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1);
    direct_call(SYS_prctl, PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
    launch.is_pending = 0;
    wake_all(launch.is_pending);
  }
  direct_call(SYS_wait4, sidecar);
  return 0;
}

bool reaps_orphans() {
  int is_subreaper = 0;
  return getpid() == 1 || (prctl(PR_GET_CHILD_SUBREAPER, &is_subreaper) == 0 && is_subreaper != 0);
}

std::array<char, 64> link_at(const char* path) {
  std::array<char, 64> target{};
  std::ignore = readlink(path, target.data(), target.size() - 1);
  return target;
}

// The sidecar must know the host by the pid that the host has for itself.
Status check_namespaces(const Decimal& pid) {
  if (std::strcmp(link_at("/proc/self").data(), pid.text()) != 0) {
    return fail(PROFPACK_NO_SIDECAR,
                "the sidecar needs the /proc of this process's pid namespace; mount it");
  }
  if (link_at("/proc/thread-self/ns/pid") != link_at("/proc/thread-self/ns/pid_for_children")) {
    return fail(PROFPACK_NO_SIDECAR,
                "the sidecar would start in another pid namespace; call the library before unshare "
                "or setns");
  }
  return PROFPACK_OK;
}

// Returns the keeper's pid, once it has exited or has only the sidecar left to wait for.
pid_t run_keeper(Launch& launch) {
  const AllSignalsBlocked blocked;
  const pid_t keeper =
      clone_function()(keep, launch.keeper_stack.top(), CLONE_VM | CLONE_CHILD_CLEARTID, &launch,
                       nullptr, nullptr, &launch.is_pending);
  if (keeper < 0) {
    launch.error = -errno;
    return 0;
  }
  // Nothing may touch `errno` meanwhile: the keeper has the same one.
  while (launch.is_pending != 0) direct_call(SYS_futex, &launch.is_pending, FUTEX_WAIT, 1);
  if (launch.keeper_stays && launch.error == 0) return keeper;
  direct_call(SYS_wait4, keeper, nullptr, __WCLONE);
  return 0;
}

}  // namespace

Status launch(Sidecar& sidecar) {
  const Decimal host{getpid()};
  if (const Status status = check_namespaces(host)) return status;
  const Text program = program_path();
  // Nothing else is passed on: no secret, and no LD_PRELOAD that would bring the probe.
  const char* libraries = secure_getenv("LD_LIBRARY_PATH");
  const Text variable = is_set(libraries) ? formatted("LD_LIBRARY_PATH=%s", libraries) : nullptr;
  void* memory = program ? mmap(nullptr, sizeof(Launch), PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0)
                         : MAP_FAILED;
  if (memory == MAP_FAILED) return out_of_memory();
  auto& launch = *new (memory) Launch;
  launch.arguments = {program.get(), "sidecar", host.text(), nullptr};
  launch.environment = {variable.get(), nullptr};
  launch.keeper_stays = reaps_orphans();

  const pid_t keeper = run_keeper(launch);
  Status status = PROFPACK_OK;
  if (launch.error == 0) {
    sidecar = launch.sidecar;
    sidecar.keeper = keeper;
    sidecar.keeper_memory = memory;
    // Yama lets a process read only its descendants, and those that name it. Without Yama this
    // fails, and is not needed.
    prctl(PR_SET_PTRACER, static_cast<unsigned long>(sidecar.pid), 0UL, 0UL, 0UL);
  } else {
    errno = static_cast<int>(-launch.error);
    status = fail(PROFPACK_NO_SIDECAR, "cannot %s the sidecar %s: %m%s", launch.failed_step,
                  program.get(),
                  errno == ENOENT ? "; install profpack, or set PROFPACK_SIDECAR to its path" : "");
  }
  if (keeper == 0) munmap(memory, sizeof(Launch));
  return status;
}

// A sidecar may be out of reach and yet alive, as in another network namespace. Its keeper is then
// left to end with the host.
void forget(Sidecar& sidecar) {
  constexpr int kPatienceMs = 500;
  for (int waited = 0; sidecar.keeper != 0 && waited < kPatienceMs; ++waited) {
    if (direct_call(SYS_wait4, sidecar.keeper, nullptr, __WCLONE | WNOHANG) != 0) {
      munmap(sidecar.keeper_memory, sizeof(Launch));
      break;
    }
    poll(nullptr, 0, 1);
  }
  sidecar = {};
}

}  // namespace profpack::library
