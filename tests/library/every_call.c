/* Uses every call of the C API. every_call.cc prints and writes the same. */
#include <profpack/profpack.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "known_work.h"

static profpack_buffer result;

static void must(profpack_status status) {
  if (status == PROFPACK_OK) return;
  fputs(profpack_last_error(), stderr);
  _exit(2);
}

static void save_as(const char* path, profpack_status status) {
  must(status);
  save(path, result.data, result.size);
  profpack_buffer_free(&result);
}

static void print_rates(const char* when) {
  uint64_t heap = 0;
  uint64_t block = 0;
  uint64_t mutex = 0;
  must(profpack_get_rate(PROFPACK_HEAP_BYTES, &heap));
  must(profpack_get_rate(PROFPACK_BLOCK_NS, &block));
  must(profpack_get_rate(PROFPACK_MUTEX_FRACTION, &mutex));
  printf("%s: %lu %lu %lu\n", when, heap, block, mutex);
}

static void take_windows(void) {
  const int64_t millisecond = 1000000;
  profpack_cancel* cancel = profpack_cancel_new();
  profpack_bundle_options windows = PROFPACK_BUNDLE_OPTIONS_INIT;
  windows.cpu_ns = 300 * millisecond;
  windows.trace_ns = 50 * millisecond;
  save_as("window-cpu", profpack_cpu_profile(cancel, -1, &result));
  save_as("window-trace", profpack_trace(NULL, 300 * millisecond, &result));
  save_as("bundle", profpack_collect_all(cancel, &windows, &result));
  profpack_cancel_request(cancel);
  save_as("cancelled-cpu", profpack_cpu_profile(cancel, INT64_MAX, &result));
  profpack_cancel_free(cancel);
}

int main(int argc, char** argv) {
  profpack_options options = PROFPACK_OPTIONS_INIT;
  must(profpack_options_from_flags(&options, &argc, argv));
  for (int index = 1; argv[index] != NULL; ++index) printf("left: %s\n", argv[index]);
  save_as("cmdline", profpack_cmdline(&result));
  fputs(profpack_version(), stderr);

  must(profpack_set_profiling(1));
  print_rates("on");
  must(profpack_set_rate(PROFPACK_HEAP_BYTES, 1));
  must(profpack_set_rate(PROFPACK_BLOCK_NS, 10000));
  print_rates("set");
  profpack_profiler* profiler = NULL;
  must(profpack_profiler_new(NULL, &profiler));
  must(profpack_profiler_start(profiler));
  profpack_profiler* idle = profiler;
  must(profpack_profiler_new(&options, &profiler));
  must(profpack_profiler_start(profiler));
  must(profpack_profiler_start(profiler));
  print_rates("started");
  must(profpack_profiler_record(profiler, "cpu", "recorded-cpu", 0));
  must(profpack_profiler_record(profiler, "mutex", "recorded-mutex", 1));
  print_rates("recording");

  keep_block();
  hold_lock();
  start_spinner();
  save_as("lookup-heap", profpack_lookup("heap", 0, &result));
  save_as("lookup-threads", profpack_lookup("goroutine", 2, &result));
  if (profpack_lookup("nothing", 0, &result) == PROFPACK_NOT_FOUND) puts(profpack_last_error());
  take_windows();
  stop_spinner();
  must(profpack_profiler_write(profiler, 0));
  must(profpack_profiler_write(profiler, 1));

  must(profpack_profiler_http_address(profiler, &result));
  printf("serving %s\n", result.data);
  fflush(stdout);
  getchar();
  must(profpack_profiler_stop(profiler));
  print_rates("stopped");
  profpack_profiler_free(idle);
  must(profpack_set_profiling(0));
  print_rates("off");
  must(profpack_profiler_stop_on_signal(profiler, SIGUSR1, 1));
  raise(SIGUSR1);
  for (;;) pause();
}
