#pragma once

#include <vector>

struct Call {
  const char* name;
  void (*make)();
};

// The allocation and wait hooks, each on its longest path: its event is sampled. None blocks for
// long, and each leaves things as it found them. Another thread holds the locks that they wait for.
const std::vector<Call>& every_call();
