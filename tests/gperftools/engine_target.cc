// Known work and a known heap for the gperftools engine, and what programs do that gperftools
// alone would not survive. It runs its arguments as commands and exits; without any, it reads them.
#include <fcntl.h>
#include <gperftools/profiler.h>
#include <pthread.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <map>
#include <string_view>
#include <thread>
#include <vector>

#include "target.h"

#pragma weak ProfilerStart
#pragma weak ProfilerStop
#pragma weak ProfilerGetCurrentState

// The kernel looks at a thread's CPU timers only if a tick finds it running, which on a busy core
// may take several. So this ends by such a timer, when none is behind, and tells what it used.
[[gnu::always_inline]] inline void burn_until_tick(const char* name, long ms) {
  static thread_local volatile std::sig_atomic_t has_rung = 0;
  has_rung = 0;
  std::signal(SIGUSR1, [](int) { has_rung = 1; });
  sigevent event{.sigev_signo = SIGUSR1, .sigev_notify = SIGEV_THREAD_ID};
  event._sigev_un._tid = gettid();
  const itimerspec once{.it_value = {0, ms * 1'000'000}};
  const long start = now_ns(CLOCK_THREAD_CPUTIME_ID);
  timer_t timer{};
  EXPECT(timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer) == 0);
  EXPECT(timer_settime(timer, 0, &once, nullptr) == 0);
  while (has_rung == 0) spin(1000);
  timer_delete(timer);
  tell(name, now_ns(CLOCK_THREAD_CPUTIME_ID) - start);
}

KNOWN void heavy() { burn_until_tick("heavy", 150); }
KNOWN void light() { burn_until_tick("light", 50); }
KNOWN void in_child() { burn_until_tick("in_child", 200); }

KNOWN void keep_large() {
  for (int block = 0; block < 500; ++block) keep(new char[100'000]);  // NOLINT(*Leaks)
}

// tcmalloc rounds these up to 32 bytes, and samples them by that size.
KNOWN void keep_small() {
  for (int block = 0; block < 2'000'000; ++block) keep(malloc(17));  // NOLINT(*.Malloc)
}

KNOWN void free_again() {
  std::vector<std::vector<char>> blocks(200);
  for (std::vector<char>& block : blocks) block.resize(200'000, 1);
}

namespace {

std::atomic<bool> hangs_in_delete;
std::atomic<bool> hangs_in_array_delete;
std::atomic<int> orders;

void release(void* block, const std::atomic<bool>& hangs) {
  std::array<char, 16> name{};
  if (hangs) prctl(PR_GET_NAME, name.data());
  while (std::string_view{name.data()} == "profpack-engine") pause();
  free(block);
}

// One thread that is older than any capture, and one that is born for the work.
void work() {
  const int order = ++orders;
  orders.notify_all();
  std::thread{light}.join();
  orders.wait(order);
}

void serve_work() {
  for (int seen = 0;; seen += 2) {
    orders.wait(seen);
    heavy();
    ++orders;
    orders.notify_all();
  }
}

void start_worker() { std::thread{serve_work}.detach(); }

void allocate() {
  keep_large();
  keep_small();
  free_again();
}

void fork_and_exit() {
  const pid_t child = fork();
  if (child == 0) {
    in_child();
    std::exit(0);  // NOLINT(concurrency-mt-unsafe): it runs libprofiler's destructor
  }
  int status = -1;
  EXPECT(waitpid(child, &status, 0) == child && status == 0);
}

void exec_while_busy() {
  burn_ms(50);
  execl("/proc/self/exe", "again", "light", nullptr);
  EXPECT(false);
}

void reuse_descriptors() {
  closefrom(3);
  std::array<int, 2> ends{};
  EXPECT(pipe2(ends.data(), O_NONBLOCK) == 0);
  for (int fd = 5; fd < 16; ++fd) EXPECT(dup2(ends[1], fd) == fd);
  heavy();
  keep_large();
  char byte = 0;
  EXPECT(read(ends[0], &byte, 1) == -1 && errno == EAGAIN);
}

void check_untouched() {
  struct sigaction action{};
  EXPECT(sigaction(SIGPROF, nullptr, &action) == 0 && action.sa_handler == SIG_DFL);
  EXPECT(open("/dev/null", O_RDONLY) == 3);
}

// The kernel refuses this one to a process that has a second thread.
void be_alone() { EXPECT(unshare(CLONE_THREAD) == 0); }

void leave_main_thread() {
  std::thread{heavy}.detach();
  pthread_exit(nullptr);
}

void tell_state() {
  ProfilerState state{};
  ProfilerGetCurrentState(&state);
  tell("profiling", state.enabled);
}

void obey(const std::string& command) {
  static const std::map<std::string, void (*)()> commands{
      {"worker", start_worker},
      {"work", work},
      {"heavy", heavy},
      {"light", light},
      {"allocate", allocate},
      {"fork", fork_and_exit},
      {"exec", exec_while_busy},
      {"descriptors", reuse_descriptors},
      {"untouched", check_untouched},
      {"unshare", be_alone},
      {"leave", leave_main_thread},
      {"start", [] { EXPECT(ProfilerStart("own.prof") != 0); }},
      {"stop", [] { ProfilerStop(); }},
      {"state", tell_state},
      {"hang-cpu", [] { hangs_in_delete = true; }},
      {"hang-heap", [] { hangs_in_array_delete = true; }},
      {"exit", [] { std::exit(7); }},  // NOLINT(concurrency-mt-unsafe)
      {"vanish", [] { _exit(0); }}};
  EXPECT(commands.contains(command));
  commands.find(command)->second();
}

}  // namespace

// The profiler deletes as it flushes, and the engine after it has copied tcmalloc's stacks.
// NOLINTBEGIN(misc-new-delete-overloads)
void operator delete(void* block) noexcept { release(block, hangs_in_delete); }
void operator delete(void* block, std::size_t) noexcept { release(block, hangs_in_delete); }
void operator delete[](void* block) noexcept { release(block, hangs_in_array_delete); }
void operator delete[](void* block, std::size_t) noexcept { release(block, hangs_in_array_delete); }
// NOLINTEND(misc-new-delete-overloads)

int main(int argc, char** argv) {
  for (int at = 1; at < argc; ++at) obey(argv[at]);
  if (argc > 1) return 0;
  for (;;) obey(await_command());
}
