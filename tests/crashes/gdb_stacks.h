#pragma once

#include "agent/bundle/reader.h"

namespace profpack::test {

// Checks every thread's stack against gdb's, on the core in the file "crashed".
void check_agrees_with_gdb(const Contents& contents, const std::string& program);

}  // namespace profpack::test
