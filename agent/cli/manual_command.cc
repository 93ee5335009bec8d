#include "command.h"

namespace profpack {

Command manual_command() {
  return {.name = "manual", .run = [] { return kFailure; }};
}

}  // namespace profpack
