#pragma once

#include <unistd.h>

#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>

#include "agent/bundle/bundle.h"
#include "agent/bundle/destination.h"
#include "agent/schedule/lock_file.h"
#include "agent/schedule/retention.h"
#include "collectors/target/process_search.h"

namespace profpack {

class Outbox;
struct Log;

// As they were typed.
struct StoreOptions {
  std::optional<std::string> file;
  bool force = false;
  std::optional<std::string> dir;
  std::optional<std::string> keep;
  std::optional<std::string> max_age;
  std::optional<std::string> max_size;
  std::optional<std::string> upload;
  std::optional<std::string> upload_file;  // that holds the same
};

// What a target is called across its restarts.
std::string lasting_name(const TargetSpec& target);

// Whose process a bundle is of. One user's bundles never push out another's.
struct TargetUser {
  uid_t uid = geteuid();    // which also stands for a URL's, and for a command's
  bool is_by_name = false;  // the job knew only the process's name
};

// The user whose process had this name in the folder's latest bundle, if any.
std::optional<uid_t> usual_user(const std::filesystem::path& folder, std::string_view target_name);

// Where one target's bundles go: a file, the current folder, or a folder with limits. Thread-safe.
class BundleStore {
 public:
  // Checks that the place is writable. Throws BadInput, or std::runtime_error if it is not.
  BundleStore(const StoreOptions& options, std::string_view target_name);

  // Keeps the runs of a slow job from piling up, for as long as the result lives. Throws if a run
  // with these limits and this `work` has been under way for a minute.
  [[nodiscard]] std::unique_ptr<LockFile> claim(std::string_view work) const;

  struct Saved {
    std::optional<std::string> path;  // none for standard output
    std::string process_name;
  };
  // Removes nothing: `prune` or `deliver` must follow.
  Saved save(const Bundle& bundle, const TargetUser& user = {});

  [[nodiscard]] Pruned prune(const Saved& newest, Unsent unsent) const;

  // Uploads that bundle and those that wait, and only then prunes.
  // False if that one was not uploaded, or another was dropped before it was.
  bool deliver(const Saved& newest, const std::stop_token& cancel, const Log& log);

  // Where saved bundles wait for their upload. Null without --upload.
  [[nodiscard]] Outbox* outbox() const { return outbox_.get(); }

  // As Destination::abandon.
  bool abandon() { return destination_.abandon(); }

 private:
  std::string key_;
  Retention retention_;
  std::filesystem::path folder_;  // empty without --dir
  Destination destination_;
  std::shared_ptr<Outbox> outbox_;
  std::mutex saving_;
};

}  // namespace profpack
