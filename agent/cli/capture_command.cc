#include <fmt/format.h>

#include <algorithm>
#include <cstdio>

#include "agent/bundle/times.h"
#include "agent/capture/capture_contents.h"
#include "agent/capture/core_contents.h"
#include "agent/capture/symbol_prefetch.h"
#include "agent/cli/common_options.h"
#include "agent/cli/console.h"
#include "agent/cli/fail_on.h"
#include "agent/cli/interrupts.h"
#include "agent/cli/job.h"
#include "agent/report/facts.h"
#include "agent/report/pack.h"
#include "agent/schedule/outbox.h"
#include "agent/server/agent_client.h"
#include "collectors/base/obstacle.h"
#include "collectors/base/units.h"

namespace profpack {
namespace {

constexpr auto kExamples = R"(Examples:
  profpack capture redis-server
  profpack capture 812 --cpu 30s --tag ticket=4711 -o slow.tar.gz
  profpack capture --unit redis --attach-journal --attach /etc/redis/redis.conf --with-data
  profpack capture 4711 --inject --cpu 60s
  profpack capture nginx --only heap,thread -o - | tar t
  profpack capture --unit redis --dir /var/lib/profpack --keep 96 --quiet
  profpack capture nginx --dir /var/lib/profpack --upload s3://profiles/prod
  profpack capture http://localhost:6060
  profpack capture --core core.812

Ctrl-C ends the CPU window and still writes the bundle. A second Ctrl-C aborts.
Without the probe, a process gives no heap or allocs, and only estimates of block and mutex.
--inject adds the probe with no restart; it stays loaded, but samples only during the window.)";

struct CaptureOptions {
  Jobs jobs;
  std::optional<std::string> agent;
  std::optional<std::string> core;
  std::optional<std::string> sysroot;
  std::optional<std::string> at;
  Reporting reporting;
  std::optional<std::string> config;
};

// A process that dies as the capture begins seems to have no probe, and to refuse every source.
void refuse_if_exited(const Process& process) {
  if (process.stat().value_or(TaskStat{}).resident_bytes > 0 || !process.mappings().empty()) return;
  throw Unavailable{fmt::format("pid {} has exited", process.pid()), "give a running process"};
}

// One target's capture. The constructor checks all that can be checked beforehand.
class CaptureJob {
 public:
  CaptureJob(Job job, const CaptureOptions& options)
      : job_(std::move(job)),
        options_(options),
        request_(job_.checked_request()),
        fail_on_(options.reporting.fail_on),
        remote_(job_.url_target()),
        statsd_(job_.statsd, request_.tags) {
    check_target(job_.target, !options.agent && !options.core);
    job_.target.user = job_.expected_uid();
    job_.target.is_service = job_.store.dir && !job_.target.is_pid();
    request_.on_not_injected = [](const Obstacle& why) { print_error(Unavailable{why}.what()); };
    if (remote_ && options.agent) {
      throw BadInput{"--agent: an agent captures only processes; leave it out for a URL"};
    }
    counting_failure([&] {
      const std::string source = options.core ? "core" : "agent " + options.agent.value_or("");
      store_.emplace(job_.store, job_.target.is_given() ? job_.name() : source);
    });
  }

  int run(const std::stop_token& cancel) {
    Bundle bundle;
    counting_failure([&] {
      const auto claim = store().claim(work());
      std::optional<ProgressBar> progress;
      if (!options_.reporting.quiet && !options_.core)
        progress.emplace(request_.cpu_window + request_.trace_window, cancel);
      bundle = take(cancel);
      saved_ = store().save(bundle, user_);
    });
    statsd_.count_bundle(bundle.manifest);

    const bool is_whole =
        std::ranges::all_of(bundle.manifest.profiles(), [&](const manifest::Profile& profile) {
          return profile.status() == "ok" || !request_.insists_on(profile.name());
        });
    const bool fails = options_.reporting.strict && !is_whole;
    if (!options_.reporting.quiet || fails) print_closing_lines(bundle.manifest);
    const std::string failure = failure_of(bundle.manifest);
    if (!failure.empty()) print_error(joined({saved_.path.value_or(""), failure}, ": "));
    if (!options_.reporting.quiet && saved_.path) std::puts(saved_.path->c_str());
    const std::string path = saved_.path.value_or("");
    const bool has_ended = !options_.core && fail_on_.raise_end(bundle.manifest, path);
    if (fail_on_.raise(bundle.manifest, path) || has_ended) return kAlarm;
    return fails || !failure.empty() ? kIncomplete : kSuccess;
  }

