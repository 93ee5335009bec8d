// Why a signal came, and what the program's runtime had to say about it.
#pragma once

#include "collectors/threads/crash.h"
#include "collectors/threads/standing_process.h"

namespace profpack {

// `registers` are those at the fault.
bool is_stack_overflow(const StandingProcess& process, const Fault& fault,
                       const unwind::Registers& registers);
std::string cause_of(const StandingProcess& process, const Fault& fault,
                     const unwind::Registers& registers);

// For a thread that has called abort. It needs no debug information, and finds an exception or a
// panic in a stripped program too.
CrashMessage read_crash_message(const StandingProcess& process, const Stack& stack,
                                const unwind::Registers& registers, bool with_data);

}  // namespace profpack
