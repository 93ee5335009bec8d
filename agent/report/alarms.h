// A bundle's alarms, one line each, for exit statuses, logs and counters.
#pragma once

#include <string>
#include <vector>

#include "agent/report/facts.h"

namespace profpack {

struct Alarm {
  std::string kind;
  Severity severity;
  std::string text;  // such as "critical: deadlock: ..."
};

// The target's death and the findings, if they are at least that serious.
std::vector<Alarm> alarms_in(const manifest::Manifest& manifest,
                             Severity least = Severity::kWarning);

}  // namespace profpack
