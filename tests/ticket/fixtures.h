#pragma once

#include "collectors/base/text.h"
#include "tests/findings/found.h"
#include "tests/schedule/unattended.h"
#include "tests/support/shell.h"

namespace profpack::test {

inline Arguments holder() { return {"/usr/bin/python3", source_file("tests/ticket/holder.py")}; }

inline Found found_in(const Child& target, const Arguments& options = {}) {
  return Found{capture(target, Arguments{"--cpu", "0"} + options)};
}

}  // namespace profpack::test
