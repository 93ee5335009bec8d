// A quiet service, and each command an episode in its life. It tells when each began and ended.
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <filesystem>
#include <sstream>
#include <thread>

#include "target.h"

std::atomic<void (*)()> next_job;

// A template, so that callers share no function even in the debug information.
template <long kMs>
[[gnu::always_inline]] inline void work_for_ms() {
  for (const long end = now_ns() + kMs * 1'000'000; now_ns() < end;) spin(100'000);
}

KNOWN void serve_request() { keep((spin(500'000), 0)); }
KNOWN void await_request() { keep(usleep(20'000)); }

// The three share the time, so only their caller explains it.
KNOWN void sort_keys() { keep((work_for_ms<7>(), 0)); }
KNOWN void hash_keys() { keep((work_for_ms<9>(), 1)); }
KNOWN void pack_keys() { keep((work_for_ms<8>(), 2)); }
KNOWN void rebuild_index() {
  for (const long end = now_ns() + 1'000'000'000; now_ns() < end;) {
    sort_keys();
    hash_keys();
    pack_keys();
  }
}

// The usual work, but far more of it.
KNOWN void replay_log() {
  for (const long end = now_ns() + 1'000'000'000; now_ns() < end;) serve_request();
}

KNOWN void flush_journal() { keep(usleep(1'000'000)); }

KNOWN void load_cache() {
  constexpr std::size_t kBytes = 64 << 20;
  keep(std::memset(keep(std::malloc(kBytes)), 1, kBytes));  // NOLINT(*.Malloc): it is to stay
}

KNOWN void last_words() {
  while (keep(true)) spin(1000);
}

KNOWN void serve() {
  while (keep(true)) {
    if (const auto job = next_job.load()) {
      job();
      next_job = nullptr;
    }
    serve_request();
    await_request();
  }
}

void run_job(const std::string& name, void (*job)()) {
  tell((name + "_began").c_str(), now_ns(CLOCK_REALTIME) / 1'000'000);
  for (next_job = job; next_job != nullptr;) usleep(1000);
  tell((name + "_ended").c_str(), now_ns(CLOCK_REALTIME) / 1'000'000);
}

// From a copy that is gone afterwards, as after an upgrade.
void use_plugin(const std::string& path, bool runs) {
  const std::string copy = "./plugin-" + std::to_string(now_ns()) + ".so";
  std::filesystem::copy_file(path, copy);
  void* plugin = dlopen(copy.c_str(), RTLD_NOW);
  if (plugin == nullptr) abort();
  if (runs) reinterpret_cast<void (*)()>(dlsym(plugin, "run_plugin"))();
  usleep(runs ? 300'000 : 20'000);
  dlclose(plugin);
  unlink(copy.c_str());
}

KNOWN void churn(const std::string& plugin) {
  for (int round = 0; keep(true); ++round) {
    std::thread{[] { work_for_ms<10>(); }}.join();
    if (fork() == 0) _exit(execlp("sleep", "sleep", "0.1", nullptr));
    use_plugin(plugin, round % 8 == 0);
    wait(nullptr);
  }
}

int main() {
  std::thread{serve}.detach();
  tell("pid", getpid());
  while (keep(true)) {
    std::istringstream words{await_command()};
    std::string command;
    std::string argument;
    words >> command >> argument;
    if (command == "rest") usleep(std::stoi(argument) * 1'000'000);
    if (command == "spike") run_job(command, rebuild_index);
    if (command == "replay") run_job(command, replay_log);
    if (command == "stall") run_job(command, flush_journal);
    if (command == "grow") run_job(command, load_cache);
    if (command == "burn") next_job = last_words;
    if (command == "plugin") use_plugin(argument, true);
    if (command == "churn") std::thread{churn, argument}.detach();
    if (command == "exec") execlp("cat", "cat", nullptr);
    if (command == "child" && fork() == 0) {
      EXPECT(setuid(std::stoi(argument)) == 0);
      _exit(execlp("sleep", "sleep", "600", nullptr));
    }
  }
}
