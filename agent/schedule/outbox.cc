#include "outbox.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <random>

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
  return read_first_word(*options.upload_file, "the file of --upload-from");
}

Outbox::Outbox(const std::string& url, fs::path folder, std::string target_key)
    : uploader_(url), folder_(std::move(folder)), target_key_(std::move(target_key)) {
  if (takes_one_bundle()) folder_.clear();
}

void Outbox::send(const fs::path& path, const IsCancelled& is_cancelled, const Log& log) {
  log.event(fmt::format("uploaded {} to {}", path.string(), uploader_.send(path, is_cancelled)));
  if (folder_.empty()) return;
  const UniqueFd receipt{
      open(receipt_of(path).c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600)};
  if (!receipt) throw_errno("cannot note that it is stored");
}

void Outbox::send_backlog(const IsCancelled& is_cancelled, const Log& log) {
  if (folder_.empty()) return;
  for (const fs::path& path : unsent_bundles(folder_, target_key_)) {
    if (given_up_.contains(path) || is_cancelled()) continue;
    try {
      send(path, is_cancelled, log);
    } catch (const StoreError&) {
      throw;
    } catch (const std::exception& error) {
      // One bad file must not hold up the others. One that has gone was pruned, and told of.
      if (std::error_code ignored; !fs::exists(path, ignored)) continue;
      given_up_.insert(path);
      log.error(fmt::format("cannot upload {}: {}", path.string(), error.what()));
    }
  }
}

bool Outbox::send_now(const std::string& path, const std::stop_token& cancel, const Log& log) {
  const IsCancelled is_cancelled = after_last_chance(cancel);
  try {
    send(path, is_cancelled, log);
  } catch (const std::exception& error) {
    log.error(fmt::format("{} is kept, but not uploaded: {}. {}", path, error.what(),
                          folder_.empty() ? "profpack upload sends it later"
                                          : "The next run with this --upload sends it"));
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
