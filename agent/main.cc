#include <cstdio>
#include <cstdlib>

#include "agent/cli/command.h"

int main(int argc, char** argv) {
  const int status = profpack::run_command_line(argc, argv);
  // A stuck collector's thread may still be running, so statics must not be destroyed under it.
  std::fflush(nullptr);
  std::_Exit(status);
}
