// Known answers on any libc. It does what each line of its input names, and then says "ready".
#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier)
#include <dlfcn.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KNOWN __attribute__((noinline))
#define NO_TAIL_CALL __asm__ volatile("" ::: "memory")
#define EXPECT(condition) ((condition) ? (void)0 : _exit(__LINE__ % 100 + 100))

enum { kMebibyte = 1 << 20 };

static void* volatile latest;

#ifdef PLUGIN

KNOWN void leak_in_plugin(size_t bytes) { latest = malloc(bytes); }

#else

static pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t second = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t table = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t both;
static sem_t started;

KNOWN static pthread_t start(void* (*routine)(void*), void* argument) {
  pthread_t thread;
  EXPECT(pthread_create(&thread, NULL, routine, argument) == 0);
  return thread;
}

KNOWN static void* leak_blocks(void* unused) {
  for (int count = 0; count < 25; ++count) {
    void* aligned = NULL;
    EXPECT(posix_memalign(&aligned, 64, 10000) == 0);
    latest = aligned;
    latest = malloc(10000);
    latest = aligned_alloc(64, 10240);
    latest = calloc(100, 100);
  }
  return unused;
}

static void* churn_plugin(void* path) {
  for (int count = 0; count < 200; ++count) {
    void* plugin = dlopen(path, RTLD_NOW);
    ((void (*)(size_t))dlsym(plugin, "leak_in_plugin"))(1000);
    dlclose(plugin);
  }
  return NULL;
}

KNOWN static void leak_strings(void) {
  static char text[1000];
  for (size_t at = 0; at + 1 < sizeof text; ++at) text[at] = 'a';
  for (int count = 0; count < 100; ++count) {
    latest = strdup(text);
    EXPECT(strcmp(latest, text) == 0);
    latest = strndup(text, 499);
    EXPECT(strcmp(latest, text + 500) == 0);
  }
}

KNOWN static void leak(void) {
  leak_strings();
  pthread_join(start(leak_blocks, NULL), NULL);
  leak_blocks(NULL);
  const pthread_t other = start(churn_plugin, "./other.so");
  churn_plugin("./plugin.so");
  pthread_join(other, NULL);
}

KNOWN static void* burn(void* unused) {
  for (struct timespec used = {0}; used.tv_nsec < 300000000;) {
    for (int step = 0; step < 1000000; ++step) NO_TAIL_CALL;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  }
  return unused;
}

KNOWN static void* await_lock(void* unused) {
  sem_post(&started);
  pthread_mutex_lock(&first);
  pthread_mutex_unlock(&first);
  return unused;
}

KNOWN static void hold_lock(void) {
  pthread_mutex_lock(&first);
  const pthread_t waiter = start(await_lock, NULL);
  sem_wait(&started);
  usleep(200000);
  pthread_mutex_unlock(&first);
  pthread_join(waiter, NULL);
}

KNOWN static void* idle(void* unused) {
  pthread_mutex_lock(&second);
  sem_post(&started);
  while (pthread_cond_wait(&never, &second) == 0) continue;
  return unused;
}

KNOWN static void* take_in_order(void* unused) {
  EXPECT(pthread_mutex_trylock(&first) == 0);
  pthread_barrier_wait(&both);
  pthread_rwlock_wrlock(&table);
  return unused;
}

KNOWN static void* take_in_reverse(void* unused) {
  pthread_rwlock_wrlock(&table);
  pthread_barrier_wait(&both);
  pthread_mutex_lock(&first);
  return unused;
}

KNOWN static void* join_with_lock(void* unused) {
  pthread_mutex_lock(&first);
  pthread_join(start(await_lock, NULL), NULL);
  return unused;
}

static void* spin_until_cancelled(void* unused) {
  pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL);  // NOLINT: it is what is tested
  sem_post(&started);
  for (;;) NO_TAIL_CALL;
  return unused;
}

static void* sleep_until_cancelled(void* unused) {
  sem_post(&started);
  for (;;) pause();
  return unused;
}

