#pragma once

namespace profpack {

// Parses the arguments and runs the command. Returns the exit status; never throws.
int run_command_line(int argc, char** argv);

}  // namespace profpack
