#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>

#include <algorithm>
#include <future>

#include "agent/capture/capture_contents.h"
#include "agent/capture/symbol_prefetch.h"
#include "agent/cli/child_command.h"
#include "agent/cli/common_options.h"
#include "agent/cli/console.h"
#include "agent/cli/fail_on.h"
#include "agent/cli/interrupts.h"
#include "agent/cli/job.h"
#include "agent/cli/probe_environment.h"
#include "agent/cli/signal_relay.h"
#include "agent/report/facts.h"
#include "agent/report/pack.h"
#include "agent/schedule/target_monitor.h"
#include "agent/server/server.h"
#include "collectors/base/obstacle.h"
#include "collectors/base/text.h"
#include "collectors/link/probe_obstacles.h"

namespace profpack {
namespace {

constexpr auto kExamples = R"(Examples:
  profpack run -- ./batch-job input.csv
  profpack run --heap-rate 1 -o leak.tar.gz -- ./leaky
  profpack run --dir bundles --keep 50 --every 15m --when 'rss>90%' -- ./server
  profpack run --exec -- redis-server --port 7000

The command keeps its streams, terminal and signals, and profpack exits as it did.)";

// By then the command has started, and one that is over already has little to be named.
constexpr Duration kPrefetchDelay = 150ms;

struct RunOptions {
  std::vector<std::string> command;
  bool exec = false;
  std::optional<std::string> ptracer;
  bool gperftools = false;
  Job job;
  Reporting reporting;
  RateOptions rates;
  ListenOptions listen;
  std::optional<std::string> config;
};

// Replaces profpack's copies of the command's descriptors, so that readers see EOF when it closes.
void let_go_of(const std::vector<int>& inherited) {
  const UniqueFd nothing = open_at(AT_FDCWD, "/dev/null", O_RDWR);
  for (const int fd : inherited) {
    if (fd != STDERR_FILENO && nothing) dup2(nothing.get(), fd);
  }
}

std::vector<int> open_descriptors() {
  std::vector<int> descriptors = list_numbers_at(AT_FDCWD, "/proc/self/fd");
  std::erase_if(descriptors, [](int fd) { return fcntl(fd, F_GETFD) < 0; });
  return descriptors;
}

// An ended command has no threads to dump. That is a gap only if --only asked for profiles.
bool is_whole(const manifest::Manifest& manifest, const Request& request) {
  return std::ranges::all_of(manifest.profiles(), [&](const manifest::Profile& profile) {
    const bool is_instant = find_profile_kind(profile.name())->span == ProfileKind::Span::kInstant;
    const bool is_expected =
        is_instant && manifest.processes(0).ended() && !request.names_collectors;
    return profile.status() == "ok" || is_expected || !request.insists_on(profile.name());
  });
}

std::vector<std::string> environment_for(const RunOptions& options, const RegionInbox* inbox) {
  const bool wants_engine = options.gperftools || options.job.request.cpu_source == "gperftools";
  return environment_with_probe(options.rates.applied_to({}), inbox, wants_engine,
                                options.command.front());
}

// Under Yama's scope 1, only a process's ancestors may read its stacks, and the one process that it
// names, with that one's descendants. The name outlasts an exec, but not a fork.
void name_ptracer(const std::string& ptracer, std::vector<std::string>& environment) {
  unsigned long named = PR_SET_PTRACER_ANY;
  if (ptracer == "any") {
    // The probe repeats it in the command's children. By then a pid could be another process's.
    const std::string settings = fmt::format("{}=", region::kSettingsVariable);
    for (std::string& entry : environment) {
      if (entry.starts_with(settings)) entry += ",ptracer=any";
    }
  } else if (const auto pid = parse_number<pid_t>(ptracer).value_or(0); pid > 0) {
    named = pid;
    if (!Process::open(pid)) print_message(fmt::format("--ptracer: there is no pid {}", pid));
  } else {
    throw BadInput{fmt::format("--ptracer: '{}' is neither a pid nor 'any'", ptracer)};
  }
  prctl(PR_SET_PTRACER, named, 0UL, 0UL, 0UL);  // without Yama it fails, and is not needed
}

int become_command(const RunOptions& options) {
  std::vector<std::string> environment = environment_for(options, nullptr);
  if (options.ptracer) name_ptracer(*options.ptracer, environment);
  return exec_command(options.command, environment);
}

// A command's life under profpack, from just before its exec to its last bundle.
class Run {
 public:
  Run(const RunOptions& options, Schedule schedule, Request request)
      : options_(options),
        schedule_(std::move(schedule)),
        request_(std::move(request)),
        fail_on_(options.reporting.fail_on),
        history_(options.job.history_limits()),
        statsd_(options.job.statsd, request_.tags),
        log_(console_log(options.reporting.quiet)),
        child_(std::make_shared<ChildCommand>(options.command,
                                              environment_for(options, inbox_.get()))),
        relay_(std::make_unique<SignalRelay>(child_->pid())) {
    prepare_agent_process();
    const std::string name{file_name_of(options.command.front())};
    store_ = std::make_unique<BundleStore>(options.job.store, name);
    auto process = Process::open(child_->pid());
    if (!process) throw_errno("cannot see the command in /proc");
    session_ = std::make_shared<Session>(Selection{process},
                                         ProcessTree::Options{request_.with_children, inbox_});
    const UniqueFd program = open_at(AT_FDCWD, path_of_command(options.command.front()), O_PATH);
    session_->why_command_is_unfit =
        why_unfit_for_probe(reopen_regular(program, O_RDONLY), *FileRoot::of(process.get()));
    if (options.listen.names_a_place()) open_server();
    if (!schedule_.is_empty()) start_scheduler(name);
    if (schedule_.is_empty() && history_.age > 0ns) record_whole_life();
  }

