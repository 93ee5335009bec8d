// Has one thread that can be borrowed, and checks that nothing about it changes.
// Usage: exacting PLACE    It stays there until SIGUSR1, and then exits with 0 if all is well.
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <xmmintrin.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <functional>
#include <map>
#include <numeric>
#include <thread>
#include <vector>

#include "target.h"

namespace {

volatile sig_atomic_t is_released = 0;
std::array<int, 2> ends;
sem_t released;

void release(int /*signal*/) {
  is_released = 1;
  sem_post(&released);
}

// Fills the registers, the flags and the red zone, waits, and stores what is there afterwards.
[[gnu::noinline]] void spin_with_known_state() {
  struct State {
    std::array<unsigned char, 16 * 32> vectors;
    std::array<unsigned char, 128> red_zone;
    std::array<unsigned char, 9 * 8> words;
  } before{}, after{};
  auto* bytes = reinterpret_cast<unsigned char*>(&before);
  std::iota(bytes, bytes + sizeof before, 1);
  unsigned long flags = 0;
  asm volatile(R"(
    .irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
      vmovdqu 32*\n(%%rsi), %%ymm\n
      mov 512+8*\n(%%rsi), %%rax
      mov %%rax, -128+8*\n(%%rsp)
    .endr
    .irp n,8,9,10,11,12,13,14,15
      mov 576+8*\n(%%rsi), %%r\n
    .endr
    mov 704(%%rsi), %%rcx
    std
  1:
    cmpl $0, (%%rdx)
    je 1b
    .irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
      vmovdqu %%ymm\n, 32*\n(%%rdi)
      mov -128+8*\n(%%rsp), %%rax
      mov %%rax, 512+8*\n(%%rdi)
    .endr
    .irp n,8,9,10,11,12,13,14,15
      mov %%r\n, 576+8*\n(%%rdi)
    .endr
    mov %%rcx, 704(%%rdi)
    pushf
    pop %%rax
    cld)"
               : "=&a"(flags)
               : "S"(&before), "D"(&after), "d"(&is_released)
               : "rcx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0", "xmm1",
                 "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11",
                 "xmm12", "xmm13", "xmm14", "xmm15", "memory");
  constexpr unsigned long kDirectionFlag = 0x400;
  EXPECT((flags & kDirectionFlag) != 0);
  EXPECT(std::memcmp(&before, &after, sizeof before) == 0);
  EXPECT(errno == EDOM);
}

// Only the signal may end it.
void wait_in(int result) { EXPECT(result == -1 && errno == EINTR && is_released != 0); }

void wait_with_own_mask() {
  sigset_t usr1;
  sigset_t before;
  sigemptyset(&usr1);
  sigaddset(&usr1, SIGUSR1);
  pthread_sigmask(SIG_BLOCK, &usr1, &before);
  wait_in(ppoll(nullptr, 0, nullptr, &before));
  pthread_sigmask(SIG_UNBLOCK, &usr1, &before);
  EXPECT(sigismember(&before, SIGUSR1) == 1);
}

void suspend_with_same_mask() {
  sigset_t mask;
  pthread_sigmask(SIG_BLOCK, nullptr, &mask);
  wait_in(sigsuspend(&mask));  // NOLINT(concurrency-mt-unsafe)
}

