// Files and standard error. The host writes them itself, so that paths and permissions mean what
// they do for it, whatever rights the sidecar has. No write raises SIGPIPE or SIGXFSZ.
#pragma once

#include <string_view>

#include "agent/library/status.h"

namespace profpack::library {

// Checks the path in advance, so that a long recording does not end in a file that cannot be made.
Status check_is_writable(const char* path);

// An owner-only file, which gets its name only once it is whole. A link, a device or a FIFO that
// is already there is written through instead.
Status write_file(const char* path, std::string_view bytes);

// Prints a failure that has no caller left to be reported to.
void print_last_error();

}  // namespace profpack::library
