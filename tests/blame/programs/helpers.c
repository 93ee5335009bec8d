// Faults in a program's own helpers, and in their callers. The argument chooses one.
#include <arpa/inet.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FUNCTION __attribute__((noinline))
#ifdef INLINED
#define WRAPPER static inline
#else
#define WRAPPER FUNCTION
#endif

int keeps_all;
volatile int done;
pthread_mutex_t db = PTHREAD_MUTEX_INITIALIZER;

// NOLINTBEGIN(*-unix.Malloc, *UnsafeBufferHandling): it leaks on purpose, and glibc has no memset_s
FUNCTION void* remember(void) { return memset(malloc(4000), 1, 4000); }
FUNCTION void release(void* block) {
  if (!keeps_all) free(block);
}

FUNCTION void on_get(void) { release(remember()); }
FUNCTION void on_drop(void) { release(remember()); }
FUNCTION void on_list(void) { release(remember()); }
FUNCTION void on_put(void) { done = remember() != NULL; }
// NOLINTEND(*-unix.Malloc, *UnsafeBufferHandling)

FUNCTION void* serve(void* unused) {
  while (usleep(1000) == 0) on_get(), on_drop(), on_list(), on_put();
  return unused;
}

WRAPPER void db_lock(void) { pthread_mutex_lock(&db); }
WRAPPER void db_unlock(void) { pthread_mutex_unlock(&db); }

FUNCTION void slow_update(void) { db_lock(), usleep(20000), db_unlock(), ++done; }
FUNCTION void quick_read(void) { db_lock(), db_unlock(), ++done; }

FUNCTION void* writer(void* unused) {
  while (usleep(2000) == 0) slow_update();
  return unused;
}

FUNCTION void handler(void) { pthread_mutex_lock(&db), usleep(20000), pthread_mutex_unlock(&db); }
void (*volatile handle)(void) = handler;

FUNCTION void* dispatch(void* unused) {
  while (usleep(2000) == 0) handle();
  return unused;
}

FUNCTION void* reader(void* unused) {
  while (usleep(500) == 0) quick_read();
  return unused;
}

// Its own listener, which never answers.
FUNCTION void* ask(void* unused) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  struct sockaddr* name = (struct sockaddr*)&address;
  socklen_t size = sizeof address;
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  const int client = socket(AF_INET, SOCK_STREAM, 0);
  char reply = 0;
  if (bind(listener, name, size) || listen(listener, 1) || getsockname(listener, name, &size) ||
      connect(client, name, size) || usleep(50000) || write(client, "?", 1) != 1) {
    abort();
  }
  done = read(client, &reply, 1) == 1;
  return unused;
}

int main(int count, char** arguments) {
  const char* fault = arguments[count - 1];
  const int locks = strstr(fault, "lock") != NULL;
  keeps_all = strcmp(fault, "remember") == 0;
  pthread_t thread;
  if (locks) pthread_create(&thread, NULL, strstr(fault, "pointer") ? dispatch : writer, NULL);
  pthread_create(&thread, NULL, locks ? reader : strcmp(fault, "ask") == 0 ? ask : serve, NULL);
  puts("ready");
  fflush(stdout);
  pthread_exit(NULL);
}