  // Uploads and prunes; see BundleStore::deliver.
  bool deliver(const std::stop_token& cancel) {
    std::fflush(stdout);
    return store().deliver(saved_, cancel, console_log(options_.reporting.quiet));
  }

  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): the constructor fills it or throws
  BundleStore& store() { return *store_; }

 private:
  // Distinguishes this capture from others that use the same folder and limits.
  [[nodiscard]] std::string work() const {
    std::string text =
        fmt::format("{} {} {} {}", job_.target.pid_or_name.value_or(""), job_.user.value_or(""),
                    request_.cpu_window.count(), request_.trace_window.count());
    for (const ProfileKind* kind : request_.collectors) text.append(" ").append(kind->name);
    return text;
  }

  void counting_failure(const std::function<void()>& work) const {
    try {
      work();
    } catch (const std::exception&) {
      statsd_.count_failure("request");
      throw;
    }
  }

  void note_user_of(const Process& process) {
    if (const auto rights = process.credentials()) user_ = {rights->user, job_.knows_only_name()};
  }

  void note_user_in(const manifest::Manifest& manifest) {
    if (job_.target.user) {
      user_ = {*job_.target.user, job_.knows_only_name()};
    } else if (!manifest.processes().empty()) {
      // The agent may be in another pid namespace.
      const auto process = Process::open(manifest.processes(0).pid());
      const auto stat = process ? process->stat() : std::nullopt;
      if (stat && stat->name == manifest.processes(0).name()) note_user_of(*process);
    }
  }

  [[nodiscard]] Bundle take(const std::stop_token& cancel) {
    if (options_.core) return pack(contents_of_core(*options_.core, options_.sysroot, request_));
    if (remote_) return pack(capture_url(*remote_, request_, cancel));
    if (options_.agent) {
      Bundle bundle = capture_by_agent(*options_.agent, job_.target, job_.request, cancel);
      note_user_in(bundle.manifest);
      return bundle;
    }
    Selection found = await_target(job_.target);
    const auto root = found.root;
    note_user_of(*root);
    const auto session =
        std::make_shared<Session>(std::move(found), ProcessTree::Options{request_.with_children});
    session->tree().root().refresh();
    if (!session->tree().root().has_region()) refuse_if_exited(*root);
    const auto symbols = std::make_shared<SymbolCache>();
    const bool is_instant = request_.cpu_window + request_.trace_window == 0ns;
    if (is_instant) prefetch_common_symbols(session, symbols, 0ns, false);
    Contents contents = contents_of(run_pipeline(session, request_, cancel), *symbols);
    if (!failure_of(contents.manifest).empty()) refuse_if_exited(*root);
    return pack(std::move(contents));
  }

  Job job_;
  const CaptureOptions& options_;
  Request request_;
  FailOn fail_on_;
  std::optional<UrlTarget> remote_;
  Statsd statsd_;
  std::optional<BundleStore> store_;
  TargetUser user_;
  BundleStore::Saved saved_;
};

Moment start_time(const std::string& text) {
  constexpr Duration kFarthest = 24h;
  const Moment start = parse_moment(text, "--at");
  const bool is_relative = !parse_stamp(trimmed(text)) && text.find_first_of("hmsdw") < text.size();
  if (is_relative || std::chrono::abs(start - std::chrono::system_clock::now()) > kFarthest) {
    throw BadInput{fmt::format("--at: '{}' is not a time of day within 24h of now, which is {}",
                               text, utc_text(std::chrono::system_clock::now()))};
  }
  return start;
}

void wait_for(Moment start, const std::stop_token& cancel, bool is_quiet) {
  const auto left = [&] { return start - std::chrono::system_clock::now(); };
  if (left() < -1s) {
    print_error(fmt::format("--at {} was {} ago, so the window starts late; allow more time",
                            utc_text(start), about_duration(-left())));
  } else if (!is_quiet) {
    print_message("waiting until " + utc_text(start));
  }
  // In steps, since the clock may be set meanwhile.
  while (left() > 0s) {
    if (!sleep_for(cancel, std::min<Duration>(left(), 1s))) {
      throw std::runtime_error{"cancelled before the time of --at, so there is no bundle"};
    }
  }
}

