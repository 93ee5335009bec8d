#include "scene.h"

#include <sys/wait.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <map>

#include "repeats.h"
#include "sampling.h"

namespace {

auto& scenes() {
  static std::map<std::string, void (*)()> by_name;
  return by_name;
}

}  // namespace

extern "C" [[gnu::weak]] const char* gnu_get_libc_version();

const char* argument = "";

Scene::Scene(const char* name, void (*play)()) { scenes()[name] = play; }

void show(const char* expression, long value) {
  std::printf("%s = %ld, errno %d\n", expression, value, errno);
}

int glibc_minor() {
  return &gnu_get_libc_version == nullptr ? 0 : std::stoi(gnu_get_libc_version() + 2);
}

int rounds(int quick) { return profpack::test::repeats(quick, 25 * quick); }

void churn() { free(keep(malloc(keep(300U)))); }

std::string path_of_library(const std::string& name) {
  return std::filesystem::read_symlink("/proc/self/exe").replace_filename(name);
}

int status_of(pid_t child) {
  int status = -1;
  EXPECT(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child);
  return status;
}

int in_child(const std::function<void()>& work) {
  const pid_t child = fork();
  if (child != 0) return status_of(child);
  work();
  _exit(0);
}

std::jthread in_background(std::function<void()> work) {
  return std::jthread{[work = std::move(work)](const std::stop_token& stop) {
    while (!stop.stop_requested()) work();
  }};
}

void await_asleep(pid_t tid) {
  for (std::string line;
       line.find(") S ") == std::string::npos && line.find(") Z ") == std::string::npos;
       sched_yield()) {
    std::ifstream stat{"/proc/" + std::to_string(tid) + "/stat"};
    EXPECT(!std::getline(stat, line).fail());
  }
}

std::jthread asleep_in(std::function<void()> work) {
  std::atomic<pid_t> tid = 0;
  std::jthread thread{[&tid, work = std::move(work)] {
    tid = gettid();
    work();
  }};
  while (tid == 0) sched_yield();
  await_asleep(tid);
  return thread;
}

sigset_t set_of(int signal) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, signal);
  return set;
}

sigset_t all_signals() {
  sigset_t set;
  sigfillset(&set);
  return set;
}

timespec in_ms(long ms, clockid_t clock) {
  const long ns = now_ns(clock) + ms * 1'000'000;
  return {ns / 1'000'000'000, ns % 1'000'000'000};
}

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IONBF, 0);
  EXPECT(argc >= 2 && scenes().contains(argv[1]));
  if (argc > 2) argument = argv[2];
  // So that a test can tell that it does not compare two runs without the probe.
  if (own_region() != nullptr && std::getenv("SAY_IF_PROBED") != nullptr) {
    std::fputs("probed\n", stderr);
  }
  scenes()[argv[1]]();
}
