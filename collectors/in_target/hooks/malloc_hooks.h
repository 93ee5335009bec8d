#pragma once

namespace profpack::probe {

// No stack leads out of musl's code, so a block from its strdup would have no caller.
[[gnu::visibility("hidden")]] void hook_musls_string_copies();

}  // namespace profpack::probe
