#pragma once

#include <list>

#include "agent/capture/request.h"
#include "agent/cli/command.h"
#include "agent/remote/url_target.h"
#include "agent/schedule/bundle_store.h"
#include "agent/schedule/bundle_writer.h"
#include "agent/schedule/schedule.h"
#include "collectors/history/history.h"

namespace profpack {

// All that is said about one target, on the command line or in its table of a file, as typed.
struct Job {
  TargetSpec target;
  std::optional<std::string> user;
  std::optional<std::string> url_socket;
  std::optional<std::string> url_token_file;
  std::optional<std::string> url_ca_file;
  RequestOptions request;
  StoreOptions store;
  ScheduleOptions schedule;
  std::optional<std::string> statsd;
  std::optional<std::string> history;
  std::optional<std::string> history_size;
  std::vector<std::string> attach;
  bool attach_journal = false;

  // With its attachments, which a caller of an agent has no way to name. Throws BadInput.
  [[nodiscard]] Request checked_request(Duration default_cpu_window = kDefaultCpuWindow) const;

  // Throws BadInput.
  [[nodiscard]] HistoryLimits history_limits() const;

  // Empty for a local target. Throws if the URL is malformed or its token cannot be read.
  [[nodiscard]] std::optional<UrlTarget> url_target() const;
  [[nodiscard]] std::string name() const;
  // Of `user`. Throws BadInput. Call it while this process has one thread.
  [[nodiscard]] std::optional<uid_t> uid() const;
  // Whether the target is given only by a process name, with no --user.
  [[nodiscard]] bool knows_only_name() const;
  // As `uid`, but falls back on the user whose process the folder's earlier bundles came from.
  [[nodiscard]] std::optional<uid_t> expected_uid() const;
};

struct Jobs {
  Job typed;
  std::list<Job> listed;  // the configuration file's targets, which replace `typed`

  [[nodiscard]] std::list<Job> all() const { return listed.empty() ? std::list{typed} : listed; }
};

// For a job's target, which may be a URL.
Options target_options(Job& job);
Options folder_options(Job& job);
Options attach_options(Job& job);
Options history_options(Job& job);
Options upload_options(StoreOptions& store);

// Throws BadInput for flags that the others make pointless.
void refuse_idle_flags(const Job& job);

// To standard error, one line an event.
Log console_log(bool is_quiet);

}  // namespace profpack
