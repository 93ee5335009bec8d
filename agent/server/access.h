// Who may ask for what. A bundle shows a program's insides, and the agent is often root.
#pragma once

#include <optional>
#include <string>

#include "agent/server/http.h"
#include "collectors/linux/process.h"

namespace profpack {

// By the peer credentials of a connected socket.
Caller identify_caller(int socket);

// Everything for root. For anyone else: the same user, dumpable, and with no capability that the
// caller lacks. Nothing over TCP.
ProcessFilter own_processes_of(const Caller& caller);

// What callers other than root get of a target that runs as root: its descendants that are root's
// too, and those of any user that run its own program, as a server's workers do.
ProcessFilter own_programs_of(const Process& target);

// For a request over TCP. Throws HttpError unless it has the token or, where there is none, a Host
// that a web page cannot have chosen.
void check_network_request(const HttpRequest& request, const std::optional<std::string>& token);

}  // namespace profpack
