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

  // The same log, with `name` before each line.
  [[nodiscard]] Log about(const std::string& name) const;
};

// For spotting repeats among messages that differ only in a pid or a duration.
std::string without_digits(std::string trouble);

// Takes bundles that nobody waits for: each ends as a file and one line in the log, or as one line
// that says why not. Thread-safe.
class BundleWriter {
 public:
  BundleWriter(const StoreOptions& store, const std::string& target_name, Log log, Statsd statsd);

  // Uploads in the background what is saved, and what earlier runs left, for as long as this lives.
  void start_uploading();

  // Before the first bundle.
  void count_in(Metrics& metrics) { metrics_ = &metrics; }
  void ask_user_of(std::function<TargetUser()> source) { target_user_ = std::move(source); }

  void write(const manifest::Cause& cause, const std::function<Contents()>& take);

  // Tries again to save a death's bundle, which cannot be captured anew. Cheap to call often.
  void retry_unsaved();

  void tell(std::string_view event) const { named_log_.event(event); }
  void complain(std::string_view error) const { named_log_.error(error); }
  bool abandon() { return store_.abandon(); }

 private:
  void save(const Bundle& bundle);
  void tell_of(const manifest::Manifest& manifest, const std::string& path, std::size_t removed);
  [[nodiscard]] Pruned prune(const BundleStore::Saved& newest, Unsent unsent) const;
  [[nodiscard]] bool is_news(const std::string& failure);

  BundleStore store_;
  Log log_;
  Log named_log_;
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