void refuse_idle_flags(const CaptureOptions& options) {
  const RequestOptions& request = options.jobs.typed.request;
  if (options.sysroot && !options.core) {
    throw BadInput{"--sysroot says where a core's binaries are; add --core"};
  }
  if (options.core && (options.agent || options.at || request.inject || request.cpu ||
                       request.trace || !request.only.empty() || !request.skip.empty())) {
    throw BadInput{
        "--core gives the threads of one past moment; leave out --agent, --at, --inject, --cpu, "
        "--trace, --only and --skip"};
  }
  if (options.agent && (!options.jobs.typed.attach.empty() || options.jobs.typed.attach_journal)) {
    throw BadInput{
        "an agent attaches only what its own configuration names; give --attach to profpack "
        "serve, or leave out --agent"};
  }
  refuse_idle_flags(options.jobs.typed);
}

int capture(const CaptureOptions& options) {
  if (options.jobs.listed.size() > 1 && options.jobs.typed.store.file) {
    throw BadInput{"-o names one bundle, but the configuration lists several targets; give --dir"};
  }
  prepare_agent_process();
  std::list<CaptureJob> captures;
  const Moment start = options.at ? start_time(*options.at) : Moment{};
  for (Job& job : options.jobs.all()) {
    if (options.at) job.request.tags.insert(job.request.tags.begin(), "at=" + utc_text(start));
    const Outbox* outbox = captures.emplace_back(job, options).store().outbox();
    if (outbox != nullptr && outbox->takes_one_bundle() && options.jobs.listed.size() > 1) {
      throw BadInput{
          "--upload: a link takes one bundle, but there are several targets; give an s3:// URL"};
    }
  }
  const Interrupts interrupts{[&] {
    return std::ranges::count_if(captures,
                                 [](CaptureJob& each) { return each.store().abandon(); }) > 0;
  }};

  if (options.at) wait_for(start, interrupts.cancel(), options.reporting.quiet);
  int status = kSuccess;
  for (CaptureJob& each : captures) {
    try {
      const int own = each.run(interrupts.cancel());
      if (status == kSuccess || (status == kIncomplete && own == kAlarm)) status = own;
    } catch (const BadInput&) {
      throw;
    } catch (const std::exception& error) {
      print_error(error.what());
      status = kFailure;
    }
  }
  // Last, so that a slow store delays no capture.
  for (CaptureJob& each : captures) {
    if (!each.deliver(interrupts.cancel()) && status != kFailure && status != kAlarm)
      status = kNotUploaded;
  }
  return status;
}

}  // namespace

Command capture_command() {
  const auto options = std::make_shared<CaptureOptions>();
  const auto options_for = [](Job& job) {
    return target_options(job) + options_of(job.request, "10s") + attach_options(job) +
           inject_options(job.request, "Load the probe into the running process") +
           Options{
               {"stay", &job.request.stay, "", "With --inject: go on sampling after the window"}} +
           folder_options(job);
  };
  return {.name = "capture",
          .summary = "Write one bundle of a running process, or of a core file",
          .examples = kExamples,
          .options =
              options_for(options->jobs.typed) +
              options_of(options->jobs.typed.store,
                         "A .tar, .tar.gz, .tgz or .tar.zst file, or - for stdout") +
              options_of(options->reporting) +
              Options{{"core", &options->core, "FILE",
                       "Instead of a TARGET: this core file, plain or packed with zstd", 0,
                       kTargetChoice},
                      {"sysroot", &options->sysroot, "DIR",
                       "With --core: look for the program and its libraries under this folder"},
                      {"at", &options->at, "TIME",
                       "Start then, as in 2026-01-02T15:04:05Z, so that hosts' windows coincide"},
                      agent_option(options->agent),
                      config_option(options->config)},
          .run = [options] { return capture(*options); },
          .check_flags = [options] { refuse_idle_flags(*options); },
          .add_target =
              [options, options_for] {
                Job& job = options->jobs.listed.emplace_back();
                return options_for(job) + options_of(job.store, "");
              }};
}

}  // namespace profpack
