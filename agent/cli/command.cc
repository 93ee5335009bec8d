#include "command.h"

namespace profpack {

std::vector<Command> all_commands() {
  return {capture_command(),   run_command(),     serve_command(), doctor_command(),
          rates_command(),     show_command(),    diff_command(),  merge_command(),
          symbolize_command(), sidecar_command(), manual_command()};
}

}  // namespace profpack
