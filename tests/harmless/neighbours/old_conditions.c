// Uses glibc's first kind of condition variable: by naming its version or, if the library is linked
// without libc, by naming none.
#include <pthread.h>
#include <time.h>

#ifdef NAMES_VERSION
__asm__(
    ".symver pthread_cond_init, pthread_cond_init@GLIBC_2.2.5\n"
    ".symver pthread_cond_wait, pthread_cond_wait@GLIBC_2.2.5\n"
    ".symver pthread_cond_timedwait, pthread_cond_timedwait@GLIBC_2.2.5\n"
    ".symver pthread_cond_signal, pthread_cond_signal@GLIBC_2.2.5\n"
    ".symver pthread_cond_destroy, pthread_cond_destroy@GLIBC_2.2.5");
#endif

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t condition;
static int has_come;

static void* come(void* none) {
  pthread_mutex_lock(&mutex);
  has_come = 1;
  pthread_cond_signal(&condition);
  pthread_mutex_unlock(&mutex);
  return none;
}

int wait_and_wake(void) {
  const struct timespec deadline = {time(NULL) + 10, 0};
  int error = pthread_cond_init(&condition, NULL);
  for (int is_timed = 1; is_timed >= 0 && error == 0; --is_timed) {
    pthread_t thread;
    pthread_mutex_lock(&mutex);
    has_come = 0;
    pthread_create(&thread, NULL, come, NULL);
    while (!has_come && error == 0) {
      error = is_timed ? pthread_cond_timedwait(&condition, &mutex, &deadline)
                       : pthread_cond_wait(&condition, &mutex);
    }
    pthread_mutex_unlock(&mutex);
    pthread_join(thread, NULL);
  }
  return error != 0 ? error : pthread_cond_destroy(&condition);
}
