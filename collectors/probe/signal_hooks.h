#pragma once

namespace profpack::probe {

// Handles region::kSignal, unless the program inherited it as ignored. Call once, at start-up.
bool install_signal_handler();

}  // namespace profpack::probe
