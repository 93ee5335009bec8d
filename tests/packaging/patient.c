// The program that tests/packaging/archive profiles, built for each libc. Its argument says what it
// does, and it prints "ready" once it is doing that.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KNOWN __attribute__((noinline))

extern char** environ;

static void say_ready(void) {
  if (puts("ready") < 0 || fflush(stdout) != 0) abort();
}

KNOWN static void* sleep_for_ever(void* unused) {
  for (;;) pause();
  return unused;
}

KNOWN static void burn(void) {
  for (volatile long rounds = 0;; rounds = rounds + 1) {
  }
}

static void work(void) {
  pthread_t sleeper = 0;
  if (pthread_create(&sleeper, NULL, sleep_for_ever, NULL) != 0) abort();
  say_ready();
  burn();
}

int main(int argc, char** argv) {
  if (argc == 2 && strcmp(argv[1], "work") == 0) work();
  if (argc == 2 && strcmp(argv[1], "environment") == 0) {
    for (char** entry = environ; *entry != NULL; ++entry) puts(*entry);
    return 0;
  }
  // As getent, it stands in for a directory such as LDAP.
  if (argc == 3 && strcmp(argv[1], "passwd") == 0 && strcmp(argv[2], "remote") == 0) {
    puts("remote:*:4001:4001::/:/bin/sh");
    return 0;
  }
  return 2;
}
