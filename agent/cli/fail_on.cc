#include "agent/cli/fail_on.h"

#include <fmt/format.h>

#include <algorithm>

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

bool FailOn::raise_end(const manifest::Manifest& manifest, const std::string& path) const {
  if (!least_ || manifest.processes().empty() || !manifest.processes(0).ended()) return false;
  // A crash is an alarm already, and says more.
  if (std::ranges::any_of(manifest.findings(), &manifest::Finding::has_crash)) return false;
  print_error(joined({path, "the target ended during the capture"}, ": "));
  return true;
}

}  // namespace profpack
