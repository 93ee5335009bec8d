#include "known_work.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static void* volatile kept;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_t spinner;
static atomic_int is_spinning;
static long spun_ns;

void keep_block(void) { kept = malloc(70001); }

static void* wait_for_lock(void* unused) {
  pthread_mutex_lock(&lock);
  pthread_mutex_unlock(&lock);
  return unused;
}

void hold_lock(void) {
  const int contended = 2;
  pthread_t waiter;
  pthread_mutex_lock(&lock);
  pthread_create(&waiter, NULL, wait_for_lock, NULL);
  while (__atomic_load_n(&lock.__data.__lock, __ATOMIC_SEQ_CST) != contended) usleep(1000);
  usleep(50000);
  pthread_mutex_unlock(&lock);
  pthread_join(waiter, NULL);
}

static void* spin_on(void* unused) {
  while (is_spinning) {
  }
  struct timespec used;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  spun_ns = used.tv_sec * 1000000000 + used.tv_nsec;
  return unused;
}

void start_spinner(void) {
  is_spinning = 1;
  if (pthread_create(&spinner, NULL, spin_on, NULL) != 0) abort();
}

long stop_spinner(void) {
  is_spinning = 0;
  pthread_join(spinner, NULL);
  return spun_ns;
}

void save(const char* path, const char* bytes, unsigned long size) {
  FILE* file = fopen(path, "w");
  if (file == NULL || fwrite(bytes, 1, size, file) != size || fclose(file) != 0) abort();
}
