#include "seccomp_filter.h"

#include <linux/seccomp.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "machine_state.h"

namespace profpack::probe {
namespace {

constexpr std::array<std::uint32_t, 23> kOwnSyscalls{
    SYS_clock_gettime, SYS_close,          SYS_fcntl,        SYS_fstat,        SYS_ftruncate,
    SYS_getpid,        SYS_gettid,         SYS_madvise,      SYS_memfd_create, SYS_mmap,
    SYS_mprotect,      SYS_mremap,         SYS_munmap,       SYS_prctl,        kReadLinkCall,
    SYS_rt_sigaction,  SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sendmsg,      SYS_socket,
    SYS_timer_create,  SYS_timer_delete,   SYS_timer_settime};

bool is_mild(std::uint32_t verdict) {
  const std::uint32_t action = verdict & SECCOMP_RET_ACTION_FULL;
  return action == SECCOMP_RET_ALLOW || action == SECCOMP_RET_LOG || action == SECCOMP_RET_ERRNO;
}

// Jumps only go forwards, so this ends.
bool may_punish(const sock_fprog& filter, std::uint32_t syscall) {
  std::uint32_t value = 0;
  for (std::size_t at = 0; at < filter.len; ++at) {
    const sock_filter& step = filter.filter[at];
    const auto branch = [&](bool holds) { at += holds ? step.jt : step.jf; };
    switch (step.code) {
      case BPF_LD | BPF_W | BPF_ABS:
        if (step.k > offsetof(seccomp_data, arch)) return true;
        value = step.k == offsetof(seccomp_data, nr) ? syscall : kAuditArchitecture;
        break;
      case BPF_JMP | BPF_JA: at += step.k; break;
      case BPF_JMP | BPF_JEQ: branch(value == step.k); break;
      case BPF_JMP | BPF_JGT: branch(value > step.k); break;
      case BPF_JMP | BPF_JGE: branch(value >= step.k); break;
      case BPF_JMP | BPF_JSET: branch((value & step.k) != 0); break;
      case BPF_RET: return !is_mild(step.k);
      default: return true;
    }
  }
  return true;
}

}  // namespace

bool may_punish_probe(const sock_fprog& filter) {
  return filter.filter != nullptr && std::ranges::any_of(kOwnSyscalls, [&](std::uint32_t call) {
           return may_punish(filter, call);
         });
}

}  // namespace profpack::probe
