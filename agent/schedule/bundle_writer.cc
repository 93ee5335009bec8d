#include "agent/schedule/bundle_writer.h"

#include <fmt/format.h>
#include <malloc.h>

#include "agent/report/alarms.h"
#include "agent/report/facts.h"
#include "agent/report/pack.h"
#include "agent/schedule/outbox.h"
#include "collectors/base/obstacle.h"

namespace profpack {
namespace {

constexpr Duration kRetryPause = 2s;

std::string text_of(const manifest::Cause& cause) { return cause.kind() + ", " + cause.text(); }

}  // namespace

std::string without_digits(std::string trouble) {
  std::erase_if(trouble, [](unsigned char letter) { return std::isdigit(letter) != 0; });
  return trouble;
}

Log Log::about(const std::string& name) const {
  const auto named = [&](const auto& write) {
    return [write, name](std::string_view text) { write(fmt::format("{}: {}", name, text)); };
  };
  return {named(event), named(error)};
}

BundleWriter::BundleWriter(const StoreOptions& store, const std::string& target_name, Log log,
                           Statsd statsd)
    : store_(store, target_name),
      log_(std::move(log)),
      named_log_(log_.about(target_name)),
      statsd_(std::move(statsd)) {
  if (store_.outbox() != nullptr && store_.outbox()->takes_one_bundle()) {
    throw BadInput{
        "--upload: a link takes one bundle, and a schedule makes many; give an s3:// URL"};
  }
}

void BundleWriter::start_uploading() {
  if (store_.outbox() == nullptr) return;
  uploader_ = std::jthread{
      [this](const std::stop_token& stop) { store_.outbox()->keep_sending(stop, named_log_); }};
}

void BundleWriter::write(const manifest::Cause& cause, const std::function<Contents()>& take) {
  std::optional<Bundle> bundle;
  try {
    Contents contents = take();
    *contents.manifest.mutable_cause() = cause;
    save(bundle.emplace(pack(std::move(contents))));
  } catch (const std::exception& error) {
    statsd_.count_failure(cause.kind());
    const bool is_kept = bundle && cause.kind() == "death";
    if (is_kept) {
      const std::scoped_lock lock{mutex_};
      unsaved_.swap(bundle);
    }
    // A timer's failure is logged only when it changes, or it would repeat at every tick.
    if (is_news(error.what()) || cause.kind() != "timer") {
      complain(
          fmt::format("{}: no bundle{}: {}", text_of(cause), is_kept ? " yet" : "", error.what()));
    }
  }
  bundle.reset();
  malloc_trim(0);
}

void BundleWriter::retry_unsaved() {
  const std::scoped_lock lock{mutex_};
  if (!unsaved_ || Clock::now() < retry_at_) return;
  try {
    save(*unsaved_);
    unsaved_.reset();
  } catch (const std::exception&) {
    retry_at_ = Clock::now() + kRetryPause;  // the first failure was told
  }
}

void BundleWriter::save(const Bundle& bundle) {
  const BundleStore::Saved saved = store_.save(bundle, target_user_());
  statsd_.count_bundle(bundle.manifest);
  if (metrics_ != nullptr) {
    metrics_->count_profiles(bundle.manifest);
    metrics_->count_alarms(bundle.manifest);
  }

  // An unsent bundle is not pruned until its upload has been tried once more.
  Outbox* outbox = store_.outbox();
  const bool spares = outbox != nullptr && !outbox->is_behind();
  const Pruned pruned = prune(saved, spares ? Unsent::kSpared : Unsent::kDropped);
  tell_of(bundle.manifest, saved.path.value_or(""), pruned.removed);
  for (const Alarm& alarm : alarms_in(bundle.manifest)) tell(alarm.text);
  if (spares && pruned.met_unsent) {
    outbox->announce_bundle([this, saved] {
      const std::size_t removed = prune(saved, Unsent::kDropped).removed;
      if (removed > 0) tell(fmt::format("removed {} older", removed));
    });
  } else if (outbox != nullptr) {
    outbox->announce_bundle();
  }
}

Pruned BundleWriter::prune(const BundleStore::Saved& newest, Unsent unsent) const {
  Pruned pruned = store_.prune(newest, unsent);
  for (const std::string& trouble : pruned.troubles) log_.error(trouble);
  for (const std::string& event : pruned.events) tell(event);
  return pruned;
}

void BundleWriter::tell_of(const manifest::Manifest& manifest, const std::string& path,
                           std::size_t removed) {
  std::string line = text_of(manifest.cause()) + ": wrote " + path;
  std::vector<std::string> lacking;
  for (const manifest::Profile& profile : manifest.profiles()) {
    if (!profile.has_path()) lacking.push_back(profile.name());
  }
  if (!lacking.empty()) line += fmt::format(" without {}", join(lacking, ", "));
  if (removed > 0) line += fmt::format("; removed {} older", removed);
  const std::string failure = failure_of(manifest);
  const bool is_due = is_news(failure) || manifest.cause().kind() != "timer";
  if (!failure.empty() && is_due) {
    complain(line + "; " + failure);
  } else {
    tell(line);
  }
}

bool BundleWriter::is_news(const std::string& failure) {
  const std::scoped_lock lock{failure_mutex_};
  const std::string gist = without_digits(failure);
  return std::exchange(last_failure_, gist) != gist;
}

}  // namespace profpack
