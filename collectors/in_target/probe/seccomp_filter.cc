#include "collectors/in_target/probe/seccomp_filter.h"

#include <linux/seccomp.h>

#include <cstddef>
#include <cstdint>

namespace profpack::probe {
namespace {

// Jumps only go forwards, so this ends.
bool surely_allows(const sock_fprog& filter, std::uint32_t syscall) {
  if (filter.filter == nullptr) return true;  // the kernel will refuse it
  std::uint32_t value = 0;
  for (std::size_t at = 0; at < filter.len; ++at) {
    const sock_filter& step = filter.filter[at];
    const auto branch = [&](bool holds) { at += holds ? step.jt : step.jf; };
    const std::uint32_t action = step.k & SECCOMP_RET_ACTION_FULL;
    switch (step.code) {
      case BPF_LD | BPF_W | BPF_ABS:
        if (step.k > offsetof(seccomp_data, arch)) return false;
        value = step.k == offsetof(seccomp_data, nr) ? syscall : kAuditArchitecture;
        break;
      case BPF_JMP | BPF_JA: at += step.k; break;
      case BPF_JMP | BPF_JEQ: branch(value == step.k); break;
      case BPF_JMP | BPF_JGT: branch(value > step.k); break;
      case BPF_JMP | BPF_JGE: branch(value >= step.k); break;
      case BPF_JMP | BPF_JSET: branch((value & step.k) != 0); break;
      case BPF_RET: return action == SECCOMP_RET_ALLOW || action == SECCOMP_RET_LOG;
      default: return false;
    }
  }
  return false;
}

}  // namespace

CallSet calls_allowed_by(const sock_fprog& filter) {
  CallSet allowed = 0;
  for (std::size_t index = 0; index < kCalls.size(); ++index) {
    if (surely_allows(filter, static_cast<std::uint32_t>(kCalls[index]))) {
      allowed |= CallSet{1} << index;
    }
  }
  return allowed;
}

}  // namespace profpack::probe
