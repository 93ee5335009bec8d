// Transfers blocks and sleeps without ever retrying, and counts what was cut short or stretched.
// Each command is answered with the counts so far.
#include <poll.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <thread>
#include <utility>
#include <vector>

#include "target.h"

constexpr long kBlockBytes = 200'000;
constexpr int kLongSleepMs = 300;

std::atomic<long> transfers;
std::atomic<long> cut_short;
std::atomic<long> stretched;

void repeat(auto work) {
  std::thread{[work] {
    for (std::vector<char> block(kBlockBytes);;) work(block.data());
  }}.detach();
}

KNOWN void prepare_block() { spin(100'000); }

void count_transfer(long bytes) {
  ++transfers;
  if (bytes != kBlockBytes) ++cut_short;
}

void transfer_by_pipe() {
  std::array<int, 2> ends{};
  EXPECT(pipe(ends.data()) == 0);
  repeat([=](char* block) {
    prepare_block();
    count_transfer(write(ends[1], block, kBlockBytes));
  });
  repeat([=](char* block) { cut_short += read(ends[0], block, kBlockBytes) < 0 ? 1 : 0; });
}

void transfer_by_socket() {
  std::array<int, 2> ends{};
  EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
  const int buffer_bytes = kBlockBytes / 8;
  setsockopt(ends[1], SOL_SOCKET, SO_SNDBUF, &buffer_bytes, sizeof buffer_bytes);
  repeat([=](char* block) {
    prepare_block();
    count_transfer(send(ends[1], block, kBlockBytes, 0));
  });
  repeat([=](char* block) { count_transfer(recv(ends[0], block, kBlockBytes, MSG_WAITALL)); });
}

long voluntary_switches() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

// `sleep` takes milliseconds, and returns 0 once they are over.
void sleep_between_work(auto sleep) {
  repeat([=](char*) {
    prepare_block();
    if (sleep(1) != 0) ++cut_short;
  });
  // A timeout that starts again goes to sleep twice. A clock could not tell that from a busy host.
  repeat([=](char*) {
    prepare_block();
    const long before = voluntary_switches();
    if (sleep(kLongSleepMs) != 0) ++cut_short;
    // The first time, the thread may also wait for a page.
    static thread_local bool is_warm = false;
    if (std::exchange(is_warm, true) && voluntary_switches() - before > 1) ++stretched;
  });
}

int main() {
  transfer_by_pipe();
  transfer_by_socket();
  sleep_between_work([](int ms) { return poll(nullptr, 0, ms); });
  sleep_between_work([epoll = epoll_create1(0)](int ms) {
    epoll_event event{};
    return epoll_wait(epoll, &event, 1, ms);
  });
  sleep_between_work([](int ms) {
    const timespec time{0, ms * 1'000'000L};
    return nanosleep(&time, nullptr);
  });
  for (;;) {
    tell("transfers", transfers);
    tell("cut_short", cut_short);
    tell("stretched", stretched);
    await_command();
  }
}