  int to_its_end() {
    // Requests wait in the queue until the child has become the command.
    std::jthread serving{[this](const std::stop_token& stop) {
      if (!server_) return;
      child_->await_release(stop);
      if (history_.age > 0ns && !recorder_) start_recorder(server_->agent().targets);
      server_->run(stop);
    }};
    auto bundle_status = std::async(std::launch::async, [this] { return make_last_bundle(); });
    relay_until_exit();
    serving.request_stop();
    relay_.reset();
    if (scheduler_) scheduler_->stop();

    // Bundles are all that is left to do, so there is nothing to cancel; only to abort.
    std::optional<Interrupts> interrupts;
    try {
      interrupts.emplace([this] {
        if (writer_) writer_->abandon();
        return store_->abandon();
      });
    } catch (const std::exception& error) {
      print_failure(error);  // carry on, to exit with the command's status
    }
    const int status = bundle_status.get();
    scheduler_.reset();
    serving = {};
    recorder_.reset();
    server_.reset();
    const int command_status = exit_like(child_->wait());
    const bool counts = options_.reporting.strict || status == kAlarm;
    return command_status == kSuccess && counts ? status : command_status;
  }

 private:
  [[nodiscard]] TargetSpec target() const { return {std::to_string(child_->pid())}; }

  void open_server() {
    server_ =
        std::make_unique<Server>(options_.listen, target(), AgentPolicy::allowing(request_), false);
    server_->agent().statsd = statsd_;
    server_->agent().log_alarm = log_.event;
    for (const std::string& line : server_->describe()) log_.event(line);
  }

  Recorder& start_recorder(Targets& targets) {
    recorder_.emplace(targets, history_, settings_to_record(request_));
    if (server_) server_->agent().recorders.push_back(&*recorder_);
    return *recorder_;
  }

  // It shares the sampler of the last bundle, which runs for the command's life anyway.
  void record_whole_life() {
    CpuSettings cpu = settings_to_record(request_);
    cpu.starts_at_exec = true;
    const auto writer = std::make_shared<HistoryWriter>(
        session_, std::make_shared<History>(child_->pid(), history_), cpu);
    request_.read_history = [writer](const ProcessTree& tree, Past what) {
      return writer->read(what, whole_history_of(tree));
    };
  }

