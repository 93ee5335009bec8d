#include "command.h"

namespace profpack {

Command show_command() {
  return {.name = "show", .run = [] { return kFailure; }};
}

}  // namespace profpack
