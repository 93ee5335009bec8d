#include "agent/schedule/outbox.h"

#include <fmt/format.h>

#include <algorithm>
#include <random>

#include "agent/report/facts.h"
#include "agent/schedule/stored_bundle.h"
#include "collectors/base/io.h"
#include "collectors/base/obstacle.h"
#include "collectors/base/one_word.h"

namespace profpack {
namespace {

namespace fs = std::filesystem;

constexpr Duration kShortestPause = 2s;
constexpr Duration kLongestPause = 5min;
constexpr Duration kLastChance = 5s;
constexpr Duration kLongestRound = 1min;

// Delays a cancel by kLastChance, so that a signal does not cost the bundle its upload.
IsCancelled after_last_chance(std::stop_token stop) {
  return [stop = std::move(stop), deadline = std::optional<Clock::time_point>{}]() mutable {
    if (!deadline && stop.stop_requested()) deadline = Clock::now() + kLastChance;
    return deadline && Clock::now() > *deadline;
  };
}

}  // namespace

std::optional<std::string> upload_url(const StoreOptions& options) {
  if (options.upload_file) return read_one_word(*options.upload_file, "the file of --upload-from");
  if (has_invisible_character(trimmed(options.upload.value_or("")))) {
    throw BadInput{"--upload: the URL has a character that cannot be seen; type it again"};
  }
  return options.upload;
}

Outbox::Outbox(const std::string& url, fs::path folder, std::string target_key, std::string limits)
    : uploader_(url),
      folder_(std::move(folder)),
      target_key_(std::move(target_key)),
      limits_(std::move(limits)) {
  if (takes_one_bundle()) folder_.clear();
  if (!folder_.empty()) upload_key_ = short_hash(uploader_.place());
}

void Outbox::send(const fs::path& path, const IsCancelled& is_cancelled, const Log& log) {
  log.event(fmt::format("uploaded {} to {}", path.string(), uploader_.send(path, is_cancelled)));
  note_as_sent(path);
}

void Outbox::send_backlog(const IsCancelled& is_cancelled, const Log& log) {
  if (folder_.empty() || access(folder_.c_str(), R_OK) != 0) return;
  std::vector<StoredBundle> bundles = stored_bundles(folder_, target_key_);
  std::ranges::sort(bundles, std::greater{}, &StoredBundle::modified);
  std::size_t strays = 0;
  for (const StoredBundle& bundle : bundles) {
    const fs::path& path = bundle.path;
    if (!bundle.is_unsent || given_up_.contains(path.filename()) || is_cancelled()) continue;
    if (bundle.mark.upload_key != upload_key_) {
      given_up_.insert(path.filename());
      // Count only this job's; another job may be uploading its own right now.
      if (bundle.mark.limits == limits_ || bundle.mark.limits.empty()) ++strays;
      continue;
    }
    try {
      send(path, is_cancelled, log);
    } catch (const std::exception& error) {
      if (is_outage(error)) throw;
      // One bad file must not hold up the others. A missing one was pruned, which is logged.
      if (std::error_code ignored; !fs::exists(path, ignored)) continue;
      given_up_.insert(path.filename());
      log.error(fmt::format("cannot upload {}: {}", path.string(), error.what()));
    }
  }
  if (strays == 0) return;
  log.error(fmt::format("{} has {} for another --upload, not sent here; use profpack upload",
                        folder_.string(), counted(strays, "bundle")));
}

bool Outbox::send_now(const std::string& path, const std::stop_token& cancel, const Log& log) {
  const IsCancelled is_cancelled = after_last_chance(cancel);
  bool is_sent = true;
  try {
    send(path, is_cancelled, log);
  } catch (const std::exception& error) {
    log.error(fmt::format("{} is kept, but not uploaded: {}. {}", path, error.what(),
                          folder_.empty() ? "profpack upload sends it later"
                                          : "The next run with this target and --upload sends it"));
    if (is_outage(error)) return false;
    given_up_.insert(fs::path{path}.filename());
    is_sent = false;
  }
  try {
    send_backlog(is_cancelled, log);
  } catch (const std::exception& error) {
    log.error(fmt::format("earlier bundles still wait for their upload: {}", error.what()));
  }
  return is_sent;
}

void Outbox::keep_sending(const std::stop_token& stop, const Log& log) {
  const IsCancelled is_cancelled = after_last_chance(stop);
  std::random_device random;
  std::string last_trouble;
  for (Duration pause = kShortestPause;;) {
    const bool is_last_round = stop.stop_requested();
    std::unique_lock lock{mutex_};
    const auto after_try = std::exchange(after_try_, {});
    is_announced_ = false;
    round_start_ = Clock::now();
    lock.unlock();
    try {
      send_backlog(is_cancelled, log);
      last_trouble.clear();
      pause = kShortestPause;
    } catch (const std::exception& error) {
      const std::string trouble = without_digits(error.what());
      if (std::exchange(last_trouble, trouble) != trouble || is_last_round) {
        log.error(fmt::format("bundles wait for their upload: {}", error.what()));
      }
    }
    for (const auto& call : after_try) call();
    if (is_last_round) return;
    lock.lock();
    round_start_.reset();
    if (last_trouble.empty()) {
      has_news_.wait(lock, stop, [this] { return is_announced_; });
    } else {
      const Duration wait{std::uniform_int_distribution{pause.count() / 2, pause.count()}(random)};
      has_news_.wait_for(lock, stop, wait, [this] { return !after_try_.empty(); });
      pause = std::min(2 * pause, kLongestPause);
    }
  }
}

void Outbox::announce_bundle(std::function<void()> after_try) {
  const std::scoped_lock lock{mutex_};
  is_announced_ = true;
  if (after_try) after_try_.push_back(std::move(after_try));
  has_news_.notify_one();
}

bool Outbox::is_behind() {
  const std::scoped_lock lock{mutex_};
  return round_start_ && Clock::now() - *round_start_ > kLongestRound;
}

}  // namespace profpack
