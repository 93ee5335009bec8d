#include "command.h"

namespace profpack {

Command symbolize_command() {
  return {.name = "symbolize", .run = [] { return kFailure; }};
}

}  // namespace profpack
