#include <fmt/format.h>
#include <unistd.h>

#include <mutex>

#include "agent/cli/common_options.h"
#include "agent/cli/interrupts.h"
#include "agent/cli/job.h"
#include "agent/schedule/auto_injector.h"
#include "agent/schedule/target_monitor.h"
#include "agent/server/server.h"
#include "collectors/base/obstacle.h"

namespace profpack {
namespace {

constexpr auto kExamples = R"(Examples:
  profpack serve redis-server --socket /run/profpack.sock
  curl --unix-socket /run/profpack.sock 'http://localhost/debug/pprof/all?cpu=10s' -o profiles.tar

  profpack serve --unit redis --listen :6060
  go tool pprof http://127.0.0.1:6060/debug/pprof/heap

  profpack serve redis-server --dir /var/lib/profpack --every 15m --when 'rss>2GiB' --max-size 1GiB
  profpack serve redis-server --history 60s --dir /var/lib/profpack --when 'cpu>90%'

Each caller on the socket may also ask for its own processes, at /pid/PID/debug/pprof/.
With --dir or a schedule, a target that has the probe or a history also leaves a bundle when it
ends, and with the probe when one of its descendants crashes.)";

struct ServeOptions {
  Jobs jobs;
  ListenOptions listen;
  bool quiet = false;
  std::optional<std::string> config;
};

std::optional<std::string> read_token_again(const std::string& path, const Log& log) {
  try {
    std::string token = read_token(path);
    log.event(fmt::format("SIGHUP: reloaded the token in {}", path));
    return token;
  } catch (const std::exception& error) {
    log.error(fmt::format("SIGHUP: not reloaded: the old token stays, since {}", error.what()));
    return std::nullopt;
  }
}

// A target whose bundles the agent takes unattended. The constructor only checks the options.
class ScheduledTarget {
 public:
  ScheduledTarget(const Job& job, const Log& log)
      : schedule_(job.schedule),
        request_(job.checked_request(schedule_.default_cpu_window())),
        remote_(job.url_target()),
        url_token_file_(job.url_token_file),
        knows_only_name_(job.knows_only_name()),
        history_(job.history_limits()),
        own_targets_(remote_ ? TargetSpec{} : job.target, request_.with_children,
                     job.expected_uid()),
        writer_(job.store, job.name(), log, {job.statsd, request_.tags}) {
    if (remote_ && !schedule_.triggers.empty()) {
      throw BadInput{"--when watches a process, and cannot see one behind a URL; use --every"};
    }
    request_.injection.reset();  // an AutoInjector sees to that
  }

  // With `is_served`, the agent's own target is this one, and their captures share a sampler.
  void start(Agent* agent, bool is_served) {
    if (agent != nullptr) writer_.count_in(agent->metrics);
    writer_.start_uploading();
    Targets& targets = agent != nullptr && is_served ? agent->targets : own_targets_;
    if (!schedule_.is_empty()) writer_.tell("takes a bundle " + schedule_.describe());
    if (remote_) {
      scheduler_ = std::make_unique<Scheduler>(
          schedule_, request_, std::bind_front(&ScheduledTarget::capture_remote, this), writer_);
      return;
    }
    if (history_.age > 0ns) {
      recorder_.emplace(targets, history_, settings_to_record(request_)).offer_to(request_);
      if (agent != nullptr) agent->recorders.push_back(&*recorder_);
    }
    writer_.ask_user_of([this, &targets] {
      return TargetUser{targets.followed().user().value_or(geteuid()), knows_only_name_};
    });
    scheduler_ = std::make_unique<Scheduler>(
        schedule_, request_, capture_of([&targets] { return targets.open_served(); }), writer_);
    watcher_ = std::jthread{[this, &targets](const std::stop_token& stop) {
      CrashReporter crashes{request_, schedule_.cooldown, writer_};
      TargetMonitor{schedule_, request_, *scheduler_, writer_, crashes}.follow(targets.followed(),
                                                                               stop);
    }};
  }

