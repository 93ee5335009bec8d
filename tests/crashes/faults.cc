// Usage: faults KIND [wait]. Crashes in that way, on the line that is marked "crashes: KIND", while
// two other threads sleep. With "wait", it says "ready" and first waits for a line of input.
#undef NDEBUG
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cassert>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <latch>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

// NOLINTBEGIN: each of these is a bug on purpose
#define FAULT [[gnu::noinline]] void

namespace shop {
struct OutOfStock : std::runtime_error {
  using std::runtime_error::runtime_error;
};
}  // namespace shop

constexpr auto kText = "no socks for password=hunter2";

volatile int sink;
volatile int zero = 0;
int* volatile nowhere = nullptr;
void (*volatile no_function)() = nullptr;

int* page(int protection, int fd = -1) {
  const int flags = fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
  return static_cast<int*>(mmap(nullptr, 4096, protection, flags, fd, 0));
}

FAULT null_read() {
  sink = nowhere[2];  // crashes: null_read
}

FAULT null_in_libc() {
  sink = static_cast<int>(strlen(reinterpret_cast<char*>(nowhere)));  // crashes: null_in_libc
}

FAULT null_call() {
  no_function();  // crashes: null_call
  sink = 1;
}

FAULT data_call() {
  reinterpret_cast<void (*)()>(page(PROT_READ | PROT_WRITE))();  // crashes: data_call
  sink = 2;
}

FAULT unmapped() {
  *reinterpret_cast<volatile int*>(0x12340000) = 1;  // crashes: unmapped
}

FAULT wild() {
  sink = *reinterpret_cast<volatile int*>(0x4141414141414140);  // crashes: wild
}

FAULT read_only() {
  *static_cast<volatile int*>(page(PROT_READ)) = 1;  // crashes: read_only
}

FAULT guard_page() {
  sink = *page(PROT_NONE);  // crashes: guard_page
}

FAULT truncated_file() {
  sink = *page(PROT_READ, memfd_create("empty", 0));  // crashes: truncated_file
}

FAULT overflow() {
  if (zero == 0) overflow();  // crashes: overflow
  sink = 3;
}

FAULT division() {
  sink = sink / zero;  // crashes: division
}

FAULT trap() {
  __builtin_trap();  // crashes: trap
}

FAULT seccomp() {
  std::array<sock_filter, 4> rules{
      {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_sync, 0, 1),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog filter{rules.size(), rules.data()};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0) return;
  if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0) return;
  sync();  // crashes: seccomp
  sink = 4;
}

FAULT assertion() {
  assert(zero == 1);  // crashes: assertion
}

FAULT double_free() {
  void* volatile block = malloc(40);
  free(block);
  free(block);  // crashes: double_free
  sink = 5;
}

FAULT uncaught() {
  throw shop::OutOfStock{kText};  // crashes: uncaught
}

FAULT out_of_range() {
  sink = std::vector<int>(1).at(zero + 7);  // crashes: out_of_range
}

FAULT thrown_in_catch() {
  try {
    uncaught();
  } catch (const std::exception&) {
    throw std::logic_error{"second"};  // crashes: thrown_in_catch
  }
}

FAULT rethrown() {
  const std::exception_ptr error = std::make_exception_ptr(shop::OutOfStock{kText});
  std::rethrow_exception(error);  // crashes: rethrown
}

FAULT abort_after_catch() {
  try {
    uncaught();
  } catch (const std::exception&) {
    sink = 6;
  }
  abort();  // crashes: abort_after_catch
}

struct Shape {
  Shape() { draw(this); }
  virtual void outline() = 0;
  [[gnu::noinline]] static void draw(Shape* known) {
    Shape* volatile shape = known;
    shape->outline();  // crashes: pure_virtual
    sink = 7;
  }
};

struct Square : Shape {
  void outline() override {}
};

void handle(int signal, void (*handler)(int), int flags) {
  static std::array<char, 1 << 16> memory;
  const stack_t stack{memory.data(), 0, memory.size()};
  sigaltstack(&stack, nullptr);
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = flags | SA_NODEFER | SA_RESETHAND;
  sigaction(signal, &action, nullptr);
}

