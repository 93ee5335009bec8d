// Starts the sidecar so that the host's `wait` never sees it, and it never raises SIGCHLD there.
//
// A child that is cloned with no exit signal is hidden in just that way, but an exec undoes it. So
// the host clones such a child, the keeper, and the keeper starts the sidecar. Then it exits, which
// hands the sidecar to whoever reaps orphans. Only where that is the host itself, as a subreaper or
// as pid 1, does the keeper stay. It shares the host's memory, so a large host copies nothing.
#pragma once

#include <sys/socket.h>
#include <sys/types.h>
#include <sys/un.h>

#include "agent/library/status.h"
#include "agent/library/text.h"

namespace profpack::library {

struct Sidecar {
  pid_t pid = 0;
  sockaddr_un address{};
  socklen_t address_size = 0;
  pid_t keeper = 0;  // if it has stayed
  void* keeper_memory = nullptr;
};

// The `profpack` program: the one that PROFPACK_SIDECAR names, unless the host is setuid or the
// like, or else the one that was installed or built with this library. Null without memory.
Text program_path();

// Connections to its address queue up from here on.
Status launch(Sidecar& sidecar);

// Cleans up after a sidecar that no longer answers.
void forget(Sidecar& sidecar);

}  // namespace profpack::library