  void stop() {
    watcher_.request_stop();
    scheduler_->stop();
  }

  // Until the bundles that were under way are written. Another thread may still be in `stop`.
  void finish() {
    stop();
    if (watcher_.joinable()) watcher_.join();
    scheduler_->join();
  }

  [[nodiscard]] int signal() const { return schedule_.signal; }
  void raise_signal(int signal) { scheduler_->raise_signal(signal); }
  void abandon() { writer_.abandon(); }

  void reload(const Log& log) {
    if (!remote_ || !url_token_file_) return;
    if (auto token = read_token_again(*url_token_file_, log)) {
      const std::scoped_lock lock{token_mutex_};
      remote_->token = std::move(*token);
    }
  }

 private:
  Contents capture_remote(const Request& request, const std::stop_token& stop) {
    std::unique_lock lock{token_mutex_};
    const UrlTarget remote = remote_.value_or(UrlTarget{});
    lock.unlock();
    return capture_url(remote, request, stop);
  }

  Schedule schedule_;
  Request request_;
  std::optional<UrlTarget> remote_;
  std::optional<std::string> url_token_file_;
  bool knows_only_name_;
  HistoryLimits history_;
  std::mutex token_mutex_;
  Targets own_targets_;
  std::optional<Recorder> recorder_;
  BundleWriter writer_;
  std::unique_ptr<Scheduler> scheduler_;
  std::jthread watcher_;
};

bool takes_own_bundles(const Job& job) {
  const bool has_schedule = !Schedule{job.schedule}.is_empty();
  const bool does = has_schedule || job.store.dir || job.store.keep || job.store.max_age ||
                    job.store.max_size || job.store.upload || job.store.upload_file;
  check_target(job.target, does);
  if (job.url_target() && !has_schedule) {
    throw BadInput{"a URL has its own routes, so serve only takes its bundles; add --every"};
  }
  return does;
}

// An agent that has work of its own goes on without the default socket, which another may have.
std::unique_ptr<Server> open_server(const ServeOptions& options, const Job& served,
                                    bool is_optional, const Log& log) {
  const Request request = served.checked_request();
  const auto policy = AgentPolicy::allowing(request, served.expected_uid());
  const Statsd statsd{served.statsd, request.tags};
  try {
    auto server = std::make_unique<Server>(options.listen, served.target, policy, true);
    server->agent().statsd = statsd;
    server->agent().log_alarm = log.event;
    return server;
  } catch (const std::exception& error) {
    if (!is_optional || options.listen.names_a_place() || options.listen.has_details()) throw;
    log.event(fmt::format("not listening: {}", error.what()));
    return nullptr;
  }
}

std::list<AutoInjector> keep_injected(const std::list<Job>& jobs, const Log& log) {
  std::list<AutoInjector> injectors;
  for (const Job& job : jobs) {
    const Request request = make_request(job.request);
    if (!request.injection || !job.target.is_given() || job.url_target()) continue;
    injectors.emplace_back(
        std::make_unique<FollowedTarget>(job.target, request.with_children, job.expected_uid()),
        *request.injection, log.about(job.name()));
  }
  return injectors;
}

// On a terminal SIGHUP means that the user has gone. Anywhere else it asks for a reload.
bool has_terminal() {
  return isatty(STDIN_FILENO) != 0 || isatty(STDOUT_FILENO) != 0 || isatty(STDERR_FILENO) != 0;
}

void reload(const ListenOptions& listen, Server* server, std::list<ScheduledTarget>& scheduled,
            const Log& log) {
  if (server != nullptr && listen.token_file) {
    auto token = read_token_again(*listen.token_file, log);
    if (token) server->agent().token.set(std::move(*token));
  }
  for (ScheduledTarget& target : scheduled) target.reload(log);
  log.event("SIGHUP: settings other than token files are not reloaded; they need a restart");
}

int serve(const ServeOptions& options) {
  prepare_agent_process();
  const Log log = console_log(options.quiet);
  std::list<Job> jobs = options.jobs.all();
  for (Job& job : jobs) job.target.user = job.uid();
  std::unique_ptr<Server> server;
  std::list<ScheduledTarget> scheduled;
  std::vector<int> signals;
  if (!has_terminal()) signals.push_back(SIGHUP);
  for (const Job& job : jobs) {
    std::ignore = job.history_limits();  // so that a mistake is told before anything starts
    if (takes_own_bundles(job)) {
      signals.push_back(scheduled.emplace_back(job, log).signal());
    } else if (jobs.size() > 1) {
      throw BadInput{fmt::format(
          "the target {} has nothing to do; give it dir, every, when or on-signal", job.name())};
    }
  }

  block_interrupts(signals);  // or a signal now would leave the socket file behind
  const bool serves_one = jobs.size() == 1 && !jobs.front().url_target();
  Job served = serves_one ? jobs.front() : options.jobs.typed;
  if (!serves_one) served.target = {};
  server = open_server(options, served, !scheduled.empty(), log);
  // describe() also pins the target's user, so it is called even under --quiet.
  for (const std::string& line : server ? server->describe() : std::vector<std::string>{})
    log.event(line);
  if (serves_one && !served.attach.empty() && !served.target.is_given()) {
    log.event("nothing is attached, since no target is named");
  }
  const std::list<AutoInjector> injectors = keep_injected(jobs, log);
  for (ScheduledTarget& target : scheduled)
    target.start(server ? &server->agent() : nullptr, serves_one);

  std::optional<Recorder> recorder;  // for a target that is only served
  if (const HistoryLimits limits = served.history_limits(); limits.age > 0ns && scheduled.empty()) {
    if (served.target.is_given()) {
      server->agent().recorders.push_back(&recorder.emplace(
          server->agent().targets, limits, settings_to_record(make_request(served.request))));
    } else {
      log.event("no history is kept, since no target is named");
    }
  }

  const auto abandon = [&] {
    for (ScheduledTarget& target : scheduled) target.abandon();
    if (server) server->remove_socket_file();
    return true;
  };
  const auto on_signal = [&](int signal) {
    if (signal == SIGHUP) reload(options.listen, server.get(), scheduled, log);
    for (ScheduledTarget& target : scheduled) target.raise_signal(signal);
  };
  const auto stop_all = [&] {
    notify_service_manager("STOPPING=1");
    if (!scheduled.empty()) log.event("stopping on a signal");
    for (ScheduledTarget& target : scheduled) target.stop();
  };
  const Interrupts interrupts{abandon, signals, on_signal};
  const std::stop_callback on_stop{interrupts.cancel(), stop_all};
  notify_service_manager("READY=1");
  if (server) server->run(interrupts.cancel());
  while (sleep_for(interrupts.cancel(), 24h)) {
  }
  for (ScheduledTarget& target : scheduled) target.finish();
  return kSuccess;
}

}  // namespace

Command serve_command() {
  const auto options = std::make_shared<ServeOptions>();
  const auto options_for = [](Job& job) {
    return target_options(job) + options_of(job.schedule) + history_options(job) +
           folder_options(job) + options_of(job.request, "10s, or half of --every") +
           attach_options(job) +
           inject_options(job.request,
                          "Keep the probe in the target, and let callers ask for it in theirs");
  };
  return {.name = "serve",
          .summary = "Answer requests as a Go service does, and take bundles unattended",
          .examples = kExamples,
          .options =
              options_for(options->jobs.typed) +
              options_of(options->listen,
                         "The Unix socket [profpack.sock in $XDG_RUNTIME_DIR, or /run for root]") +
              Options{quiet_option(options->quiet), config_option(options->config)},
          .run = [options] { return serve(*options); },
          .check_flags = [options] { refuse_idle_flags(options->jobs.typed); },
          .add_target = [options,
                         options_for] { return options_for(options->jobs.listed.emplace_back()); }};
}

}  // namespace profpack
