// Threads at locks that record no owner, and in waits that only look so. Each command is one kind.
#include <absl/synchronization/mutex.h>
#include <absl/synchronization/notification.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/prctl.h>

#include <array>
#include <barrier>
#include <condition_variable>
#include <csignal>
#include <latch>
#include <mutex>
#include <semaphore>

#include "started.h"

absl::Mutex accounts;
absl::Mutex ledger;
std::latch both_hold{3};

KNOWN void pay_in() { accounts.Lock(), both_hold.arrive_and_wait(), ledger.Lock(), keep(0); }
KNOWN void pay_out() { ledger.Lock(), both_hold.arrive_and_wait(), accounts.ReaderLock(), keep(1); }

void abseil() {
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);  // as in a release build
  start("left", pay_in);
  start("right", pay_out);
  both_hold.arrive_and_wait();
}

KNOWN void complain() { std::fputs("never", stderr), keep(0); }

void libc() {
  flockfile(stderr);
  start("complainer", complain);
}

pthread_rwlock_t prices = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

KNOWN void write_prices() { pthread_rwlock_wrlock(&prices), keep(0); }
KNOWN void read_prices() { pthread_rwlock_rdlock(&prices), keep(0); }

// A writer behind a reader, and a reader behind that writer.
void readers() {
  pthread_rwlock_rdlock(&prices);
  start("writer", write_prices);
  while (pthread_rwlock_tryrdlock(&prices) == 0) pthread_rwlock_unlock(&prices), sched_yield();
  start("reader", read_prices);
}

// The words of the atomic and the latch are 2, as a contended lock's is.
void idle() {
  static std::atomic<int> atomic = 2;
  static std::latch latch{2};
  static std::barrier barrier{9};
  static std::counting_semaphore semaphore{0};
  static std::mutex mutex;
  static std::condition_variable condition;
  static absl::Mutex gate;
  static absl::CondVar signal;
  static absl::Notification notification;
  static std::array<int, 2> ends;
  EXPECT(pipe(ends.data()) == 0);
  FILE* jobs = fdopen(ends[0], "r");
  for (int count = 0; count < 2; ++count) {
    start("atomic", [] { atomic.wait(2); });
    start("latch", [] { latch.wait(); });
    start("barrier", [] { barrier.arrive_and_wait(); });
    start("semaphore", [] { semaphore.acquire(); });
    start("condition", [] {
      std::unique_lock lock{mutex};
      condition.wait(lock, [] { return false; });
    });
    start("signal", [] { gate.Lock(), signal.Wait(&gate); });
    start("notification", [] { notification.WaitForNotification(); });
    start("line", [jobs] { keep(std::fgetc(jobs)); });
  }
#pragma omp parallel num_threads(3)
  keep(0);
}

// `type` is flock, POSIX or OFD. The last two lock the ten bytes from `from`.
KNOWN void lock_file(const std::string& type, const char* path, off_t from = 0) {
  const int fd = open(path, O_RDWR | O_CREAT, 0666);
  const struct flock range{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = from, .l_len = 10};
  EXPECT((type == "flock" ? flock(fd, LOCK_EX)
                          : fcntl(fd, type == "OFD" ? F_OFD_SETLKW : F_SETLKW, &range)) == 0);
}

// Runs `first` in a child, and returns once it has. The child then runs `next`.
void in_child(const char* name, const auto& first, const auto& next) {
  std::array<int, 2> done{};
  EXPECT(pipe(done.data()) == 0);
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    first();
    EXPECT(write(done[1], "", 1) == 1);
    next();
    while (keep(true)) pause();
  }
  char byte = 0;
  EXPECT(read(done[0], &byte, 1) == 1);
  tell(name, child);
}

// The bystander has another range of the same file.
void behind_file(const std::string& type) {
  const auto nothing = [] {};
  if (type != "flock") in_child("bystander", [&] { lock_file(type, type.c_str(), 10); }, nothing);
  in_child("holder", [&] { lock_file(type, type.c_str()); }, nothing);
  start("waiter", [type] { lock_file(type, type.c_str()); });
}

// This process has a file that its child wants. It waits for a mutex, whose holder waits for the
// child's file.
void mixed_cycle() {
  static std::mutex mutex;
  static std::latch holds{1};
  lock_file("POSIX", "ours");
  in_child("child", [] { lock_file("flock", "theirs"); }, [] { lock_file("POSIX", "ours"); });
  start("between", [] { mutex.lock(), holds.count_down(), lock_file("flock", "theirs"); });
  holds.wait();
  std::puts("ready");
  std::fflush(stdout);
  mutex.lock();
}

int main() {
  while (keep(true)) {
    const std::string command = await_command();
    if (command == "abseil") abseil();
    if (command == "libc") libc();
    if (command == "readers") readers();
    if (command == "idle") idle();
    if (command == "flock" || command == "POSIX" || command == "OFD") behind_file(command);
    if (command == "mixed cycle") mixed_cycle();
  }
}
