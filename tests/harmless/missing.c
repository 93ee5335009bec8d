// The scenes and libstdc++ are compiled for this machine's glibc. This supplies what they call and
// an older glibc or musl lacks, by way of what it has, so that they can be linked against that.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-*, misc-use-internal-linkage)
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#if __GLIBC_MINOR__ < 30
char __libc_single_threaded;
int tgkill(pid_t pid, pid_t tid, int signal) { return (int)syscall(SYS_tgkill, pid, tid, signal); }
unsigned arc4random(void) { abort(); }

void closefrom(int first) {
  for (int descriptor = first; descriptor < 1024; ++descriptor) close(descriptor);
}

int epoll_pwait2(int set, struct epoll_event* events, int most, const struct timespec* timeout,
                 const sigset_t* mask) {
  return epoll_pwait(set, events, most, (int)(timeout->tv_nsec / 1000000) + 1, mask);
}

// The same moment by the real-time clock. A wrong one stays wrong.
static struct timespec in_real_time(clockid_t clock, struct timespec time) {
  struct timespec now;
  struct timespec real;
  clock_gettime(clock, &now);
  clock_gettime(CLOCK_REALTIME, &real);
  if (time.tv_nsec < 0 || time.tv_nsec >= 1000000000 || time.tv_sec == 0) return time;
  const long ns = real.tv_nsec - now.tv_nsec + time.tv_nsec + 1000000000;
  return (struct timespec){real.tv_sec - now.tv_sec + time.tv_sec - 1 + ns / 1000000000,
                           ns % 1000000000};
}

#define BY_CLOCK(name, timed, arguments, ...)                            \
  int name(__VA_ARGS__, clockid_t clock, const struct timespec* given) { \
    const struct timespec time = in_real_time(clock, *given);            \
    return timed arguments;                                              \
  }
BY_CLOCK(pthread_mutex_clocklock, pthread_mutex_timedlock, (lock, &time), void* lock)
BY_CLOCK(pthread_rwlock_clockrdlock, pthread_rwlock_timedrdlock, (lock, &time), void* lock)
BY_CLOCK(pthread_rwlock_clockwrlock, pthread_rwlock_timedwrlock, (lock, &time), void* lock)
BY_CLOCK(sem_clockwait, sem_timedwait, (count, &time), void* count)
BY_CLOCK(pthread_cond_clockwait, pthread_cond_timedwait, (on, lock, &time), void* on, void* lock)
BY_CLOCK(pthread_clockjoin_np, pthread_timedjoin_np, (who, out, &time), pthread_t who, void** out)

// libgcc finds a module's unwind tables by this. The fourth word is the one that it reads.
static int note_tables(struct dl_phdr_info* module, size_t size, void* question) {
  (void)size;
  void** words = question;
  int holds_it = 0;
  for (int index = 0; index < module->dlpi_phnum; ++index) {
    const ElfW(Phdr)* part = &module->dlpi_phdr[index];
    const size_t start = module->dlpi_addr + part->p_vaddr;
    if (part->p_type == PT_LOAD && (size_t)words[0] - start < part->p_memsz) holds_it = 1;
    if (part->p_type == PT_GNU_EH_FRAME) words[4] = (void*)start;
  }
  if (!holds_it) words[4] = NULL;
  return holds_it;
}

int _dl_find_object(void* address, void** answer) {
  answer[0] = address;
  answer[4] = NULL;
  return dl_iterate_phdr(note_tables, answer) ? 0 : -1;
}

#ifdef __GLIBC__
pid_t gettid(void) { return (pid_t)syscall(SYS_gettid); }
pid_t _Fork(void) { return fork(); }
#else
int __sigaction(int signal, const void* action, void* old) {
  return sigaction(signal, action, old);
}
int __ppoll_chk(void* set, nfds_t count, void* time, void* mask) {
  return ppoll(set, count, time, mask);
}
long __sysconf(int name) { return sysconf(name); }
void __longjmp_chk(jmp_buf place, int value) { siglongjmp(place, value); }
int(fcntl64)(int file, int command, long argument) { return fcntl(file, command, argument); }
sighandler_t ssignal(int number, sighandler_t handler) { return signal(number, handler); }
sighandler_t sysv_signal(int number, sighandler_t handler) { return signal(number, handler); }
void* pvalloc(size_t size) { return valloc(size); }

int backtrace(void) { return 0; }
int pthread_rwlockattr_setkind_np(void) { return 0; }

#define ABSENT(name) \
  void name(void) { abort(); }
ABSENT(__strftime_l)
ABSENT(getcontext)
ABSENT(makecontext)
ABSENT(swapcontext)
#endif
#endif
// NOLINTEND(bugprone-reserved-identifier, readability-*, misc-use-internal-linkage)
