// Ordinary things that programs do, and that have broken other profilers. The argument names one.
// Each exits with 0 only if all went as it does without a profiler.
#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <semaphore.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cfenv>
#include <csignal>
#include <map>
#include <thread>
#include <vector>

#include "target.h"

namespace {

void churn() {
  void* block = malloc(keep(300U));
  keep(block);
  free(block);
}

void expect_clean_exit(pid_t child) {
  int status = -1;
  EXPECT(waitpid(child, &status, 0) == child && status == 0);
}

std::jthread in_background(void (*work)()) {
  return std::jthread{[work](const std::stop_token& stop) {
    while (!stop.stop_requested()) work();
  }};
}

void forks() {
  const auto allocating = in_background(churn);
  const auto threading = in_background([] { std::thread{churn}.join(); });
  for (int round = 0; round < 40; ++round) {
    pid_t child = fork();
    if (child == 0) {
      std::thread{churn}.join();
      _exit(0);
    }
    expect_clean_exit(child);
    child = static_cast<pid_t>(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0));
    if (child == 0) _exit(0);
    expect_clean_exit(child);
    std::array<char*, 2> arguments{const_cast<char*>("true"), nullptr};
    EXPECT(posix_spawnp(&child, "true", nullptr, nullptr, arguments.data(), environ) == 0);
    expect_clean_exit(child);
  }
}

void loader() {
  const auto throwing = in_background([] {
    try {
      throw std::runtime_error{"thrown"};
    } catch (const std::exception&) {
      std::array<void*, 16> frames{};
      backtrace(frames.data(), frames.size());
    }
  });
  const auto listing = in_background([] {
    dl_iterate_phdr([](dl_phdr_info*, std::size_t, void*) { return churn(), 0; }, nullptr);
    sched_yield();
  });
  for (int round = 0; round < 100; ++round) {
    void* library = dlopen("libresolv.so.2", RTLD_NOW);
    EXPECT(library != nullptr && dlclose(library) == 0);
  }
}

