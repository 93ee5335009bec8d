// Counts each SIGRTMIN until SIGRTMIN+1, and exits with the count. They queue, so none merge.
#include <unistd.h>

#include <csignal>

#include "target.h"

int main() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGRTMIN);
  sigaddset(&signals, SIGRTMIN + 1);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  tell("pid", getpid());
  std::puts("ready");
  std::fflush(stdout);
  int count = 0;
  while (sigwaitinfo(&signals, nullptr) != SIGRTMIN + 1) ++count;
  return count;
}