FAULT raise_again(int signal) { sink = raise(signal); }
FAULT raise_on_return(int number) {
  signal(number, SIG_DFL);
  sink = raise(number);
}
FAULT abort_instead(int) { abort(); }
FAULT kill_process(int signal) {
  kill(getpid(), signal);
  for (;;) pause();
}
FAULT crash_in_handler(int) {
  *nowhere = 1;  // crashes: in_alarm_handler
}

void after_handling(int signal, void (*handler)(int), int flags, void (*crash)()) {
  handle(signal, handler, flags);
  crash();
}

// Only once this thread has left clone, where libc has no unwind tables.
void on_another_thread(void (*crash)()) {
  static std::latch started{1};
  std::thread thread{[crash] {
    started.wait();
    crash();
  }};
  started.count_down();
  thread.join();
}

std::mutex left;
std::mutex right;
pthread_barrier_t both_hold;

FAULT take_both(std::mutex* first, std::mutex* second) {
  const std::lock_guard one{*first};
  pthread_barrier_wait(&both_hold);
  const std::lock_guard other{*second};
}

FAULT park() {
  for (;;) pause();
}

FAULT deadlock() {
  pthread_barrier_init(&both_hold, nullptr, 2);
  std::thread{take_both, &left, &right}.detach();
  take_both(&right, &left);
}

// 2 GiB of memory and 200 threads, for the benchmark.
FAULT large() {
  constexpr std::size_t kWords = std::size_t{1} << 28;
  auto* const words = new volatile std::size_t[kWords];
  for (std::size_t at = 0; at < kWords; at += 8) words[at] = at * 0x9e3779b97f4a7c15;
  for (int thread = 3; thread < 200; ++thread) std::thread{park}.detach();
  puts("large");
  fflush(stdout);
  park();
}

const std::map<std::string, void (*)()> kKinds{
    {"null_read", null_read},
    {"null_in_libc", null_in_libc},
    {"null_call", null_call},
    {"data_call", data_call},
    {"unmapped", unmapped},
    {"wild", wild},
    {"read_only", read_only},
    {"guard_page", guard_page},
    {"truncated_file", truncated_file},
    {"overflow", overflow},
    {"division", division},
    {"trap", trap},
    {"seccomp", seccomp},
    {"assertion", assertion},
    {"double_free", double_free},
    {"uncaught", uncaught},
    {"out_of_range", out_of_range},
    {"thrown_in_catch", thrown_in_catch},
    {"rethrown", rethrown},
    {"abort_after_catch", abort_after_catch},
    {"thread_overflow", [] { on_another_thread(overflow); }},
    {"pure_virtual", [] { Square{}; }},
    // In the manners of Python's faulthandler, the JVM and redis.
    {"raised_again", [] { after_handling(SIGSEGV, raise_again, SA_ONSTACK, null_read); }},
    {"raised_on_return", [] { signal(SIGSEGV, raise_on_return), null_read(); }},
    {"while_blocked",
     [] {
       sigset_t all;
       sigfillset(&all);
       pthread_sigmask(SIG_BLOCK, &all, nullptr);
       null_read();
     }},
    {"abort_handler_returns", [] { signal(SIGABRT, [](int) {}), assertion(); }},
    {"abort_raised_again", [] { after_handling(SIGABRT, raise_again, SA_ONSTACK, assertion); }},
    {"aborted_by_handler", [] { after_handling(SIGSEGV, abort_instead, SA_SIGINFO, null_call); }},
    {"killed_by_handler",
     [] {
       on_another_thread([] { after_handling(SIGSEGV, kill_process, SA_SIGINFO, read_only); });
     }},
    {"in_alarm_handler",
     [] { after_handling(SIGALRM, crash_in_handler, SA_ONSTACK, [] { sink = raise(SIGALRM); }); }},
    // These do not crash.
    {"park", park},
    {"deadlock", deadlock},
    {"large", large},
};

int main(int count, char** arguments) {
  static pthread_barrier_t started;
  pthread_barrier_init(&started, nullptr, 3);
  for (int thread = 0; thread < 2; ++thread) {
    std::thread{[] {
      pthread_barrier_wait(&started);
      park();
    }}.detach();
  }
  pthread_barrier_wait(&started);
  if (count > 2) {
    puts("ready");
    fflush(stdout);
    getchar();
  }
  kKinds.at(arguments[1])();
  return 1;
}
// NOLINTEND
