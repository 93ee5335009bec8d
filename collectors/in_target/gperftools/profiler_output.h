// What libprofiler does to the process while it runs a profile of the engine's.
//
// Left alone, it would hold a descriptor, and abort if the program closed it; write to that from
// every forked child; arm a timer whose signal kills the next image after an exec; and print to the
// program's stderr. So its imports of those few functions are redirected. Its records go to the
// region's CPU ring, and all that it does for the program passes through.
#pragma once

#include <csignal>
#include <cstdint>

namespace profpack::probe::engine {

// The file name that marks a profile as the engine's.
inline constexpr const char* kOwnProfile = "[profpack]";

// `library` is an address inside it. False if it is not built as expected.
bool capture_output(void* library);

// If the engine loaded the library, it took the library's handler away again. This puts it back
// should the program start a profile of its own.
void install_with_timer(int signal, const struct sigaction& action);

// From the engine's ProfilerStart until anybody's ProfilerStop.
bool own_profile_is_open();

// Whether records are to be dropped, as a forked child's inherited ones are.
void set_discarding(bool discards);

// Tells where a handler returns to, which marks the end of the handler's own frames in a stack.
void note_signal_frame(const void* context);

}  // namespace profpack::probe::engine
