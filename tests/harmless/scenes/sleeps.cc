// Sleeps and waits that the probe's timers, or their signal, must leave alone.
#include <fcntl.h>
#include <linux/io_uring.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <array>
#include <atomic>

#include "sampling.h"
#include "scene.h"

// Whether each signal, left at its default, ends the process or a sleep.
SCENE(gets_every_signal) {
  for (int signal = 1; signal < NSIG; ++signal) {
    if (signal >= SIGSTOP && signal <= SIGTTOU) continue;
    std::array<int, 2> line{};
    EXPECT(pipe(line.data()) == 0);
    const pid_t child = fork();
    if (child == 0) {
      prctl(PR_SET_DUMPABLE, 0);
      pollfd input{line[0], POLLIN};
      _exit(poll(&input, 1, -1) == 1 ? 0 : 1);
    }
    await_asleep(child);
    kill(child, signal);
    await_asleep(child);
    EXPECT(write(line[1], "", 1) == 1);
    SHOW(status_of(child));
  }
}

SCENE(gets_urgent_data) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* name = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  const int sender = socket(AF_INET, SOCK_STREAM, 0);
  EXPECT(bind(listener, name, size) == 0 && listen(listener, 1) == 0 &&
         getsockname(listener, name, &size) == 0 && connect(sender, name, size) == 0);
  EXPECT(fcntl(accept(listener, nullptr, nullptr), F_SETOWN, getpid()) == 0);
  start_timers();
  const auto urging = in_background([=] {
    EXPECT(send(sender, "!", 1, MSG_OOB) == 1);
    usleep(1000);
  });
  SHOW(usleep(50'000));
}

SCENE(traces_its_child) {
  const pid_t child = fork();
  if (child == 0) {
    ptrace(PTRACE_TRACEME, 0, nullptr, nullptr);
    burn_ms(30);
    _exit(3);
  }
  SHOW(status_of(child));
}

SCENE(has_libc_start_a_thread) {
  sigevent event{};
  event.sigev_notify = SIGEV_THREAD;
  event.sigev_notify_function = [](sigval) {};
  timer_t timer{};
  SHOW(timer_create(CLOCK_MONOTONIC, &event, &timer));
  start_timers();
}

// Each completion wakes the sleep for nothing, and the kernel starts it again without a word.
// The argument is how many seconds it goes on.
SCENE(is_woken_for_nothing) {
  io_uring_params parameters{};
  const long ring = syscall(SYS_io_uring_setup, 1, &parameters);
  if (ring < 0) return;  // containers refuse it
  const auto map = [&](long offset) {
    return static_cast<char*>(
        mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, static_cast<int>(ring), offset));
  };
  char* queues = map(IORING_OFF_SQ_RING);
  const auto word = [&](unsigned offset) {
    return std::atomic_ref{*reinterpret_cast<unsigned*>(queues + offset)};
  };
  const timespec moment{0, 20'000};
  *reinterpret_cast<io_uring_sqe*>(map(IORING_OFF_SQES)) = {
      .opcode = IORING_OP_TIMEOUT, .addr = reinterpret_cast<std::uint64_t>(&moment), .len = 1};
  start_timers(Clock::kUserTime);
  for (const long end = now_ns() + std::stol(argument) * 1'000'000'000; now_ns() < end;) {
    ++word(parameters.sq_off.tail);
    EXPECT(syscall(SYS_io_uring_enter, ring, 1, 0, 0, 0, 0) == 1);
    pollfd completion{static_cast<int>(ring), POLLIN};
    EXPECT(poll(&completion, 1, 10'000) == 1);
    ++word(parameters.cq_off.head);
    spin(5000);
  }
}

// glibc makes each thread follow by the very signal that the timers use.
SCENE(changes_its_group) {
  start_timers();
  const std::array threads{in_background(churn), asleep_in([] { usleep(100'000); })};
  for (int round = rounds(200); round > 0; --round) EXPECT(setegid(getegid()) == 0);
  await_samples();
}

// Threads that work between sleeps, and never retry one.
SCENE(sleeps) {
  const int epoll = epoll_create1(0);
  std::array<int, 2> sockets{};
  socketpair(AF_UNIX, SOCK_STREAM, 0, sockets.data());
  constexpr timeval kPatience{0, 1};
  setsockopt(sockets[0], SOL_SOCKET, SO_RCVTIMEO, &kPatience, sizeof kPatience);
  const auto between_work = [](void (*sleep)(int), int fd) {
    return in_background([=] {
      spin(300'000);
      sleep(fd);
    });
  };
  const std::array threads{
      between_work([](int) { EXPECT(poll(nullptr, 0, 1) == 0); }, 0),
      between_work([](int) { EXPECT(usleep(100) == 0); }, 0),
      between_work(
          [](int fd) {
            epoll_event event{};
            EXPECT(epoll_wait(fd, &event, 1, 1) == 0);
          },
          epoll),
      between_work([](int fd) { EXPECT(read(fd, &fd, 1) == -1 && errno == EAGAIN); }, sockets[0])};
  await_command();
}

SCENE(sleeps_until_input) {
  pollfd input{STDIN_FILENO, POLLIN};
  const int epoll = epoll_create1(0);
  epoll_event event{EPOLLIN};
  EXPECT(epoll_ctl(epoll, EPOLL_CTL_ADD, STDIN_FILENO, &event) == 0);
  std::puts("ready");
  std::fflush(stdout);
  const bool polls = std::string_view{argument} == "poll";
  EXPECT((polls ? poll(&input, 1, -1) : epoll_wait(epoll, &event, 1, -1)) == 1);
}
