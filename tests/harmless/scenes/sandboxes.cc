#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <mutex>
#include <span>
#include <vector>

#include "collectors/region/direct_call.h"
#include "sampling.h"
#include "scene.h"

namespace {

using Calls = std::vector<unsigned>;

class Filter {
 public:
  Filter(const Calls& listed, unsigned for_listed, unsigned for_others) {
    steps_.push_back(BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)));
    for (const unsigned call : listed) {
      steps_.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1));
      steps_.push_back(BPF_STMT(BPF_RET | BPF_K, for_listed));
    }
    steps_.push_back(BPF_STMT(BPF_RET | BPF_K, for_others));
    EXPECT(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  }

  static Filter killing_for(const Calls& calls) {
    return {calls, SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_ALLOW};
  }

  void install_in_thread() {
    const sock_fprog program = this->program();
    EXPECT(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
  }

  void install_unseen() {
    const sock_fprog program = this->program();
    EXPECT(profpack::direct_call(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program) == 0);
  }

  void install_in_all_threads() {
    const sock_fprog program = this->program();
    EXPECT(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program) == 0);
  }

 private:
  sock_fprog program() { return {static_cast<unsigned short>(steps_.size()), steps_.data()}; }

  std::vector<sock_filter> steps_;
};

// What libc needs for `ordinary_work`.
Calls own_calls() {
  Calls calls{SYS_brk,   SYS_clone,   SYS_clone3,    SYS_exit,           SYS_exit_group,
              SYS_futex, SYS_madvise, SYS_getrandom, SYS_mmap,           SYS_mprotect,
              SYS_rseq,  SYS_munmap,  SYS_wait4,     SYS_rt_sigprocmask, SYS_rt_sigaction,
              SYS_write, SYS_tgkill,  SYS_read,      SYS_set_robust_list};
#ifdef SYS_fork
  if (is_musl()) calls.insert(calls.end(), {SYS_fork, SYS_gettid, SYS_membarrier, SYS_writev});
#endif
  return calls;
}

KNOWN void allocate_in_sandbox(int count) {
  while (count-- > 0) keep(malloc(24));
}

void ordinary_work(pid_t self, int blocks) {
  allocate_in_sandbox(blocks);
  std::timed_mutex mutex;
  mutex.lock();
  std::thread{[&] { pthread_mutex_timedlock(mutex.native_handle(), &kLongAgo); }}.join();
  mutex.unlock();
  SHOW(in_child(churn));
  spin(20'000'000);
  tgkill(self, self, SIGURG);
}

KNOWN void keep_large_block() { keep(malloc(50'000'000)); }

KNOWN void wait_for_held_lock() {
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  const timespec soon = in_ms(10);
  pthread_mutex_lock(&mutex);
  pthread_mutex_timedlock(&mutex, &soon);
}

KNOWN void compute() {
  std::puts("ready");
  for (pollfd input{STDIN_FILENO, POLLIN}; poll(&input, 1, 0) == 0; churn()) spin(1'000'000);
}

}  // namespace

// Works until its input ends. With the argument "alone" it makes as few calls as it can.
SCENE(serves) {
  std::jthread helper;
  if (std::string_view{argument} != "alone") {
    tell("pid", getpid());
    std::signal(SIGHUP, [](int) {});
    helper = in_background([] { usleep(1000), churn(); });
    EXPECT(in_child(churn) == 0);
  }
  keep_large_block();
  wait_for_held_lock();
  compute();
}

SCENE(looks_for_children) {
  SHOW(waitpid(-1, nullptr, WNOHANG | __WALL));
  SHOW(std::ifstream{"/proc/thread-self/children"}.get());
}

SCENE(confines_itself_unseen) {
  Filter::killing_for({SYS_timer_create, SYS_prctl}).install_unseen();
  compute();
}

SCENE(allows_only_its_own_calls) {
  const pid_t self = getpid();
  for (const unsigned verdict : {SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_ERRNO | EPERM}) {
    SHOW(in_child([=] {
      const pid_t child = getpid();
      start_timers();
      Filter{own_calls(), SECCOMP_RET_ALLOW, verdict}.install_in_thread();
      ordinary_work(child, 1000);
    }));
  }
  Filter{own_calls(), SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS}.install_in_thread();
  ordinary_work(self, 400'000);
}

SCENE(enters_a_sandbox_on_command) {
  const pid_t self = getpid();
  const auto busy = in_background([] { spin(100'000); });
  await_command();
  Calls calls = own_calls();
  calls.push_back(SYS_rt_sigreturn);
  Filter{calls, SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS}.install_in_all_threads();
  ordinary_work(self, 1000);
  await_command();
}

// The argument is a system call's number.
SCENE(forbids_one_call) {
  start_timers();
  Filter::killing_for({static_cast<unsigned>(std::stoi(argument))}).install_in_thread();
  spin(20'000'000);
  std::signal(SIGURG, SIG_DFL);
  allocate_in_sandbox(50'000);
  std::thread{churn}.join();
  SHOW(in_child(churn));
}

// It also takes away the processor's clock.
SCENE(strict_sandbox) {
  churn();
  SHOW(in_child([] {
    pthread_mutex_t mutex = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
    EXPECT(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0);
    for (int round = 0; round < 10'000; ++round) churn();
    pthread_mutex_lock(&mutex);
    SHOW(pthread_mutex_lock(&mutex));
    syscall(SYS_exit, 0);
  }));
}

// The other threads are starting, ending and growing the region as the filter reaches them.
SCENE(confines_running_threads) {
  for (int round = rounds(12); round > 0; --round) {
    EXPECT(in_child([] {
             start_timers();
             const auto threading = in_background([] { std::thread{churn}.join(); });
             const auto growing = in_background([] { allocate_in_sandbox(100); });
             usleep(1000);
             Filter::killing_for({SYS_mremap, SYS_gettid, SYS_timer_create, SYS_timer_settime,
                                  SYS_timer_delete, SYS_prctl})
                 .install_in_all_threads();
             usleep(1000);
           }) == 0);
  }
}

SCENE(confines_a_vfork_child) {
  start_timers();
  Filter filter = Filter::killing_for({SYS_memfd_create});
  // NOLINTNEXTLINE(*-unsafe-functions): it is the subject
  const pid_t child = vfork();
  if (child == 0) {
    filter.install_in_thread();
    execl("/bin/true", "true", nullptr);
    _exit(1);
  }
  SHOW(status_of(child));
  await_samples();
}

SCENE(execs_in_a_sandbox) {
  Filter::killing_for({SYS_memfd_create, SYS_socket}).install_in_thread();
  EXPECT(execlp("true", "true", nullptr) == 0);
}

// As servers do, it moves its environment and writes its title over the old one.
SCENE(execs_in_a_sandbox_with_a_title) {
  std::vector<std::span<char>> title;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    title.emplace_back(*entry, std::strlen(*entry));
    *entry = strdup(*entry);
    std::ranges::fill(title.back(), '-');
  }
  Filter::killing_for({SYS_memfd_create, SYS_socket}).install_in_thread();
  for (const std::span<char> part : title)
    EXPECT(std::ranges::count(part, '-') == std::ssize(part));
  EXPECT(execlp("true", "true", nullptr) == 0);
}

// Libraries ask what the kernel supports by calls that fail.
SCENE(asks_about_seccomp) {
  start_timers();
  SHOW(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, nullptr));
  SHOW(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, nullptr));
  SHOW(syscall(SYS_seccomp, SECCOMP_SET_MODE_STRICT, 1, nullptr));
  SHOW(prctl(-1));
  Filter::killing_for({SYS_reboot}).install_in_thread();
  await_samples();
}
