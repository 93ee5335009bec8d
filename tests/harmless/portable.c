// Goes through each family of the probe's hooks, on any libc. It exits with 7 once its input ends.
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

// Programs test for a function in both of these ways.
extern void* mallocx(size_t size, int flags) __attribute__((weak));
static const char* const kOptional[] = {"pthread_cond_clockwait", "sem_clockwait", "thrd_create",
                                        "reallocarray", "_Znwm"};

static pthread_mutex_t mutex;
static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static sem_t done;
static long count;
static volatile sig_atomic_t handled;

static void handle(int signal) { handled = signal; }

static void* work(void* argument) {
  for (int round = 0; round < 20000; ++round) {
    void* volatile block = realloc(calloc(1, 100), 1000);
    free(block);
    pthread_rwlock_wrlock(&rwlock);
    pthread_rwlock_unlock(&rwlock);
    pthread_mutex_lock(&mutex);
    ++count;
    pthread_mutex_unlock(&mutex);
  }
  sem_post(&done);
  return argument;
}

int main(void) {
  printf("mallocx %d\n", mallocx != NULL);
  for (size_t index = 0; index < sizeof kOptional / sizeof *kOptional; ++index) {
    printf("%s %d\n", kOptional[index], dlsym(NULL, kOptional[index]) != NULL);
  }

  pthread_mutexattr_t recursive;
  pthread_mutexattr_init(&recursive);
  pthread_mutexattr_settype(&recursive, PTHREAD_MUTEX_RECURSIVE);
  pthread_mutex_init(&mutex, &recursive);
  sem_init(&done, 0, 0);
  pthread_t threads[4];
  for (int index = 0; index < 4; ++index) pthread_create(&threads[index], NULL, work, NULL);
  for (int index = 0; index < 4; ++index) sem_wait(&done);
  for (int index = 0; index < 4; ++index) pthread_join(threads[index], NULL);
  const struct timespec long_ago = {0, 1};
  pthread_mutex_lock(&mutex);
  printf("%ld %d\n", count, pthread_cond_timedwait(&condition, &mutex, &long_ago) == ETIMEDOUT);

  static char memory[65536];
  const stack_t stack = {.ss_sp = memory, .ss_size = sizeof memory};
  const struct sigaction action = {.sa_handler = handle, .sa_flags = SA_ONSTACK};
  printf("%d %d\n", sigaltstack(&stack, NULL), sigaction(SIGUSR1, &action, NULL));
  raise(SIGUSR1);
  int status = 0;
  if (fork() == 0) _exit(3);
  wait(&status);
  printf("%d %d\nready\n", handled, status);
  fflush(stdout);
  while (getchar() != EOF) {
  }
  return 7;
}
