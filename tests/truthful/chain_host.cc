// Runs the chain that it was linked with, or one that it loads. It takes its commands from its
// arguments, or else from its input.
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <span>
#include <thread>

#include "target.h"

extern "C" [[gnu::weak]] void run_chain(long ms);

namespace {

void* library = nullptr;
auto* chain = run_chain;

KNOWN void start_endless_chain() {
  std::thread{[] {
    pthread_setname_np(pthread_self(), "endless");
    chain(3'600'000);
  }}.detach();
}

void load(const std::string& path) {
  library = dlopen(path.c_str(), RTLD_NOW);
  EXPECT(library != nullptr);
  chain = reinterpret_cast<void (*)(long)>(dlsym(library, "run_chain"));
  tell("chain_at", reinterpret_cast<long>(chain));
}

// Each mapping of code is a record for perf to deliver.
void reload_often(const std::string& path) {
  for (int round = 0; round < 1000; ++round) EXPECT(dlclose(dlopen(path.c_str(), RTLD_NOW)) == 0);
}

void obey(const std::string& command) {
  const std::string argument = command.substr(command.find(' ') + 1);
  if (command.starts_with("load ")) load(argument);
  if (command.starts_with("reload ")) reload_often(argument);
  if (command == "unload") EXPECT(dlclose(library) == 0);
  if (command.starts_with("run ")) chain(std::stol(argument));
  if (command == "start") start_endless_chain();
  if (command.starts_with("chroot ")) EXPECT(chroot(argument.c_str()) == 0 && chdir("/") == 0);
}

}  // namespace

int main(int argc, char** argv) {
  for (const char* command : std::span{argv + 1, argv + argc}) obey(command);
  if (argc > 1) return 0;
  for (;;) obey(await_command());
}
