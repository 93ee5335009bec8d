#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <thread>

#include "agent/bundle/contents.h"
#include "agent/schedule/bundle_store.h"
#include "agent/telemetry/metrics.h"
#include "agent/telemetry/statsd.h"

namespace profpack {

struct Log {
  std::function<void(std::string_view)> event;
  std::function<void(std::string_view)> error;
};

// The same for two messages that differ only in a pid, or in how long the failure took.
std::string without_digits(std::string trouble);

// Takes bundles that nobody waits for: each ends as a file and one line in the log, or as one line
// that says why not. Thread-safe.
class BundleWriter {
 public:
  BundleWriter(const StoreOptions& store, std::string target_name, Log log, Statsd statsd);

  // Uploads in the background what is saved, and what earlier runs left, for as long as this lives.
  void start_uploading();

  // Before the first bundle.
  void count_in(Metrics& metrics) { metrics_ = &metrics; }
  void ask_user_of(std::function<TargetUser()> source) { target_user_ = std::move(source); }

  void write(const manifest::Cause& cause, const std::function<Contents()>& take);

  // A death cannot be captured again, so its bundle waits for room. Cheap enough to call often.
  void retry_unsaved();

  void tell(std::string_view event) const;
  void complain(std::string_view error) const;
  bool abandon() { return store_.abandon(); }

 private:
  void save(const Bundle& bundle);
  void tell_of(const manifest::Manifest& manifest, const std::string& path, std::size_t removed);
  [[nodiscard]] Pruned prune(const BundleStore::Saved& newest, Unsent unsent) const;
  [[nodiscard]] bool is_news(const std::string& failure);

  std::string name_;
  BundleStore store_;
  Log log_;
  Statsd statsd_;
  Metrics* metrics_ = nullptr;
  std::function<TargetUser()> target_user_ = [] { return TargetUser{}; };
  std::mutex failure_mutex_;
  std::string last_failure_;
  std::mutex mutex_;
  std::optional<Bundle> unsaved_;
  Clock::time_point retry_at_;
  std::jthread uploader_;
};

}  // namespace profpack
