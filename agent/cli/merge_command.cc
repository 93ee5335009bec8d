#include "command.h"

namespace profpack {

Command merge_command() {
  return {.name = "merge", .run = [] { return kFailure; }};
}

}  // namespace profpack