  void start_scheduler(const std::string& name) {
    StoreOptions folder = options_.job.store;
    // -o names the last bundle only.
    if (folder.file) folder = {.upload = folder.upload, .upload_file = folder.upload_file};
    writer_ = std::make_unique<BundleWriter>(folder, name, log_, statsd_);
    if (server_) writer_->count_in(server_->agent().metrics);
    writer_->start_uploading();
    if (!server_)
      targets_ = std::make_unique<Targets>(target(), request_.with_children, std::nullopt);
    Targets& targets = server_ ? server_->agent().targets : *targets_;
    if (history_.age > 0ns) start_recorder(targets).offer_to(request_);
    crashes_ = std::make_unique<CrashReporter>(request_, schedule_.cooldown, *writer_);
    crashes_->watch(session_);
    child_->release();
    scheduler_ = std::make_unique<Scheduler>(
        schedule_, request_, capture_of([&targets] { return targets.open_served(); }), *writer_);
    writer_->tell("takes a bundle " + schedule_.describe());
  }

  // While a script starts many processes, their regions are taken in batches. Waking for each one
  // would take the CPU from it, and most have ended by the batch, which makes them cheap to read.
  void relay_until_exit() {
    constexpr auto kBatchTime = 10ms;
    constexpr std::uint64_t kTurnsOfBurst = 8;
    std::array<pollfd, 2> watched{{{relay_->descriptor(), POLLIN}, {inbox_->descriptor(), POLLIN}}};
    std::uint64_t quick_turns = 0;
    while (
        relay_->relay(schedule_.signal, [this](int signal) { scheduler_->raise_signal(signal); })) {
      const auto start = Clock::now();
      poll(watched.data(), watched.size(), -1);
      session_->tree().receive_regions();
      // A long turn means that the burst is over, or that the queue needs all the time there is.
      quick_turns = Clock::now() - start < kBatchTime / 2 ? quick_turns + 1 : 0;
      if (quick_turns > kTurnsOfBurst) poll(watched.data(), 1, kBatchTime.count());
    }
  }

  // Whatever goes wrong with it, the command runs to its end.
  int make_last_bundle() {
    try {
      std::optional<manifest::Death> death;
      Contents contents = scheduler_ ? await_last_contents(death) : profile_whole_life(death);
      if (child_->failed_to_start()) return kFailure;
      if (death) {
        *contents.manifest.mutable_cause() = cause_of(*death);
        *contents.manifest.mutable_death() = *death;
      }
      return save(pack(std::move(contents)));
    } catch (const std::exception& error) {
      child_->release();
      statsd_.count_failure("exit");
      print_failure(error);
      return kFailure;
    }
  }

  // A command with a schedule is a service, so it is only watched, not sampled for its whole life.
  Contents await_last_contents(std::optional<manifest::Death>& death) {
    ExitMonitor life{session_};
    TargetMonitor monitor{schedule_, request_, *scheduler_, *writer_, *crashes_};
    death = monitor.watch(life, {});
    Request request = monitor.last_request();
    if (auto crash = crashes_->finish_watch()) {
      request.crash = std::make_shared<const Crash>(std::move(*crash));
    }
    crashes_.reset();  // writes those that were only counted so far
    return last_contents(session_, std::move(request), death);
  }

  Contents profile_whole_life(std::optional<manifest::Death>& death) {
    ExitMonitor life{session_};
    std::jthread watcher{[&](const std::stop_token& stop) {
      child_->await_release(stop);
      try {
        death = life.await(stop);
      } catch (const std::exception& error) {
        print_failure(error);  // the bundle then does not say how the command ended
      }
    }};
    const auto symbols = std::make_shared<SymbolCache>();
    const bool names_kernel = geteuid() == 0 && request_.cpu_window > 0ns;
    prefetch_common_symbols(session_, symbols, kPrefetchDelay, names_kernel);
    Capture capture = run_pipeline(session_, request_, {}, [child = child_] { child->release(); });
    watcher = {};
    return contents_of(std::move(capture), *symbols);
  }

