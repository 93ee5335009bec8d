// Threads that wait in known ways, and time their own waits.
//
// A scene's name starts it, and "all" starts each kind of wait. After "hold", timed threads wait
// for "go". "stop" halts them, and tells how long each waited. "upstream tcp" and "upstream unix"
// start a slow HTTP server.
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <netinet/in.h>
#include <poll.h>
#include <semaphore.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include "target.h"

namespace {

constexpr std::size_t kPage = 4096;
constexpr long kMs = 1'000'000;

std::atomic<bool> is_stopping;
std::atomic<int> timed_threads;   // that have not halted
std::array<int, 2> gate{-1, -1};  // a pipe, which opens when it is closed
std::map<std::string, long> waited;
std::array<char, kPage> page;

[[gnu::always_inline]] inline void nap(long ns) {
  const timespec length{0, ns};
  keep(nanosleep(&length, nullptr));
}

void repeat_for_ever(const char* name, auto work) {
  std::thread{[=] {
    pthread_setname_np(pthread_self(), name);
    while (true) work();
  }}.detach();
}

void repeat_until_stop(const char* name, auto work) {
  ++timed_threads;
  repeat_for_ever(name, [=] {
    char none = 0;
    keep(read(gate[0], &none, 1));
    while (!is_stopping) work();
    --timed_threads;
    timed_threads.notify_one();
    while (true) pause();
  });
}

// Its clock counts the time in `wait`, less what that spends on a CPU.
void repeat_timed(const char* name, auto wait) {
  repeat_until_stop(name, [=, &total = waited[name]] {
    const auto off_cpu = [] { return now_ns() - now_ns(CLOCK_THREAD_CPUTIME_ID); };
    const long before = off_cpu();
    wait();
    total += off_cpu() - before;
    spin(50'000);
  });
}

sockaddr* as_address(auto& address) { return reinterpret_cast<sockaddr*>(&address); }

int listen_on(auto& address) {
  const int listener = socket(as_address(address)->sa_family, SOCK_STREAM, 0);
  socklen_t size = sizeof address;
  EXPECT(bind(listener, as_address(address), size) == 0 && listen(listener, 128) == 0);
  EXPECT(getsockname(listener, as_address(address), &size) == 0);
  return listener;
}

sockaddr_in loopback() { return {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}}; }

}  // namespace

KNOWN void commit_wal(int file) {
  static std::array<char, 1 << 20> records;  // enough to take a fast disk a millisecond
  EXPECT(pwrite(file, records.data(), records.size(), 0) > 0 && fdatasync(file) == 0);
}
KNOWN void ask_backend(int connection) {
  char byte = 0;
  EXPECT(write(connection, &byte, 1) == 1 && read(connection, &byte, 1) == 1);
}
template <int Number>
[[gnu::noinline]] void query(int connection, int times) {
  for (int count = 0; count < times; ++count) ask_backend(connection);
}
KNOWN void await_request(int connection) {
  char byte = 0;
  EXPECT(read(connection, &byte, 1) == 1);
}
KNOWN void write_log(int pipe) { EXPECT(write(pipe, page.data(), kPage) == kPage); }
KNOWN void run_helper() {
  const pid_t child = fork();
  if (child == 0) {
    nap(20 * kMs);
    _exit(0);
  }
  EXPECT(waitpid(child, nullptr, 0) == child);
}
KNOWN void touch_index(char* memory) {
  EXPECT(*static_cast<volatile char*>(memory) == 0 && madvise(memory, kPage, MADV_DONTNEED) == 0);
}
KNOWN void take_turn(std::mutex& mutex) { keep(std::unique_lock{mutex}.owns_lock()); }
KNOWN void back_off(long ns) { nap(ns); }
KNOWN void poll_once() { EXPECT(poll(nullptr, 0, 1) == 0); }
KNOWN void await_job(sem_t* jobs) { EXPECT(sem_wait(jobs) == 0); }
KNOWN void handle_job() {
  burn_ms(2);
  back_off(8 * kMs);
  keep(0);
}
KNOWN void crunch() { spin(1'000'000); }

