#include "command.h"

namespace profpack {

Command sidecar_command() {
  return {.name = "sidecar", .run = [] { return kFailure; }};
}

}  // namespace profpack
