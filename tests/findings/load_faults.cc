// Spins, leaks and hoards, each with a healthy twin. Each command is one kind.
#include <fcntl.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cstring>
#include <deque>
#include <map>
#include <utility>
#include <vector>

#include "started.h"

constexpr std::size_t kMebibyte = 1 << 20;

std::atomic<bool> never;

KNOWN void wait_for_flag() {
  while (!never) keep(0);
}

KNOWN void yield_for_flag() {
  while (!never) sched_yield();
}

KNOWN void count_until_flag() {
  for (long turns = 0; !never; keep(++turns)) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#else
    asm volatile("yield");
#endif
  }
}

// Healthy loops of a few instructions each.
std::array<double, 1 << 16> numbers;

KNOWN void dot_product() {
  for (double sum = 0; !never; numbers[0] = sum) {
    for (const double number : numbers) sum += number * number;
  }
}

KNOWN void matrix_product() {
  constexpr int kSide = 256;
  for (int cell = 0; !never; cell = (cell + 1) % (kSide * kSide)) {
    double sum = 0;
    for (int k = 0; k < kSide; ++k)
      sum += numbers[cell / kSide * kSide + k] * numbers[k * kSide + cell % kSide];
    numbers[cell] = sum;
  }
}

KNOWN void sieve() {
  static std::array<bool, 1 << 22> is_composite;
  for (std::size_t step = 2; !never; step = 2 + step % 50) {
    for (std::size_t at = 2 * step; at < is_composite.size(); at += step)
      is_composite[keep(at)] = true;
  }
}

KNOWN void short_hash() {
  for (unsigned long hash = 1; !never; keep(hash)) hash = (hash ^ 0x5b) * 0x100000001b3;
}

// These two leave every general register as it was.
KNOWN void logistic_map() {
  double x = numbers[1] + 0.3;
  while (!never) x = 3.9 * x * (1 - x);
  numbers[1] = x;
}

KNOWN void count_in_memory() {
  static std::atomic<long> count;
  while (!never) ++count;
}

KNOWN void paced_loop() {
  while (!never) burn_ms(5), usleep(1000);
}

