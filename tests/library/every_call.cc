// Uses every call of the C++ API. every_call.c prints and writes the same.
#include <profpack/profpack.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "known_work.h"

using namespace std::chrono_literals;

static void save_as(const char* path, const std::string& bytes) {
  save(path, bytes.data(), bytes.size());
}

static void print_rates(const char* when) {
  const profpack::Rates rates = profpack::rates();
  std::printf("%s: %lu %ld %lu\n", when, rates.heap_bytes, rates.block.count(),
              rates.mutex_fraction);
}

int main(int argc, char** argv) try {
  const auto options = profpack::Options::from_flags(argc, argv);
  for (int index = 1; index < argc; ++index) std::printf("left: %s\n", argv[index]);
  save_as("cmdline", profpack::cmdline());

  const profpack::Rates at_first = profpack::rates();
  profpack::set_profiling(true);
  print_rates("on");
  profpack::set_rates(at_first);
  profpack::set_rates({.heap_bytes = 1});
  print_rates("set");
  profpack::Profiler profiler{options};
  profiler.start();
  profiler.start();
  print_rates("started");
  profiler.record("cpu", "recorded-cpu");
  profiler.record("mutex", "recorded-mutex", 1);
  print_rates("recording");

  keep_block();
  hold_lock();
  start_spinner();
  save_as("lookup-heap", profpack::lookup("heap"));
  save_as("lookup-threads", profpack::lookup("goroutine", 2));
  try {
    profpack::lookup("nothing");
  } catch (const profpack::ProfileNotFound& error) {
    std::puts(error.what());
  }
  const std::stop_source never;
  save_as("window-cpu", profpack::cpu_profile(never.get_token(), 0s));
  save_as("window-trace", profpack::trace(never.get_token(), 0.3s));
  save_as("bundle", profpack::collect_all(never.get_token(), {.cpu = 300ms, .trace = 50ms}));
  stop_spinner();
  profiler.write();
  profiler.write(1);

  std::printf("serving %s\n", profiler.http_address().c_str());
  std::fflush(stdout);
  std::getchar();
  profiler.stop();
  print_rates("stopped");
  profpack::set_profiling(false);
  print_rates("off");
  profiler.stop_on_signal(SIGUSR1, true);
  std::raise(SIGUSR1);
  for (;;) pause();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
