#include "recorder.h"

#include <fmt/format.h>
#include <malloc.h>

#include "pack.h"

namespace profpack {

void Recorder::record(const manifest::Cause& cause, const std::function<Contents()>& take) {
  const std::string why = fmt::format("{}, {}", cause.kind(), cause.text());
  try {
    tell(fmt::format("{}: {}", why, save(cause, take())));
    std::ignore = is_news("");
  } catch (const std::exception& error) {
    statsd_.count_failure(cause.kind());
    // A timer would say the same all night.
    if (is_news(error.what()) || cause.kind() != "timer") {
      log_.error(fmt::format("{}: {}: no bundle: {}", name_, why, error.what()));
    }
  }
  malloc_trim(0);
}

std::string Recorder::save(const manifest::Cause& cause, Contents contents) {
  *contents.manifest.mutable_cause() = cause;
  const Bundle bundle = pack(std::move(contents));
  const BundleStore::Saved saved = store_.save(bundle);
  statsd_.count_bundle(bundle.manifest);
  if (metrics_ != nullptr) metrics_->count_profiles(bundle.manifest);
  if (!saved.pruned.trouble.empty()) log_.error(saved.pruned.trouble);

  std::string line = "wrote " + saved.path.value_or("");
  std::vector<std::string> lacking;
  for (const manifest::Profile& profile : bundle.manifest.profiles()) {
    if (!profile.has_path()) lacking.push_back(profile.name());
  }
  if (!lacking.empty()) line += fmt::format(" without {}", fmt::join(lacking, ", "));
  if (saved.pruned.removed > 0) line += fmt::format("; removed {} older", saved.pruned.removed);
  return line;
}

void Recorder::tell(std::string_view event) const {
  log_.event(fmt::format("{}: {}", name_, event));
}

bool Recorder::is_news(const std::string& failure) {
  const std::scoped_lock lock{mutex_};
  return std::exchange(last_failure_, failure) != failure;
}

}  // namespace profpack
