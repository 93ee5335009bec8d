#include "collectors/in_target/gperftools/gate.h"

#include "collectors/in_target/probe/system_calls.h"

namespace profpack::probe::engine {
namespace {

enum class Gate : std::uint8_t { kOpen, kHeld, kStuck };

// A child inherits it, as it does the locks behind it.
constinit Gate gate = Gate::kOpen;

}  // namespace

bool try_gate() { return claim(gate, Gate::kHeld); }

void leave_gate() { store(gate, Gate::kOpen); }

bool enter_gate() {
  if (load(gate) == Gate::kStuck) return false;
  if (wait_briefly(try_gate)) return true;
  Gate held = Gate::kHeld;
  replace(gate, held, Gate::kStuck);
  return false;
}

}  // namespace profpack::probe::engine
