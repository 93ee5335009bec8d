#pragma once

namespace profpack::probe {

// Learns the main thread's stack, and arranges to hear of threads' ends. Call once, at start-up.
void start_watching_threads();

// In a forked child: the threads that were about to start are not there.
void forget_starting_threads();

}  // namespace profpack::probe
