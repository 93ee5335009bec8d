// A scene is something that ordinary programs do. It prints what it sees, and a test requires that
// to be the same with and without the probe. Usage: scenes NAME [ARGUMENT]
#pragma once

#include <pthread.h>
#include <sys/types.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <functional>
#include <thread>

#include "target.h"

struct Scene {
  Scene(const char* name, void (*play)());
};

#define SCENE(name)                        \
  KNOWN void name();                       \
  const Scene name##_scene{#name, (name)}; \
  void name()

// Prints a result, and errno as the expression left it.
#define SHOW(...) show(#__VA_ARGS__, (errno = EXDEV, static_cast<long>(__VA_ARGS__)))
void show(const char* expression, long value);

extern const char* argument;  // "" if there is none

// Scenes are linked against other libcs too. On musl this is 0.
int glibc_minor();
inline bool is_musl() { return glibc_minor() == 0; }

// For loops that look for a race: PROFPACK_TEST_LONG makes them longer.
int rounds(int quick);

void churn();

// One that is built beside this program.
std::string path_of_library(const std::string& name);

// Runs `work` in a forked child, and returns its wait status.
int in_child(const std::function<void()>& work);
int status_of(pid_t child);

std::jthread in_background(std::function<void()> work);
void await_asleep(pid_t tid);  // or, for a child, its end

// Runs `work` on a thread, and returns once that sleeps.
std::jthread asleep_in(std::function<void()> work);

sigset_t set_of(int signal);
sigset_t all_signals();

inline constexpr timespec kLongAgo{0, 1};
inline constexpr timespec kNonsense{0, -1};
timespec in_ms(long ms, clockid_t clock = CLOCK_REALTIME);
