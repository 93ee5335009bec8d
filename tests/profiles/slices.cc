// Works in a 3:1 split, in slices far shorter than a sample's period. Each command adds one way.
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <thread>

#include "target.h"

KNOWN void heavy(long rounds) { spin(3 * rounds); }
KNOWN void light(long rounds) { spin(rounds); }

// Two threads take turns, through pipes.
KNOWN void take_turns() {
  constexpr long kRounds = 20'000;
  std::array<int, 2> there{};
  std::array<int, 2> back{};
  EXPECT(pipe(there.data()) == 0 && pipe(back.data()) == 0);
  const auto play = [](void (*work)(long), int in, int out) {
    for (char ball = 0; read(in, &ball, 1) == 1 && write(out, &ball, 1) == 1;) work(kRounds);
  };
  std::thread{play, heavy, there[0], back[1]}.detach();
  std::thread{play, light, back[0], there[1]}.detach();
  EXPECT(write(there[1], "", 1) == 1);
}

KNOWN void start_children(const char* program) {
  while (keep(true)) {
    for (const char* work : {"heavy", "light"}) {
      const pid_t child = fork();
      if (child == 0) _exit(execl(program, program, work, nullptr));
      waitpid(child, nullptr, 0);
    }
  }
}

int main(int count, char** words) {
  if (count > 1) {
    (std::string{words[1]} == "heavy" ? heavy : light)(3'000'000);
    return 0;
  }
  while (keep(true)) {
    const std::string command = await_command();
    if (command == "turns") take_turns();
    if (command == "children") std::thread{start_children, words[0]}.detach();
    if (command == "privileged") std::thread{start_children, "./privileged"}.detach();
    if (command.starts_with("unprobed ")) {
      std::thread{[line = "exec env -u LD_PRELOAD " + command.substr(command.find(' '))] {
        EXPECT(std::system(line.c_str()) == 0);  // NOLINT(*-mt-unsafe, *-command-processor)
      }}.detach();
    }
  }
}
