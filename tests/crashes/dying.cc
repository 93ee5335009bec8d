// Usage: dying [KIND]. Crashes under a hazard. With no KIND, it takes commands: a KIND, or
// "fork COUNT KIND" or "exec COUNT KIND" for children that crash at once, one after another.
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <map>
#include <sstream>
#include <thread>

#include "target.h"

// NOLINTBEGIN: each of these is a bug on purpose
int* volatile nowhere = nullptr;
volatile long sink = 0;
std::atomic<int> started = 0;
std::atomic<bool> is_crashing = false;

KNOWN void null_write() { *nowhere = 1; }
KNOWN void null_read() { sink = *nowhere; }
KNOWN void wild_write() { *reinterpret_cast<volatile int*>(0x12340000) = 1; }

KNOWN void breakpoint() {
#if defined(__x86_64__)
  asm volatile("int3");
#else
  asm volatile("brk 0");
#endif
  sink = 1;
}

KNOWN void wild_stack() {
#if defined(__x86_64__)
  asm volatile("mov $0x12345678, %rsp; push %rax");
#else
  asm volatile("mov x0, 0x12340000; mov sp, x0; str x0, [sp]");
#endif
}

KNOWN void recurse() {
  if (sink == 0) recurse();
  sink = 2;
}

KNOWN void spin_for_ever() {
  for (++started;;) sink = 0;
}

KNOWN void sleep_for_ever() {
  for (++started;;) pause();
}

void start_others() {
  for (const auto work : {spin_for_ever, sleep_for_ever, sleep_for_ever})
    std::thread{work}.detach();
  while (started < 3) usleep(100);
}

void use_up_descriptors() {
  const rlimit few{32, 32};
  setrlimit(RLIMIT_NOFILE, &few);
  while (open("/dev/null", O_RDONLY) >= 0) {
  }
}

void two_at_once() {
  const auto with_other = [](void (*crash)()) {
    for (++started; started < 2;) {
    }
    crash();
  };
  std::thread{with_other, null_write}.detach();
  with_other(null_read);
}

// Without the probe, the process is dead long before this thread wakes.
void exit_meanwhile(void (*leave)(int)) {
  std::thread{[] {
    is_crashing = true;
    null_write();
  }}.detach();
  while (!is_crashing) usleep(100);
  usleep(700'000);
  leave(0);
}

// The loader keeps a library's record in the heap, where a wild write can reach it.
void spoil_loader() {
  void* library = dlopen("libz.so.1", RTLD_NOW);
  const auto start =
      reinterpret_cast<int (*)(void*, const char*, int)>(dlsym(library, "inflateInit_"));
  std::array<void*, 14> stream{};
  stream[8] = reinterpret_cast<void*>(&abort);  // as its allocator
  auto* record = static_cast<link_map*>(library);
  record->l_name = reinterpret_cast<char*>(0x12340000);
  record->l_ld = reinterpret_cast<ElfW(Dyn)*>(0x12340000);
  start(&stream, "1", sizeof stream);
}

void kill_for(unsigned call) {
  std::array<sock_filter, 4> rules{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
                                    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog filter{rules.size(), rules.data()};
  EXPECT(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  EXPECT(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
}

void while_suspended() {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGBUS);
  sigprocmask(SIG_BLOCK, &set, nullptr);
  raise(SIGBUS);
  sigemptyset(&set);
  sigsuspend(&set);
}

void print_action(int signal) {
  struct sigaction action{};
  std::array<long, 4> raw{};
  sigaction(signal, nullptr, &action);
  syscall(SYS_rt_sigaction, signal, nullptr, &raw, 8);
  std::printf("%d: %d %x %lx %d; %d %lx %lx\n", signal, action.sa_handler == SIG_DFL,
              action.sa_flags, action.sa_mask.__val[0], action.sa_restorer != nullptr, raw[0] == 0,
              raw[1], raw[3]);
}

// All that a program can ask of these signals' actions, after each way of setting them.
void print_actions() {
  for (const int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS}) {
    print_action(number);
    std::printf("%d\n", signal(number, SIG_IGN) == SIG_DFL);
    raise(number);
    std::printf("%d\n", signal(number, SIG_DFL) == SIG_IGN);
    print_action(number);
    struct sigaction action{};
    action.sa_flags = SA_NODEFER;
    sigaddset(&action.sa_mask, SIGUSR1);
    sigaction(number, &action, nullptr);
    print_action(number);
    action.sa_handler = print_action;
    action.sa_flags = SA_RESETHAND;
    sigaction(number, &action, nullptr);
    print_action(number);
    raise(number);
    std::printf("%d\n", sysv_signal(number, print_action) == SIG_DFL);
    raise(number);
  }
  std::exit(0);
}

const std::map<std::string, void (*)()> kKinds{
    {"null_write", null_write},
    {"null_read", null_read},
    {"abort", abort},
    {"breakpoint", breakpoint},
    {"wild_stack", wild_stack},
    {"overflow", [] { std::thread{recurse}.join(); }},
    {"among_others", [] { start_others(), wild_write(); }},
    {"no_descriptor", [] { start_others(), use_up_descriptors(), null_write(); }},
    {"undumpable", [] { start_others(), prctl(PR_SET_DUMPABLE, 0), null_write(); }},
    {"two_at_once", two_at_once},
    {"exit_meanwhile", [] { exit_meanwhile(exit); }},
    {"_exit_meanwhile", [] { exit_meanwhile(_exit); }},
    {"spoilt_loader", spoil_loader},
    {"while_suspended", while_suspended},
    {"print_actions", print_actions},
};

void crash_children(const std::string& how, int count, const std::string& kind) {
  for (; count > 0; --count) {
    const pid_t child = fork();
    if (child == 0 && how == "exec") execl("/proc/self/exe", "dying", kind.c_str(), nullptr);
    if (child == 0) kKinds.at(kind)();
    int status = 0;
    EXPECT(waitpid(child, &status, 0) == child && WIFSIGNALED(status));
    tell("child", child);
  }
}

int main(int count, char** arguments) {
  if (count > 2) kill_for(std::stoi(arguments[2]));
  if (count > 1) return kKinds.at(arguments[1])(), 1;
  tell("pid", getpid());
  for (;;) {
    std::istringstream words{await_command()};
    std::string word;
    std::string kind;
    int children = 0;
    words >> word >> children >> kind;
    children > 0 ? crash_children(word, children, kind) : kKinds.at(word)();
  }
}
// NOLINTEND
