#pragma once

#include <string>

namespace profpack {

// The name of a system call that a thread may sleep in, or "syscall N" for any other.
std::string syscall_name(long number);

}  // namespace profpack
