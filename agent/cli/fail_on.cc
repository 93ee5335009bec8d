#include "agent/cli/fail_on.h"

#include <fmt/format.h>

#include "agent/cli/console.h"
#include "agent/report/alarms.h"
#include "collectors/base/obstacle.h"

namespace profpack {

FailOn::FailOn(const std::optional<std::string>& severity) {
  for (const Severity each : {Severity::kWarning, Severity::kCritical}) {
    if (severity == name_of(each)) least_ = each;
  }
  if (severity && !least_) {
    throw BadInput{
        fmt::format("--fail-on: unknown severity '{}'; write warning or critical", *severity)};
  }
}

bool FailOn::raise(const manifest::Manifest& manifest, const std::string& path) const {
  if (!least_) return false;
  const std::vector<Alarm> alarms = alarms_in(manifest, *least_);
  for (const Alarm& alarm : alarms) print_error(joined({path, alarm.text}, ": "));
  return !alarms.empty();
}

}  // namespace profpack
