// Starts a command under a seccomp filter, as systemd's SystemCallFilter= does.
// Usage: confine kill-for|fail-for|kill-for-all-but SYSCALL... -- COMMAND...
#include <seccomp.h>
#include <unistd.h>

#include <cerrno>
#include <string_view>

#include "target.h"

int main(int /*argc*/, char** argv) {
  const std::string_view mode = *++argv;
  const bool lists_allowed = mode == "kill-for-all-but";
  const std::uint32_t refusal = mode == "fail-for" ? SCMP_ACT_ERRNO(EPERM) : SCMP_ACT_KILL_PROCESS;
  scmp_filter_ctx filter = seccomp_init(lists_allowed ? refusal : SCMP_ACT_ALLOW);
  while (std::string_view{*++argv} != "--") {
    // systemd's sets also name the calls of other architectures.
    const int number = seccomp_syscall_resolve_name(*argv);
    if (number >= 0) seccomp_rule_add(filter, lists_allowed ? SCMP_ACT_ALLOW : refusal, number, 0);
  }
  EXPECT(seccomp_load(filter) == 0);
  EXPECT(execvp(argv[1], argv + 1) == 0);
}
