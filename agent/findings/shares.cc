#include "agent/findings/shares.h"

#include <algorithm>

#include "agent/formats/profile_totals.h"
#include "collectors/model/wall.h"

namespace profpack {
namespace {

constexpr int kBusyIndex = 1;

// Null unless it is profpack's.
const pprof::Profile* wall_of(const Contents& contents) {
  const pprof::Profile* profile = message_of(contents, "wall");
  const bool is_own =
      profile != nullptr && profile->sample_type_size() > kBusyIndex &&
      text_at(*profile, profile->sample_type(kBusyIndex).type()) == wall::kBusyColumn;
  return is_own ? profile : nullptr;
}

}  // namespace

double share_of(double time_ns, double busy_ns, double window_ns) {
  const double share = time_ns / std::max({busy_ns, window_ns, 1.0});
  return std::round(1000 * std::clamp(share, 0.0, 1.0)) / 1000;
}

void set_share(manifest::Finding& finding, const Contents& contents, double time_ns) {
  if (const pprof::Profile* profile = wall_of(contents)) {
    finding.set_share(share_of(time_ns, total_of(*profile, kBusyIndex),
                               static_cast<double>(profile->duration_nanos())));
  }
}

double time_on_locks(const Contents& contents) {
  const pprof::Profile* profile = wall_of(contents);
  if (profile == nullptr) return 0;
  const auto says_lock = [&](const pprof::Label& label) {
    return text_at(*profile, label.key()) == "kind" && text_at(*profile, label.str()) == "lock";
  };
  double time = 0;
  for (const pprof::Sample& sample : profile->sample()) {
    if (std::ranges::any_of(sample.label(), says_lock)) {
      time += static_cast<double>(sample.value(kBusyIndex));
    }
  }
  return time;
}

}  // namespace profpack
