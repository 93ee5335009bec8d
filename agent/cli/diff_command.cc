#include "command.h"

namespace profpack {

Command diff_command() {
  return {.name = "diff", .run = [] { return kFailure; }};
}

}  // namespace profpack
