// Usage: old_kernel ROOT UID [VARIABLE=VALUE...] PROGRAM [ARGUMENT...]
// Runs a program in that root as under Linux 4.18, whose last system call is rseq. Later ones
// answer ENOSYS.
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char** argv) {
  struct sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, SYS_rseq, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
  if (argc < 4) return 2;
  const uid_t user = (uid_t)strtoul(argv[2], NULL, 10);
  char* environment[16] = {NULL};
  char** rest = argv + 3;
  for (int count = 0; count < 15 && rest[1] != NULL && strchr(*rest, '=') != NULL; ++count) {
    environment[count] = *rest++;
  }
  if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0 && chroot(argv[1]) == 0 &&
      chdir("/") == 0 && setgid(user) == 0 && setuid(user) == 0) {
    execve(*rest, rest, environment);
  }
  perror("old_kernel");
  return 1;
}