  int save(const Bundle& bundle) {
    const BundleStore::Saved saved = store_->save(bundle);
    statsd_.count_bundle(bundle.manifest);
    const bool fails = options_.reporting.strict && !is_whole(bundle.manifest, request_);
    if (!options_.reporting.quiet || fails) {
      print_closing_lines(bundle.manifest);
      print_status(saved.path.value_or("") + "\n");
    }
    const std::string failure = failure_of(bundle.manifest);
    if (!failure.empty()) print_error(joined({saved.path.value_or(""), failure}, ": "));
    const bool has_alarm = fail_on_.raise(bundle.manifest, saved.path.value_or(""));
    const bool is_delivered = store_->deliver(saved, {}, log_);
    if (has_alarm) return kAlarm;
    if (!is_delivered) return kNotUploaded;
    return fails ? kIncomplete : kSuccess;
  }

  const RunOptions& options_;
  const Schedule schedule_;
  Request request_;
  const FailOn fail_on_;
  const HistoryLimits history_;
  const Statsd statsd_;
  const Log log_;
  const std::shared_ptr<RegionInbox> inbox_ = std::make_shared<RegionInbox>();
  const std::shared_ptr<ChildCommand> child_;
  std::unique_ptr<SignalRelay> relay_;
  std::unique_ptr<BundleStore> store_;
  std::shared_ptr<Session> session_;
  std::unique_ptr<Server> server_;
  std::unique_ptr<Targets> targets_;
  std::optional<Recorder> recorder_;
  std::unique_ptr<BundleWriter> writer_;
  std::unique_ptr<CrashReporter> crashes_;
  std::unique_ptr<Scheduler> scheduler_;
};

int run(const RunOptions& options) {
  if (options.command.empty())
    throw BadInput{"give a command to run, as in: profpack run -- ./server"};
  if (options.exec) return become_command(options);

  Schedule schedule{options.job.schedule};
  Request request =
      options.job.checked_request(schedule.is_empty() ? kUntilExit : schedule.default_cpu_window());
  if (options.job.store.file == "-") {
    throw BadInput{
        "-o - cannot be used with run, whose standard output is the command's; name a file"};
  }
  if (options.listen.has_details() && !options.listen.names_a_place()) {
    throw BadInput{"the serving options need --socket or --listen"};
  }
  const std::vector<int> inherited = open_descriptors();
  Run life{options, std::move(schedule), std::move(request)};
  let_go_of(inherited);
  return life.to_its_end();
}

void refuse_with_exec(const Options& for_bundles) {
  for (const Option& option : for_bundles) {
    if (!option.is_given() || option.name == "quiet") continue;
    throw BadInput{
        fmt::format("{} has no effect with --exec, which writes no bundle; give it to profpack "
                    "capture or serve",
                    option.spelling())};
  }
}

}  // namespace

Command run_command() {
  const auto options = std::make_shared<RunOptions>();
  Job& job = options->job;
  const Options for_bundles =
      options_of(job.request, "the command's life; with a schedule, 10s") + attach_options(job) +
      options_of(job.store, "A .tar, .tar.gz, .tgz or .tar.zst file") + options_of(job.schedule) +
      history_options(job) + folder_options(job) + options_of(options->reporting) +
      options_of(options->listen, "Serve on this Unix socket while the command lives");
  const Options for_probe{
      {"exec", &options->exec, "", "Only add the probe and become the command; write no bundle"},
      {"ptracer", &options->ptracer, "PID",
       "With --exec: under Yama, let this process and its descendants read the command; or 'any'"},
      {"gperftools", &options->gperftools, "",
       "Turn on the gperftools engine; preloads tcmalloc unless the command links it"}};
  return {.name = "run",
          .summary = "Run a command with the probe, and write a bundle when it ends",
          .examples = kExamples,
          .options = for_probe + options_of(options->rates) + for_bundles +
                     Options{config_option(options->config),
                             {"COMMAND", &options->command, "",
                              "The command and its arguments, after --"}},
          .run = [options] { return run(*options); },
          .ends_with_command = true,
          .check_flags =
              [options, for_bundles] {
                if (options->exec) refuse_with_exec(for_bundles);
                if (options->ptracer && !options->exec) {
                  throw BadInput{"--ptracer needs --exec; as its parent, run may read the command"};
                }
                refuse_idle_flags(options->job);
              }};
}

}  // namespace profpack