void results() {
  std::feclearexcept(FE_ALL_EXCEPT);
  errno = EXDEV;
  for (int round = 0; round < 10'000; ++round) churn();
  EXPECT(errno == EXDEV && std::fetestexcept(FE_ALL_EXCEPT) == 0);
  EXPECT(open("/dev/null", O_RDONLY) == 3);
  EXPECT(dlerror() == nullptr);  // NOLINT(concurrency-mt-unsafe)
  try {
    delete[] keep(new char[keep(SIZE_MAX / 4)]);
    EXPECT(false);
  } catch (const std::bad_alloc&) {
    EXPECT(errno == ENOMEM);
  }

  pthread_mutexattr_t kind;
  pthread_mutexattr_init(&kind);
  pthread_mutexattr_settype(&kind, PTHREAD_MUTEX_ERRORCHECK);
  pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_t mutex;
  pthread_mutex_init(&mutex, &kind);
  std::thread{[&] { pthread_mutex_lock(&mutex); }}.join();
  EXPECT(pthread_mutex_lock(&mutex) == EOWNERDEAD && pthread_mutex_consistent(&mutex) == 0);
  EXPECT(pthread_mutex_lock(&mutex) == EDEADLK);
  EXPECT(pthread_mutex_unlock(&mutex) == 0);
  EXPECT(pthread_mutex_unlock(&mutex) == EPERM);

  pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
  const timespec nonsense{0, -1};
  EXPECT(pthread_rwlock_timedrdlock(&lock, &nonsense) == EINVAL);
}

void cancellation() {
  static sem_t never;
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
  static std::atomic<int> cleanups;
  struct Cleanup {
    ~Cleanup() { ++cleanups; }
  };
  sem_init(&never, 0, 0);
  using Routine = void* (*)(void*);
  const Routine on_semaphore = [](void*) -> void* {
    const Cleanup cleanup;
    while (keep(true)) sem_wait(&never);
    return nullptr;
  };
  const Routine on_condition = [](void*) -> void* {
    const Cleanup cleanup;
    pthread_mutex_lock(&mutex);
    while (keep(true)) pthread_cond_wait(&condition, &mutex);
    return nullptr;
  };
  for (const Routine routine : {on_semaphore, on_condition}) {
    pthread_t thread{};
    void* result = nullptr;
    pthread_create(&thread, nullptr, routine, nullptr);
    pthread_cancel(thread);
    EXPECT(pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED);
  }
  EXPECT(cleanups == 2);
}

void fibers() {
  constexpr std::size_t kGuard = 4096;
  constexpr std::size_t kStack = 4 * kGuard;
  char* area = static_cast<char*>(
      mmap(nullptr, kStack + 2 * kGuard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(area + kGuard, kStack, PROT_READ | PROT_WRITE);
  ucontext_t home;
  ucontext_t fiber;
  getcontext(&fiber);
  fiber.uc_stack = {area + kGuard, 0, kStack};
  fiber.uc_link = &home;
  makecontext(
      &fiber,
      [] {
        for (int round = 0; round < 200'000; ++round) churn();
      },
      0);
  EXPECT(swapcontext(&home, &fiber) == 0);
}

void descriptors() {
  closefrom(3);
  std::array<int, 2> ends{};
  EXPECT(pipe(ends.data()) == 0);
  for (int fd = 1000; fd < 1024; ++fd) EXPECT(dup2(ends[0], fd) == fd);
  for (int round = 0; round < 100'000; ++round) {
    keep(malloc(24));  // NOLINT(*.Malloc): grows the region
  }
  const pid_t child = fork();
  if (child != 0) expect_clean_exit(child);
  for (int fd = 1000; fd < 1024; ++fd) EXPECT(fcntl(fd, F_GETPIPE_SZ) > 0);
}

void forbid_the_probes_calls() {
  std::vector<sock_filter> filter{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const unsigned call : {SYS_memfd_create, SYS_mremap, SYS_ftruncate, SYS_timer_create,
                              SYS_timer_delete, SYS_socket}) {
    filter.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1));
    filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS));
  }
  filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  const sock_fprog program{static_cast<unsigned short>(filter.size()), filter.data()};
  EXPECT(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  EXPECT(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

void sandbox_and_exec() {
  forbid_the_probes_calls();
  EXPECT(execlp("true", "true", nullptr) == 0);
}

void sandbox() {
  burn_ms(100);
  forbid_the_probes_calls();
  for (int round = 0; round < 500'000; ++round) {
    keep(malloc(24));  // NOLINT(*.Malloc): fills the region
  }
  std::thread{churn}.join();
  const pid_t child = fork();
  if (child == 0) churn();
  if (child != 0) expect_clean_exit(child);
}

void signals() {
  static std::atomic<int> received;
  struct sigaction before{};
  burn_ms(100);
  EXPECT(sigaction(SIGURG, nullptr, &before) == 0 && before.sa_handler == SIG_DFL);
  EXPECT(std::signal(SIGURG, [](int) { ++received; }) == SIG_DFL);
  burn_ms(200);
  std::raise(SIGURG);
  EXPECT(received == 1);
}

void signal_waiter() {
  sigset_t all;
  sigfillset(&all);
  burn_ms(100);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  burn_ms(50);
  const timespec at_once{};
  EXPECT(sigtimedwait(&all, nullptr, &at_once) == -1 && errno == EAGAIN);
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, void (*)()> cases{
      {"forks", forks},     {"loader", loader},
      {"results", results}, {"cancellation", cancellation},
      {"fibers", fibers},   {"descriptors", descriptors},
      {"sandbox", sandbox}, {"sandbox-and-exec", sandbox_and_exec},
      {"signals", signals}, {"signal-waiter", signal_waiter}};
  EXPECT(argc == 2 && cases.contains(argv[1]));
  cases.find(argv[1])->second();
}
