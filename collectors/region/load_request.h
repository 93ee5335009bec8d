// What the agent and the injected loader tell each other. The loader runs on a borrowed thread, in
// one mapping that holds a page of code, a page with the request, the probe's file, and a stack.
#pragma once

#include <ucontext.h>

#include <array>
#include <cstdint>
#include <ctime>

#include "collectors/region/region_layout.h"

namespace profpack::loader {

inline constexpr std::uint64_t kRequestOffset = 4096;
inline constexpr std::uint64_t kProbeOffset = 8192;
inline constexpr std::uint64_t kStackBytes = 1 << 18;

// Addresses in the target.
struct Libc {
  void* (*dlopen)(const char*, int);
  void* (*dlsym)(void*, const char*);
  const char* (*dlerror)();  // null before glibc 2.34, whose inner dlopen leaves no message
  int* (*errno_location)();
  int (*try_lock)(pthread_mutex_t*);  // null without libpthread, and so with one thread
  int (*unlock)(pthread_mutex_t*);
  int (*register_atfork)(void (*)(), void (*)(), void (*)(), void*);
  std::int64_t dlerror_from_errno;  // offset from errno to the dlerror message; 0 if unknown
  pthread_mutex_t* loader_locks;    // for loading, for the list of modules, and for thread-locals
  int loader_lock_count;            // an old glibc lacks the third
};

// If the dynamic loader's locks are busy, the whole mapping is removed, and the agent tries again.
enum class Outcome : std::uint8_t { kUnderWay, kAttached, kFailed };

struct LoadRequest {
  std::uint64_t mark;  // random; tells this mapping from a later one at the same address
  Libc libc;
  region::Rates rates;
  region::Injection lease;
  std::uint64_t probe_bytes;
  std::array<char, 1024> installed_probe;  // its path, if the target sees the same file there
  std::array<char, 32> folder_name;        // for a temporary copy

  // A signal that came during the loading must still end the wait that the thread was in.
  ucontext_t* saved;
  std::uint64_t waking_signals;
  bool obeys_sa_restart;

  Outcome outcome;
  std::array<char, 256> error;
  std::int64_t forks_wait_until_ns;
};
static_assert(sizeof(LoadRequest) <= kProbeOffset - kRequestOffset);

}  // namespace profpack::loader
