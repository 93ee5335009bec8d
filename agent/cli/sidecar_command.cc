#include <climits>
#include <memory>

#include "agent/cli/command.h"
#include "agent/cli/interrupts.h"
#include "agent/sidecar/service.h"
#include "collectors/base/units.h"

namespace profpack {

Command sidecar_command() {
  const auto host = std::make_shared<std::optional<std::string>>();
  return {.name = "sidecar",
          .options = {{"PID", host.get(), "", "The process whose libprofpack has started this"}},
          .run = [host] {
            prepare_agent_process();
            run_sidecar(static_cast<pid_t>(parse_count(host->value_or(""), "PID", 1, INT_MAX)));
            return kSuccess;
          }};
}

}  // namespace profpack
