#include "agent/cli/job.h"

#include <fmt/format.h>
#include <pwd.h>

#include "agent/capture/attachments.h"
#include "agent/cli/common_options.h"
#include "agent/cli/console.h"
#include "collectors/base/obstacle.h"
#include "collectors/base/units.h"

namespace profpack {

std::optional<UrlTarget> Job::url_target() const {
  const std::string url = target.pid_or_name.value_or("");
  if (!is_url(url)) return std::nullopt;
  UrlTarget remote{.url = url, .unix_socket = url_socket, .ca_file = url_ca_file};
  if (url_token_file) remote.token = read_token(*url_token_file);
  return remote;
}

Request Job::checked_request(Duration default_cpu_window) const {
  Request checked = make_request(request, default_cpu_window);
  checked.attachments = plan_attachments(attach, attach_journal ? target.unit : std::nullopt);
  return checked;
}

HistoryLimits Job::history_limits() const {
  constexpr std::size_t kLeastBytes = std::size_t{64} << 10;
  HistoryLimits limits;
  if (history) limits.age = parse_duration(*history, "--history", 24h);
  if (limits.age > 0ns && limits.age < 1s) {
    throw BadInput{"--history: it is kept in whole seconds; give at least 1s, or 0 for none"};
  }
  limits.age = std::chrono::ceil<std::chrono::seconds>(limits.age);
  if (history_size) limits.bytes = parse_size(*history_size, "--history-size", 1 << 30);
  if (limits.bytes < kLeastBytes) {
    throw BadInput{fmt::format("--history-size: {} is too small; give at least {}",
                               exact_size(limits.bytes), exact_size(kLeastBytes))};
  }
  return limits;
}

std::string Job::name() const {
  const auto remote = url_target();
  if (!remote) return lasting_name(target);
  return public_url(*remote) + (url_socket ? " at " + *url_socket : "");
}

std::optional<uid_t> Job::uid() const {
  if (!user) return std::nullopt;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread yet
  if (const passwd* found = getpwnam(user->c_str())) return found->pw_uid;
  if (const auto number = parse_number<uid_t>(*user)) return number;
  throw BadInput{fmt::format("--user: there is no user '{}'; see getent passwd", *user)};
}

bool Job::knows_only_name() const {
  return !user && target.pid_or_name && !target.is_pid() && !is_url(*target.pid_or_name);
}

std::optional<uid_t> Job::expected_uid() const {
  return store.dir && knows_only_name() ? usual_user(*store.dir, name()) : uid();
}

Options target_options(Job& job) {
  Options options = options_of(job.target);
  options.front().help = "A pid, a process name, or the http:// URL of a server with /debug/pprof/";
  return options +
         Options{
             {"user", &job.user, "USER", "Look for the target only among this user's processes"},
             {"attach-journal", &job.attach_journal, "",
              "With --unit: add the end of its journal, masked as with --attach"},
             {"url-socket", &job.url_socket, "PATH", "Reach the URL through this Unix socket"},
             {"url-token-file", &job.url_token_file, "FILE",
              "Send the URL the bearer token in this file"},
             {"url-ca-file", &job.url_ca_file, "FILE",
              "Trust these certificates instead of the system's"}};
}

Options upload_options(StoreOptions& store) {
  return {{"upload", &store.upload, "URL",
           "Send each bundle to s3://bucket/prefix, or one to a signed https:// link", 0, "upload"},
          {"upload-from", &store.upload_file, "FILE", "The same, with the URL in this file", 0,
           "upload"}};
}

Options folder_options(Job& job) {
  return upload_options(job.store) +
         Options{
             {"dir", &job.store.dir, "DIR",
              "Write bundles into this folder, which is made if need be", 0, kPlaceChoice},
             {"keep", &job.store.keep, "N", "Keep at most this many of this job's bundles there"},
             {"max-age", &job.store.max_age, "DURATION", "Remove those that are older, as in 7d"},
             {"max-size", &job.store.max_size, "SIZE", "Keep them within this size in all"},
             {"statsd", &job.statsd, "ADDRESS",
              "Send timings and counts to HOST:PORT or a Unix socket"}};
}

Options attach_options(Job& job) {
  return {{"attach", &job.attach, "FILE",
           "Add the last 1 MiB of this log or configuration, with what looks like a secret masked; "
           "repeatable"}};
}

Options history_options(Job& job) {
  return {{"history", &job.history, "DURATION",
           "Remember this much of the target's past, and add it to each bundle; 0 for none [0]"},
          {"history-size", &job.history_size, "SIZE", "The most memory for that [32MiB]"}};
}

void refuse_idle_flags(const Job& job) {
  if (job.history && job.url_target()) {
    throw BadInput{"--history needs a process on this host; give its pid or name instead of a URL"};
  }
  if (job.attach_journal && job.target.is_given() && !job.target.unit) {
    throw BadInput{"--attach-journal adds a unit's journal; name the target with --unit"};
  }
  if (job.store.file && (job.store.keep || job.store.max_age || job.store.max_size)) {
    throw BadInput{"--keep, --max-age and --max-size prune a folder; give --dir instead of -o"};
  }
  const bool is_local = job.target.is_given() && !is_url(job.target.pid_or_name.value_or(""));
  if (job.request.inject && job.url_target()) {
    throw BadInput{"--inject needs a process on this host; give its pid or name instead of a URL"};
  }
  if (!job.request.inject && job.request.inject_rates.changes_any()) {
    throw BadInput{"the rates are for --inject; change a running probe's with profpack rates"};
  }
  if (is_local && (job.url_socket || job.url_token_file || job.url_ca_file)) {
    throw BadInput{"the --url- options need a TARGET that starts with http:// or https://"};
  }
}

Log console_log(bool is_quiet) {
  return {is_quiet ? [](std::string_view) {} : print_message, print_error};
}

}  // namespace profpack
