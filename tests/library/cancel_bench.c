/* Measures the time from a cancel to the call's return. Each round is a new process with a new
   sidecar, and one busy thread. The argument is the milliseconds before the cancel. */
#include <profpack/profpack.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "known_work.h"

enum { kRounds = 11 };
static const int64_t kHour = 3600000000000;

static profpack_cancel* cancel;
static struct timespec cancelled_at;

static void request_cancel(union sigval unused) {
  (void)unused;
  clock_gettime(CLOCK_MONOTONIC, &cancelled_at);
  profpack_cancel_request(cancel);
}

static double measure_ms(int call, long delay_ms) {
  cancel = profpack_cancel_new();
  start_spinner();
  struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = request_cancel};
  const struct itimerspec delay = {.it_value = {delay_ms / 1000, delay_ms % 1000 * 1000000 + 1}};
  timer_t timer;
  timer_create(CLOCK_MONOTONIC, &event, &timer);
  timer_settime(timer, 0, &delay, NULL);

  const profpack_bundle_options windows = {sizeof windows, kHour, kHour, 0};
  profpack_buffer result;
  const profpack_status status = call == 0   ? profpack_cpu_profile(cancel, kHour, &result)
                                 : call == 1 ? profpack_trace(cancel, kHour, &result)
                                             : profpack_collect_all(cancel, &windows, &result);
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  if (status != PROFPACK_OK) {
    puts(profpack_last_error());
    fflush(stdout);
    _exit(1);
  }
  return (double)(now.tv_sec - cancelled_at.tv_sec) * 1e3 +
         (double)(now.tv_nsec - cancelled_at.tv_nsec) / 1e6;
}

static int ascending(const void* left, const void* right) {
  return (*(const double*)left > *(const double*)right) -
         (*(const double*)left < *(const double*)right);
}

int main(int argc, char** argv) {
  const long delay_ms = argc > 1 ? strtol(argv[1], NULL, 10) : 1000;
  const char* const names[] = {"cpu_profile", "trace", "collect_all"};
  double* times = mmap(NULL, kRounds * sizeof *times, PROT_READ | PROT_WRITE,
                       MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  for (int call = 0; call < 3; ++call) {
    for (int round = 0; round < kRounds; ++round) {
      if (fork() == 0) {
        times[round] = measure_ms(call, delay_ms);
        _exit(0);
      }
      int status = 0;
      if (wait(&status) < 0 || status != 0) return 1;
    }
    qsort(times, kRounds, sizeof *times, ascending);
    printf("%-12s least %.0f ms, median %.0f ms, most %.0f ms\n", names[call], times[0],
           times[kRounds / 2], times[kRounds - 1]);
    fflush(stdout);
  }
}
