#pragma once

namespace profpack::probe {

// Arranges to hear of threads' ends. Call once, at start-up.
void start_watching_threads();

// In a forked child: the threads that were about to start are not there.
void forget_starting_threads();

// A process whose main thread has left ends with its last thread, and the engine's must not be
// that. So the program's threads are counted.
void watch_main_thread();
bool is_only_thread();

}  // namespace profpack::probe
