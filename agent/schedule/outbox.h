// A folder's bundles are their own queue. One that was taken for upload says so in its mark, from
// the moment that it exists, and a hidden receipt beside it says that the store has it.
#pragma once

#include <condition_variable>
#include <filesystem>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "agent/schedule/bundle_writer.h"
#include "agent/store/uploader.h"

namespace profpack {

// Thread-safe.
class Outbox {
 public:
  // With an empty `folder` there is no queue, and each bundle is tried once. Throws BadInput.
  Outbox(const std::string& url, std::filesystem::path folder, std::string target_key,
         std::string limits);

  [[nodiscard]] bool takes_one_bundle() const { return uploader_.takes_one_bundle(); }

  // Names the destination in a bundle's mark, so that it is sent only there. Empty if no queue.
  [[nodiscard]] const std::string& upload_key() const { return upload_key_; }

  // Sends that bundle, and then those that earlier runs left. False if that one was not sent.
  bool send_now(const std::string& path, const std::stop_token& cancel, const Log& log);

  // Sends whatever is or comes to be in the folder, and backs off while the store fails.
  void keep_sending(const std::stop_token& stop, const Log& log);
  // Wakes the sender. `after_try` also ends any back-off, and is called after the next attempt.
  void announce_bundle(std::function<void()> after_try = nullptr);
  // Whether one round of sending has been going on for too long to be waited for.
  [[nodiscard]] bool is_behind();

 private:
  void send(const std::filesystem::path& path, const IsCancelled& is_cancelled, const Log& log);
  // Newest first. Throws StoreError.
  void send_backlog(const IsCancelled& is_cancelled, const Log& log);

  Uploader uploader_;
  std::filesystem::path folder_;
  std::string target_key_;
  std::string limits_;
  std::string upload_key_;
  std::mutex mutex_;
  std::condition_variable_any has_news_;
  bool is_announced_ = false;
  std::vector<std::function<void()>> after_try_;
  std::optional<Clock::time_point> round_start_;
  std::set<std::filesystem::path> given_up_;
};

// The URL of --upload or --upload-from, if either is given.
std::optional<std::string> upload_url(const StoreOptions& options);

}  // namespace profpack