namespace {

void start_disk() {
  const int file = open("wal", O_WRONLY | O_CREAT, 0600);
  repeat_timed("disk", [=] { commit_wal(file); });
}

int connect_to_backend() {
  sockaddr_in address = loopback();
  const int listener = listen_on(address);
  const int client = socket(AF_INET, SOCK_STREAM, 0);
  EXPECT(connect(client, as_address(address), sizeof address) == 0);
  repeat_for_ever("backend", [served = accept(listener, nullptr, nullptr)] {
    await_request(served);
    nap(2 * kMs);
    EXPECT(write(served, "!", 1) == 1);
  });
  return client;
}

void start_network() {
  repeat_timed("network", [client = connect_to_backend()] { ask_backend(client); });
}

// One caller of a shared function has 40% of the waits, and each of the others 3%.
template <int... Numbers>
void start_queries(std::integer_sequence<int, Numbers...> /*callers*/) {
  repeat_for_ever("queries", [client = connect_to_backend()] {
    (query<Numbers>(client, Numbers == 0 ? 13 : 1), ...);
  });
}

void start_pipe() {
  std::array<int, 2> ends{};
  EXPECT(pipe(ends.data()) == 0 && fcntl(ends[1], F_SETPIPE_SZ, kPage) > 0);
  repeat_for_ever("reader", [=] {
    std::array<char, kPage> buffer;
    nap(2 * kMs);
    EXPECT(read(ends[0], buffer.data(), kPage) > 0);
  });
  repeat_timed("pipe", [=] { write_log(ends[1]); });
}

// A slow handler of faults stands in for a disk, whose speed is not known.
void start_faults() {
  const auto faults = static_cast<int>(syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY));
  tell("can_fault", faults >= 0 ? 1 : 0);
  if (faults < 0) return;
  void* memory = mmap(nullptr, kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const uffdio_range range{reinterpret_cast<std::uintptr_t>(memory), kPage};
  uffdio_api api{.api = UFFD_API};
  uffdio_register watch{.range = range, .mode = UFFDIO_REGISTER_MODE_MISSING};
  EXPECT(ioctl(faults, UFFDIO_API, &api) == 0 && ioctl(faults, UFFDIO_REGISTER, &watch) == 0);
  repeat_for_ever("pager", [=] {
    uffd_msg fault{};
    EXPECT(read(faults, &fault, sizeof fault) > 0);
    nap(2 * kMs);
    uffdio_zeropage zero{.range = range};
    ioctl(faults, UFFDIO_ZEROPAGE, &zero);
  });
  repeat_timed("page_fault", [=] { touch_index(static_cast<char*>(memory)); });
}

void start_lock() {
  static std::mutex mutex;
  repeat_for_ever("holder", [] {
    nap(kMs / 10);
    const std::scoped_lock lock{mutex};
    nap(2 * kMs);
  });
  repeat_timed("lock", [] { take_turn(mutex); });
}

void start_condition() {
  repeat_timed("condition", [] {
    std::mutex mutex;
    std::unique_lock lock{mutex};
    std::condition_variable{}.wait_for(lock, std::chrono::milliseconds{1});
  });
}

// Three quarters in one kind of wait, and a quarter in another.
void start_mixed() {
  repeat_until_stop("mixed", [&asleep = waited["mixed_sleep"], &polling = waited["mixed_poll"]] {
    const long start = now_ns();
    back_off(3 * kMs);
    const long middle = now_ns();
    poll_once();
    asleep += middle - start;
    polling += now_ns() - middle;
  });
}

// One worker has jobs for half of its time, and a crowd of others never has any.
void start_pool() {
  static sem_t jobs;
  static sem_t no_jobs;
  static sem_t done;
  for (sem_t* each : {&jobs, &no_jobs, &done}) sem_init(each, 0, 0);
  for (int count = 0; count < 100; ++count) repeat_for_ever("spare", [] { await_job(&no_jobs); });
  repeat_for_ever("worker", [] {
    await_job(&jobs);
    handle_job();
    sem_post(&done);
  });
  repeat_for_ever("feeder", [] {
    nap(10 * kMs);
    sem_post(&jobs);
    sem_wait(&done);
  });
}

void start_crowded() {
  cpu_set_t one{};
  CPU_SET(sched_getcpu(), &one);
  EXPECT(sched_setaffinity(0, sizeof one, &one) == 0);
  for (int count = 0; count < 4; ++count) repeat_for_ever("crowded", crunch);
}

void serve_slowly(int listener) {
  for (int count = 0; count < 8; ++count) {
    repeat_for_ever("upstream", [=] {
      constexpr std::string_view kReply = "HTTP/1.0 200 OK\r\nContent-Length: 3\r\n\r\nEND";
      const int connection = accept(listener, nullptr, nullptr);
      std::array<char, kPage> request;
      keep(read(connection, request.data(), kPage));
      nap(100 * kMs);
      send(connection, kReply.data(), kReply.size(), MSG_NOSIGNAL);
      close(connection);
    });
  }
}

void stop() {
  is_stopping = true;
  while (const int left = timed_threads) timed_threads.wait(left);
  for (const auto& [name, ns] : waited) tell(name.c_str(), ns);
}

}  // namespace

int main() {
  const std::map<std::string, void (*)()> kinds{
      {"disk", start_disk},
      {"network", start_network},
      {"pipe", start_pipe},
      {"child", [] { repeat_timed("child", run_helper); }},
      {"page_fault", start_faults},
      {"lock", start_lock},
      {"condition", start_condition},
      {"sleep", [] { repeat_timed("sleep", [] { back_off(kMs); }); }},
      {"poll", [] { repeat_timed("poll", poll_once); }},
      {"mixed", start_mixed}};
  while (true) {
    const std::string command = await_command();
    for (const auto& [name, start] : kinds) {
      if (command == name || command == "all") start();
    }
    if (command == "queries") start_queries(std::make_integer_sequence<int, 21>{});
    if (command == "pool") start_pool();
    if (command == "crowded") start_crowded();
    if (command == "hold") EXPECT(pipe(gate.data()) == 0);
    if (command == "go") close(gate[1]);
    if (command == "stop") stop();
    if (command.starts_with("last ")) {
      std::this_thread::sleep_for(std::chrono::milliseconds{std::stol(command.substr(5))});
    }
    if (command == "upstream tcp") {
      sockaddr_in address = loopback();
      serve_slowly(listen_on(address));
      tell("port", ntohs(address.sin_port));
    }
    if (command == "upstream unix") {
      sockaddr_un address{AF_UNIX, "upstream.sock"};
      serve_slowly(listen_on(address));
    }
  }
}
