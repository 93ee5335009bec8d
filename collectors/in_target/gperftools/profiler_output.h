// Intercepts libprofiler's side effects while it runs a profile for the engine.
//
// Left alone, it would hold a descriptor and abort if the program closed it, write to that from
// every forked child, arm a timer whose signal kills the next image after an exec, and print to the
// program's stderr. So its imports of those functions are redirected. Its records go to the
// region's CPU ring, and calls for the program's own profiles pass through.
#pragma once

#include <csignal>

namespace profpack::probe::engine {

// The file name that marks a profile as the engine's.
inline constexpr const char* kOwnProfile = "[profpack]";

// Redirects the imports. `library` is an address inside it. False if it is not built as expected.
bool capture_output(void* library);

// Reinstalls the library's signal handler, which the engine removed after loading it, if the
// program later starts a profile of its own.
void install_with_timer(int signal, const struct sigaction& action);

// True from the engine's ProfilerStart until any ProfilerStop.
bool own_profile_is_open();

// Whether records are to be dropped, as a forked child's inherited ones are.
void set_discarding(bool discards);

// Notes the handler's return address, which marks the end of the handler's own frames in a stack.
void note_signal_frame(const void* context);

}  // namespace profpack::probe::engine