// All of these use the signals that libc keeps for itself.
static void cancel_and_fork(void) {
  for (int round = 0; round < 20; ++round) {
    const pthread_t thread = start(round % 2 ? spin_until_cancelled : sleep_until_cancelled, NULL);
    void* result = NULL;
    sem_wait(&started);
    EXPECT(setuid(getuid()) == 0 && pthread_cancel(thread) == 0);
    EXPECT(pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED);
    int status = 0;
    if (fork() == 0) _exit(leak_blocks(NULL) == NULL ? 3 : 4);
    EXPECT(wait(&status) > 0 && WEXITSTATUS(status) == 3);
  }
}

static void* fill_stack(void* unused) {
  volatile char bytes[4 * kMebibyte];
  for (size_t at = 0; at < sizeof bytes; at += 1024) bytes[at] = 1;
  return sleep_until_cancelled(unused);
}

static void fill_heap(void) {
  for (int count = 0; count < 4; ++count) {
    latest = malloc((size_t)10 * kMebibyte);
    // NOLINTNEXTLINE(*DeprecatedOrUnsafeBufferHandling)
    memset(latest, 1, (size_t)10 * kMebibyte);
  }
}

static void fill_stacks(void) {
  for (int count = 0; count < 4; ++count) {
    start(fill_stack, NULL);
    sem_wait(&started);
  }
}

// A large block must stay untouched, and a reused one must be cleared.
static void check_calloc(void) {
  struct rusage before;
  struct rusage after;
  getrusage(RUSAGE_SELF, &before);
  latest = calloc(1024, kMebibyte);
  getrusage(RUSAGE_SELF, &after);
  EXPECT(latest != NULL && after.ru_minflt - before.ru_minflt < 200);
  free(latest);
  for (size_t size = 100; size < kMebibyte; size += size / 4) {
    for (int round = 0; round < 3; ++round) {
      latest = calloc(size, 1);
      EXPECT(memchr(latest, 1, size) == NULL);
      // NOLINTNEXTLINE(*DeprecatedOrUnsafeBufferHandling)
      memset(latest, 1, size);
      free(latest);
    }
  }
}

// Its first word points to itself and its count is a thread's id, much as in musl's descriptor.
static struct {
  void* empty_list[6];
  long count;
  pthread_mutex_t lock;
} lookalike = {{&lookalike, &lookalike}, 0, PTHREAD_MUTEX_INITIALIZER};

KNOWN static void* await_lookalike(void* unused) {
  pthread_mutex_lock(&lookalike.lock);
  return unused;
}

KNOWN static void write_to_null(void) {
  latest = NULL;
  *(volatile int*)latest = 1;  // NOLINT(*NullDereference)
}

static void obey(const char* line) {
  if (strcmp(line, "leak\n") == 0) leak();
  if (strcmp(line, "burn\n") == 0) pthread_join(start(burn, NULL), NULL);
  if (strcmp(line, "contend\n") == 0) hold_lock();
  if (strcmp(line, "cancel\n") == 0) cancel_and_fork();
  if (strcmp(line, "heap\n") == 0) fill_heap();
  if (strcmp(line, "stacks\n") == 0) fill_stacks();
  if (strcmp(line, "calloc\n") == 0) check_calloc();
  if (strcmp(line, "lookalike\n") == 0) {
    lookalike.count = getpid();
    pthread_mutex_lock(&lookalike.lock);
    start(await_lookalike, NULL);
  }
  if (strcmp(line, "crash\n") == 0) write_to_null();
  if (strcmp(line, "join\n") == 0) start(join_with_lock, NULL);
  if (strcmp(line, "deadlock\n") == 0) {
    start(idle, NULL);
    sem_wait(&started);
    start(take_in_order, NULL);
    start(take_in_reverse, NULL);
  }
}

int main(int count, char** words) {
  pthread_barrier_init(&both, NULL, 2);
  sem_init(&started, 0, 0);
  char line[64] = "";
  do {
    obey(line);
    puts("ready");
    fflush(stdout);
    // With an argument, it waits only in calls that a stop makes the kernel resume.
    struct pollfd input = {STDIN_FILENO, POLLIN, 0};
    // NOLINTNEXTLINE(concurrency-mt-unsafe)
    if (count > 1) EXPECT((*words[1] == 'p' ? poll(&input, 1, 600000) : (int)sleep(600)) == 1);
  } while (fgets(line, sizeof line, stdin) != NULL);
  return 0;
}

#endif
