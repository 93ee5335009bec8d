#include "outbox.h"

#include <fmt/format.h>

#include <random>

#include "facts.h"
#include "one_word.h"
#include "units.h"

namespace profpack {
namespace {

namespace fs = std::filesystem;

constexpr Duration kShortestPause = 2s;
constexpr Duration kLongestPause = 5min;
constexpr Duration kLastChance = 5s;

// A signal that ends a window, or an agent, should not cost the bundle its upload.
IsCancelled after_last_chance(std::stop_token stop) {
  return [stop = std::move(stop), deadline = std::optional<Clock::time_point>{}]() mutable {
    if (!deadline && stop.stop_requested()) deadline = Clock::now() + kLastChance;
    return deadline && Clock::now() > *deadline;
  };
}

}  // namespace

std::optional<std::string> upload_url(const StoreOptions& options) {
  if (!options.upload_file) return options.upload;
  return read_one_word(*options.upload_file, "the file of --upload-from");
}

Outbox::Outbox(const std::string& url, fs::path folder, std::string target_key)
    : uploader_(url), folder_(std::move(folder)), target_key_(std::move(target_key)) {
  if (takes_one_bundle()) folder_.clear();
  if (!folder_.empty()) upload_key_ = short_hash(uploader_.place());
}

void Outbox::send(const fs::path& path, const IsCancelled& is_cancelled, const Log& log) {
  log.event(fmt::format("uploaded {} to {}", path.string(), uploader_.send(path, is_cancelled)));
  note_as_sent(path);
}

void Outbox::send_backlog(const IsCancelled& is_cancelled, const Log& log) {
  if (folder_.empty()) return;
  std::size_t strays = 0;
  for (const auto& [path, upload_key] : unsent_bundles(folder_, target_key_)) {
    if (given_up_.contains(path) || is_cancelled()) continue;
    if (upload_key != upload_key_) {
      given_up_.insert(path);
      ++strays;
      continue;
    }
    try {
      send(path, is_cancelled, log);
    } catch (const std::exception& error) {
      if (is_outage(error)) throw;
      // One bad file must not hold up the others. One that has gone was pruned, and told of.
      if (std::error_code ignored; !fs::exists(path, ignored)) continue;
      given_up_.insert(path);
      log.error(fmt::format("cannot upload {}: {}", path.string(), error.what()));
    }
  }
  if (strays == 0) return;
  log.error(fmt::format("{} has {} for another --upload, not sent here; use profpack upload",
                        folder_.string(), counted(strays, "bundle")));
}

bool Outbox::send_now(const std::string& path, const std::stop_token& cancel, const Log& log) {
  const IsCancelled is_cancelled = after_last_chance(cancel);
  try {
    send(path, is_cancelled, log);
  } catch (const std::exception& error) {
    log.error(fmt::format("{} is kept, but not uploaded: {}. {}", path, error.what(),
                          folder_.empty() ? "profpack upload sends it later"
                                          : "The next run with this target and --upload sends it"));
    return false;
  }
  try {
    send_backlog(is_cancelled, log);
  } catch (const std::exception& error) {
    log.error(fmt::format("earlier bundles still wait for their upload: {}", error.what()));
  }
  return true;
}

void Outbox::keep_sending(const std::stop_token& stop, const Log& log) {
  const IsCancelled is_cancelled = after_last_chance(stop);
  std::random_device random;
  std::string last_trouble;
  for (Duration pause = kShortestPause;;) {
    const bool is_last_round = stop.stop_requested();
    try {
      send_backlog(is_cancelled, log);
      last_trouble.clear();
      pause = kShortestPause;
    } catch (const std::exception& error) {
      // Without digits, since libcurl tells how many milliseconds a failure took.
      std::string trouble = error.what();
      std::erase_if(trouble, [](unsigned char letter) { return std::isdigit(letter) != 0; });
      if (std::exchange(last_trouble, trouble) != trouble || is_last_round) {
        log.error(fmt::format("bundles wait for their upload: {}", error.what()));
      }
    }
    if (is_last_round) return;
    if (last_trouble.empty()) {
      std::unique_lock lock{mutex_};
      has_news_.wait(lock, stop, [this] { return std::exchange(is_announced_, false); });
    } else {
      sleep_for(stop,
                Duration{std::uniform_int_distribution{pause.count() / 2, pause.count()}(random)});
      pause = std::min(2 * pause, kLongestPause);
    }
  }
}

void Outbox::announce_bundle() {
  const std::scoped_lock lock{mutex_};
  is_announced_ = true;
  has_news_.notify_one();
}

}  // namespace profpack
