// A parent of many children, or of other users' processes. Given a number, it is only a job that
// works for that many milliseconds; given a user too, it first idles and then becomes that one.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <memory>
#include <sstream>
#include <vector>

#include "target.h"

KNOWN void work_as_job(long ms) { burn_ms(ms); }
KNOWN void work_as_child() { spin(1L << 60); }
KNOWN void wait_as_child() {
  keep(malloc(1'000'003));  // NOLINT(clang-analyzer-unix.Malloc): the leak is the point
  pause();
}

// Each `path` has a stack of its own.
KNOWN void allocate_along(unsigned path, int depth);
KNOWN void turn_aside(unsigned path, int depth) {
  allocate_along(path, depth);
  keep(0);
}
KNOWN void allocate_along(unsigned path, int depth) {
  if (depth == 0) {
    keep(malloc(16));  // NOLINT(clang-analyzer-unix.Malloc): the leak is the point
  } else {
    (path % 2 == 0 ? allocate_along : turn_aside)(path / 2, depth - 1);
  }
  keep(0);
}

#define TENFOLD(text) text text text text text text text text text text
// Its symbol has 1,000 letters, which makes a large reply cheap.
void with_long_name() asm(TENFOLD(TENFOLD("a_longname")));
void with_long_name() { keep(0); }

namespace {

constexpr std::size_t kPage = 4096;

// As a JIT has: bare memory, and a file that no other process maps.
struct GeneratedCode {
  GeneratedCode() {
    const int program = open("/proc/self/exe", O_RDONLY);
    const int copy = memfd_create("code", 0);
    EXPECT(sendfile(copy, program, nullptr, 1 << 30) > 0);
    file = mmap(nullptr, 2 * kPage, PROT_READ | PROT_EXEC, MAP_PRIVATE, copy, 0);
    EXPECT(file != MAP_FAILED && bare != MAP_FAILED);
    close(copy);
    close(program);
  }
  GeneratedCode(const GeneratedCode&) = delete;
  GeneratedCode& operator=(const GeneratedCode&) = delete;
  ~GeneratedCode() {
    munmap(file, 2 * kPage);
    munmap(bare, kPage);
  }

  void* file = nullptr;
  void* bare = mmap(nullptr, kPage, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
};

pid_t start(auto work) {
  const pid_t child = fork();
  EXPECT(child >= 0);
  if (child != 0) return child;
  work();
  std::_Exit(0);
}

void replace(std::vector<pid_t>& children, long count, bool generates_code) {
  for (const pid_t child : children) kill(child, SIGKILL);
  for (const pid_t child : children) waitpid(child, nullptr, 0);
  children.clear();
  for (; count > 0; --count) {
    const auto code = generates_code ? std::make_unique<GeneratedCode>() : nullptr;
    children.push_back(start(wait_as_child));
  }
  tell("last", children.back());
}

pid_t start_job(uid_t user, const char* ms) {
  return start([&] {
    EXPECT(setuid(user) == 0);
    execl("./private-job", "private-job", ms, nullptr);
  });
}

}  // namespace

int main(int count, char** arguments) {
  if (count > 2) {
    usleep(60'000);
    EXPECT(setuid(static_cast<uid_t>(std::stoul(arguments[2]))) == 0);
  }
  if (count > 1) {
    work_as_job(std::stol(arguments[1]));
    return 0;
  }
  for (std::vector<pid_t> children;;) {
    std::istringstream line{await_command()};
    std::string command;
    uid_t number = 0;
    line >> command >> number;
    if (command == "plain" || command == "generated") {
      replace(children, number, command == "generated");
    }
    if (command == "worker") {
      tell("worker", start([&] {
             EXPECT(setuid(number) == 0);
             work_as_child();
           }));
    }
    if (command == "job") tell("job", start_job(number, "600000"));
    if (command == "short-jobs") {
      start([&] {
        for (;;) waitpid(start_job(number, "15"), nullptr, 0);
      });
    }
    if (command == "dropping-jobs") {
      const std::string user = std::to_string(number);
      const auto job = [&] { execl("./private-job", "private-job", "25", user.c_str(), nullptr); };
      start([&] {
        for (;;) waitpid(start(job), nullptr, 0);
      });
    }
    if (command == "become") EXPECT(setuid(number) == 0);
    if (command == "stacks") {
      for (unsigned path = 0; path < number; ++path) allocate_along(path, 100);
    }
    if (command == "name") {
      tell("address", reinterpret_cast<long>(&with_long_name));
    }
  }
}