void wait_for_events() {
  epoll_event event{};
  wait_in(epoll_wait(epoll_create1(0), &event, 1, 600'000));
}

void wait_in_handler() {
  signal(SIGUSR2,
         [](int) { keep((wait_in(poll(nullptr, 0, -1)), 0)); });  // NOLINT(*-signal-handler)
  kill(getpid(), SIGUSR2);
}

// Half of each is done by the time that it sleeps.
void send_much() {
  const std::vector<char> bytes(8 << 20);
  EXPECT(write(ends[0], bytes.data(), bytes.size()) > 0 && is_released != 0);
}

void receive_all() {
  std::array<char, 2> bytes{};
  EXPECT(write(ends[1], bytes.data(), 1) == 1);
  EXPECT(recv(ends[0], bytes.data(), bytes.size(), MSG_WAITALL) == 1 && is_released != 0);
}

// The fork holds its locks, and waits for the flush, which waits for this thread's stream.
void hold_fork_up() {
  FILE* stream = fdopen(ends[0], "r");
  flockfile(stream);
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  const auto start_until_stuck = [](void (*work)()) {
    static std::atomic<pid_t> tid;
    tid = 0;
    std::jthread thread{[work] { tid = gettid(), work(); }};
    // Not by a stream, which would wait for the flush.
    for (std::array<char, 8> call{}; std::strtol(call.data(), nullptr, 10) != SYS_futex;
         usleep(1000)) {
      const int fd =
          open(("/proc/self/task/" + std::to_string(tid) + "/syscall").c_str(), O_RDONLY);
      keep(read(fd, call.data(), call.size() - 1));
      close(fd);
    }
    return thread;
  };
  const std::jthread flusher = start_until_stuck([] { std::fflush(nullptr); });
  const std::jthread forker = start_until_stuck([] {
    if (fork() == 0) _exit(0);
  });
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  EXPECT(write(STDOUT_FILENO, "held\n", 5) == 5);
  wait_in(pause());
  funlockfile(stream);
}  // NOLINT(*.Stream): closing it would race with the flush

void wait_in_loader() {
  dl_iterate_phdr([](dl_phdr_info*, std::size_t, void*) { return wait_in(pause()), 1; }, nullptr);
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const timespec ten_minutes{600, 0};
  char byte = 0;
  const std::map<std::string, std::function<void()>> places{
      {"running", spin_with_known_state},
      {"poll", [] { wait_in(poll(nullptr, 0, 600'000)); }},
      {"epoll", wait_for_events},
      {"ppoll", wait_with_own_mask},
      {"suspend", suspend_with_same_mask},
      {"sleep", [&] { wait_in(nanosleep(&ten_minutes, nullptr)); }},
      {"read", [&] { wait_in(static_cast<int>(read(ends[0], &byte, 1))); }},
      {"semaphore", [] { EXPECT((sem_wait(&released), is_released != 0)); }},
      {"handler", wait_in_handler},
      {"write", send_much},
      {"waitall", receive_all},
      {"fork", hold_fork_up},
      {"loader", wait_in_loader}};
  struct sigaction action{};
  action.sa_handler = release;
  sigaction(SIGUSR1, &action, nullptr);
  sem_init(&released, 0, 0);
  socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data());
  std::vector<char> spare_stack(1 << 16);
  stack_t alternate{spare_stack.data(), 0, spare_stack.size()};
  sigaltstack(&alternate, nullptr);
  sigset_t mask;
  sigemptyset(&mask);
  sigaddset(&mask, SIGWINCH);
  pthread_sigmask(SIG_SETMASK, &mask, nullptr);
  EXPECT(dlopen("/no/such/library", RTLD_NOW) == nullptr);
  constexpr unsigned kRoundUpAndTrapZero = 0x5d80;
  _mm_setcsr(kRoundUpAndTrapZero);

  const auto& stay = places.at(argv[1]);
  std::puts("ready");
  std::fflush(stdout);
  errno = EDOM;
  stay();

  EXPECT(_mm_getcsr() == kRoundUpAndTrapZero);
  EXPECT(std::strstr(dlerror(), "/no/such/library") != nullptr);  // NOLINT(concurrency-mt-unsafe)
  pthread_sigmask(SIG_SETMASK, nullptr, &mask);
  EXPECT(mask.__val[0] == 1UL << (SIGWINCH - 1));
  sigaltstack(nullptr, &alternate);
  EXPECT(alternate.ss_sp == spare_stack.data() && alternate.ss_flags == 0);
}
