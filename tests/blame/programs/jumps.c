// Functions that end by jumping to another, and so leave no frame.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define FUNCTION __attribute__((noinline))

void* library_block(size_t bytes);

void* volatile kept;
volatile int is_odd = 1;
void* (*volatile by_pointer)(size_t);
pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;

FUNCTION void* new_block(size_t bytes) { return malloc(bytes + 1); }
FUNCTION void* new_record(size_t bytes) { return new_block(bytes + 2); }

FUNCTION void* new_odd(size_t bytes) { return malloc(bytes + 3); }
FUNCTION void* new_even(size_t bytes) { return malloc(bytes + 4); }
FUNCTION void* new_either(size_t bytes) { return is_odd ? new_odd(bytes) : new_even(bytes * 2); }

FUNCTION void enter_gate(void) { pthread_mutex_lock(&gate); }

FUNCTION void* visitor(void* unused) {
  enter_gate();
  return unused;
}

FUNCTION void compute(void) {
  while (is_odd) kept = NULL;
}
FUNCTION void start_computing(int odd) {
  is_odd = odd;
  compute();
}

int main(int count, char** arguments) {
  (void)arguments;
  kept = new_block(1000000);
  kept = new_record(2000000);
  kept = new_either(3000000);
  kept = library_block(4000000);
  by_pointer = new_block;
  kept = by_pointer(5000000);

  pthread_t thread;
  pthread_mutex_lock(&gate);
  pthread_create(&thread, NULL, visitor, NULL);
  puts("ready");
  fflush(stdout);
  start_computing(count);
  return 0;
}