template <int kStep>
[[gnu::noinline]] void step() {
  spin(keep(20'000 + kStep));
}

// Never sleeps either, but gets somewhere.
template <int... kSteps>
void varied_work(std::integer_sequence<int, kSteps...> /*unused*/) {
  while (!never) (step<kSteps>(), ...);
}

// One loop of some hundred bytes, as a hash function is.
template <unsigned... kRounds>
void digest(std::integer_sequence<unsigned, kRounds...> /*unused*/) {
  for (unsigned state = 1; !never; keep(state)) {
    ((state = (state ^ state >> 13) * (0x9e3779b1 + 2 * kRounds)), ...);
  }
}

// NOLINTBEGIN(clang-analyzer-unix.Malloc): leaks are the subject
KNOWN void* filled(std::size_t bytes) {
  return keep(std::memset(keep(std::malloc(bytes)), 1, bytes));
}

KNOWN void leaky_site() { keep(filled(200'000)); }

KNOWN void cache_site() {
  static std::deque<void*> kept;
  kept.push_back(filled(100'000));
  if (kept.size() <= 200) return;
  std::free(kept.front());
  kept.pop_front();
}

KNOWN void forgotten_thread() {
  while (keep(true)) pause();
}

void add_thread() { std::thread{forgotten_thread}.detach(); }
void add_socket() { EXPECT(socket(AF_UNIX, SOCK_STREAM, 0) >= 0); }

void repeat(const char* name, void (*work)(), int rest_us = 10'000) {
  start(name, [=] {
    for (int round = 0; round < 900; ++round) work(), usleep(rest_us);
  });
}

void churn() {
  // Or the cache would move to a second arena, and memory would truly grow.
  mallopt(M_ARENA_MAX, 1);  // NOLINT(concurrency-mt-unsafe): no other thread runs yet
  for (int round = 0; round < 200; ++round) cache_site();
  repeat("churner", [] {
    static std::vector<int> open;
    cache_site();
    std::thread{[] { usleep(100'000); }}.detach();
    open.push_back(socket(AF_UNIX, SOCK_STREAM, 0));
    if (open.size() < 30) return;
    for (const int fd : std::exchange(open, {})) close(fd);
  });
}

KNOWN void deep_stack() {
  std::array<char, 6 * kMebibyte> frame;
  keep(std::memset(keep(frame.data()), 1, frame.size()));
  tell("deep", 1);
  forgotten_thread();
}

void* mapped(std::size_t bytes, int flags, int fd = -1) {
  return mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags | MAP_POPULATE, fd, 0);
}

// In MiB: 24 live in small blocks and 16 in a large one, 48 freed between the small ones, 6 of
// stack, 12 shared, 20 mapped by hand, and 64 allocated but never touched.
void lay_out_memory() {
  std::thread{deep_stack}.detach();
  std::thread{[] {
    std::vector<void*> blocks(72 * 256);
    for (void*& block : blocks) block = filled(4080);
    for (std::size_t index = 0; index < blocks.size(); ++index) {
      if (index % 3 != 2) std::free(blocks[index]);
    }
  }}.join();
  keep(filled(16 * kMebibyte));
  keep(std::malloc(64 * kMebibyte));
  keep(mapped(12 * kMebibyte, MAP_SHARED | MAP_ANONYMOUS));
  keep(mapped(20 * kMebibyte, MAP_PRIVATE | MAP_ANONYMOUS));
}

// Puts the word wherever a careless tool would pick it up.
void plant(const std::string& word) {
  keep(strdup((word + "-heap").c_str()));
  const int file = open((word + "-file").c_str(), O_RDWR | O_CREAT, 0600);
  EXPECT(ftruncate(file, 4096) == 0);
  keep(mapped(4096, MAP_SHARED, file));
  keep(mmap(nullptr, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0));
  keep(mapped(4096, MAP_SHARED, memfd_create((word + "-memfd").c_str(), 0)));
  start("listener", [=] {
    sockaddr_un on_stack{AF_UNIX};
    (word + "-socket").copy(on_stack.sun_path, sizeof on_stack.sun_path - 1);
    const int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    if (listener < 0) std::abort();
    EXPECT(bind(listener, reinterpret_cast<sockaddr*>(&on_stack), sizeof on_stack) == 0);
    listen(listener, 1);
    accept(listener, nullptr, nullptr);
  });
}

auto* loop_named(const std::string& name) {
  const std::map<std::string, void (*)()> loops{
      {"wait_for_flag", wait_for_flag},
      {"yield_for_flag", yield_for_flag},
      {"count_until_flag", count_until_flag},
      {"dot_product", dot_product},
      {"matrix_product", matrix_product},
      {"sieve", sieve},
      {"short_hash", short_hash},
      {"logistic_map", logistic_map},
      {"count_in_memory", count_in_memory},
      {"digest", [] { digest(std::make_integer_sequence<unsigned, 48>{}); }}};
  return loops.at(name);
}

int main() {
  while (keep(true)) {
    const std::string line = await_command();
    const std::string command = line.substr(0, line.find(' '));
    const std::string operand = line.substr(line.find(' ') + 1);
    const auto times = [&](void (*work)()) {
      for (int count = std::stoi(operand); count > 0; --count) work();
    };
    if (command == "loop") start("looper", loop_named(operand));
    if (command == "paced") start("paced", paced_loop);
    if (command == "varied")
      start("varied", [] { varied_work(std::make_integer_sequence<int, 40>{}); });
    if (command == "pile") repeat("piler", [] { leaky_site(), add_thread(), add_socket(); });
    if (command == "trickle") repeat("piler", [] { add_thread(), add_socket(); }, 50'000);
    if (command == "churn") churn();
    if (command == "threads") times(add_thread);
    if (command == "sockets") times(add_socket);
    if (command == "blocks") times(leaky_site);
    if (command == "layout") lay_out_memory();
    if (command == "plant") plant(operand);
    if (command == "name") start(strdup(operand.c_str()), paced_loop);
  }
}
// NOLINTEND(clang-analyzer-unix.Malloc)
