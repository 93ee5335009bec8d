#include "recorder.h"

#include <fmt/format.h>
#include <malloc.h>

#include "bad_input.h"
#include "outbox.h"
#include "pack.h"

namespace profpack {
namespace {

constexpr Duration kRetryPause = 2s;

std::string text_of(const manifest::Cause& cause) { return cause.kind() + ", " + cause.text(); }

}  // namespace

Recorder::Recorder(const StoreOptions& store, std::string target_name, Log log, Statsd statsd)
    : name_(std::move(target_name)),
      store_(store, name_),
      log_(std::move(log)),
      statsd_(std::move(statsd)) {
  if (store_.outbox() != nullptr && store_.outbox()->takes_one_bundle()) {
    throw BadInput{
        "--upload: a link takes one bundle, and a schedule makes many; give an s3:// URL"};
  }
}

void Recorder::start_uploading() {
  if (store_.outbox() == nullptr) return;
  uploader_ = std::jthread{[this](const std::stop_token& stop) {
    const auto complain = [this](std::string_view text) {
      log_.error(fmt::format("{}: {}", name_, text));
    };
    store_.outbox()->keep_sending(stop, {std::bind_front(&Recorder::tell, this), complain});
  }};
}

void Recorder::record(const manifest::Cause& cause, const std::function<Contents()>& take) {
  std::optional<Bundle> bundle;
  try {
    Contents contents = take();
    *contents.manifest.mutable_cause() = cause;
    save(bundle.emplace(pack(std::move(contents))));
    std::ignore = is_news("");
  } catch (const std::exception& error) {
    statsd_.count_failure(cause.kind());
    const bool is_kept = bundle && cause.kind() == "death";
    if (is_kept) {
      const std::scoped_lock lock{mutex_};
      unsaved_.swap(bundle);
    }
    // A timer would say the same all night.
    if (is_news(error.what()) || cause.kind() != "timer") {
      log_.error(fmt::format("{}: {}: no bundle{}: {}", name_, text_of(cause),
                             is_kept ? " yet" : "", error.what()));
    }
  }
  bundle.reset();
  malloc_trim(0);
}

void Recorder::retry_unsaved() {
  const std::scoped_lock lock{mutex_};
  if (!unsaved_ || Clock::now() < retry_at_) return;
  try {
    save(*unsaved_);
    unsaved_.reset();
  } catch (const std::exception&) {
    retry_at_ = Clock::now() + kRetryPause;  // the first failure was told
  }
}

void Recorder::save(const Bundle& bundle) {
  const BundleStore::Saved saved = store_.save(bundle);
  statsd_.count_bundle(bundle.manifest);
  if (metrics_ != nullptr) metrics_->count_profiles(bundle.manifest);
  if (!saved.pruned.trouble.empty()) log_.error(saved.pruned.trouble);

  std::string line = text_of(bundle.manifest.cause()) + ": wrote " + saved.path.value_or("");
  std::vector<std::string> lacking;
  for (const manifest::Profile& profile : bundle.manifest.profiles()) {
    if (!profile.has_path()) lacking.push_back(profile.name());
  }
  if (!lacking.empty()) line += fmt::format(" without {}", fmt::join(lacking, ", "));
  if (saved.pruned.removed > 0) line += fmt::format("; removed {} older", saved.pruned.removed);
  tell(line);
  if (store_.outbox() != nullptr) store_.outbox()->announce_bundle();
}

void Recorder::tell(std::string_view event) const {
  log_.event(fmt::format("{}: {}", name_, event));
}

bool Recorder::is_news(const std::string& failure) {
  const std::scoped_lock lock{mutex_};
  return std::exchange(last_failure_, failure) != failure;
}

}  // namespace profpack
