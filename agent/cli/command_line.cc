#include "command_line.h"

#include <fmt/format.h>
#include <pwd.h>

#include <CLI/CLI.hpp>

#include "bad_input.h"
#include "bundle.h"
#include "commands.h"
#include "console.h"

namespace profpack {
namespace {

constexpr auto kExamples = R"(Examples:
  profpack run --exec -- redis-server &      start a server with the probe
  profpack capture redis-server --cpu 10s    take a bundle of it
  profpack run -- ./batch-job input.csv      profile a command's whole life
  profpack serve redis-server --listen :6060 answer go tool pprof and curl
  profpack rates redis-server --off          stop sampling, until --on

To view a profile:
  tar xf profpack-*.tar.gz && go tool pprof -top profiles/cpu.pb.gz

Exit status: 0 a bundle was written, 1 none was, 2 wrong usage, 3 incomplete under --strict.)";

constexpr auto kCaptureExamples = R"(Examples:
  profpack capture redis-server
  profpack capture 812 --cpu 30s --tag ticket=4711 -o slow.tar.gz
  profpack capture nginx --only heap,thread -o - | tar t

Ctrl-C ends the CPU window and still writes the bundle. A second Ctrl-C aborts.
Without the probe, a process gives no heap or allocs, and only estimates of block and mutex.)";

constexpr auto kRunExamples = R"(Examples:
  profpack run -- ./batch-job input.csv
  profpack run --heap-rate 1 -o leak.tar.gz -- ./leaky
  profpack run --exec -- redis-server --port 7000

The command keeps its streams, terminal and signals, and profpack exits as it did.)";

constexpr auto kRatesExamples = R"(Examples:
  profpack rates redis-server
  profpack rates redis-server --heap-rate 64KiB
  profpack rates 812 --off)";

constexpr auto kServeExamples = R"(Examples:
  profpack serve redis-server --socket /run/profpack.sock
  curl --unix-socket /run/profpack.sock 'http://localhost/debug/pprof/all?cpu=10s' -o profiles.tar

  profpack serve --unit redis --listen :6060
  go tool pprof http://127.0.0.1:6060/debug/pprof/heap

Each caller on the socket may also ask for its own processes, at /pid/PID/debug/pprof/.)";

constexpr auto kDoctorExamples = R"(Examples:
  profpack doctor
  profpack doctor redis-server)";

constexpr auto kSignalThreadsHelp =
    "Where ptrace is refused, let the probe take stacks by a signal, which can interrupt a sleep";

void add_target(CLI::App& command, TargetSpec& target) {
  const auto is_given = [](const std::string& text) { return text.empty() ? "it is empty" : ""; };
  const std::array options{
      command.add_option("TARGET", target.pid_or_name, "A pid or a process name")->option_text(" "),
      command.add_option("--pidfile", target.pidfile, "Instead: the process in this file")
          ->option_text("FILE"),
      command.add_option("--unit", target.unit, "Instead: the processes of this systemd unit")
          ->option_text("NAME"),
      command.add_option("--cgroup", target.cgroup, "Instead: the processes in this cgroup")
          ->option_text("PATH")};
  for (CLI::Option* option : options) {
    option->check(is_given);
    for (CLI::Option* other : options) {
      if (other != option) option->excludes(other);
    }
  }
}

void add_agent_option(CLI::App& command, std::optional<std::string>& agent) {
  command.add_option("--agent", agent, "Ask the agent at this socket; with no TARGET, for its own")
      ->type_name("SOCKET");
}

uid_t user_named(const std::string& name) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread yet
  if (const passwd* found = getpwnam(name.c_str())) return found->pw_uid;
  if (const auto number = parse_number<uid_t>(name)) return *number;
  throw BadInput{fmt::format("--user: there is no user '{}'; see getent passwd", name)};
}

void require_target(const TargetSpec& target, const std::optional<std::string>& agent) {
  if (!target.is_given() && !agent) {
    throw BadInput{"give a TARGET: a pid, a name, --pidfile, --unit or --cgroup"};
  }
}

void add_listen_options(CLI::App& command, ListenOptions& options, bool& with_args,
                        const std::string& socket_help) {
  command.add_option("--socket", options.socket, socket_help)->type_name("PATH");
  command.add_option("--socket-group", options.socket_group, "Let this group use the socket")
      ->type_name("GROUP");
  command
      .add_option("--socket-mode", options.socket_mode,
                  "The socket's mode [0600; with a group, 0660]")
      ->type_name("MODE");
  command
      .add_option("--listen", options.address,
                  "Serve the target over TCP; with no host, on loopback")
      ->type_name("HOST:PORT");
  CLI::Option* token = command
                           .add_option("--token-file", options.token_file,
                                       "Over TCP, require the token in this file")
                           ->option_text("FILE");
  command.add_flag("--no-token", options.no_token, "Listen beyond loopback without one")
      ->excludes(token)
      ->option_text(" ");
  command.add_flag("--with-args", with_args, "Let /debug/pprof/cmdline show the arguments");
}

void refuse_idle_listen_options(const RunOptions& options) {
  const ListenOptions& listen = options.listen;
  const bool has_any = listen.socket_group || listen.socket_mode || listen.token_file ||
                       listen.no_token || options.with_args;
  if (has_any && !listen.names_a_place()) {
    throw BadInput{"the serving options need --socket or --listen"};
  }
}

void add_list(CLI::App& group, const std::string& name, std::vector<std::string>& values,
              const std::string& type, const std::string& help) {
  group.add_option(name, values, help)->option_text(type)->allow_extra_args(false);
}

void add_request_options(CLI::App& command, RequestOptions& options,
                         std::string_view default_window) {
  command
      .add_option("--cpu", options.cpu,
                  fmt::format("Length of the CPU window; 0 for none [{}]", default_window))
      ->type_name("DURATION");
  command.add_option("--cpu-hz", options.cpu_hz, "Samples for each second of CPU time [100]")
      ->type_name("N");
  command
      .add_option("--cpu-source", options.cpu_source,
                  "perf, perf-user, timer or ptrace [auto: the best that works]")
      ->type_name("SOURCE");
  add_list(
      command, "--only", options.only, "A,B",
      "Only these: cpu, goroutine (or thread), block, mutex, heap, allocs, threadcreate, trace");
  add_list(command, "--skip", options.skip, "A,B", "All but these");
  command.add_option("--trace", options.trace, "Length of a timeline for Perfetto; 0 for none [0]")
      ->type_name("DURATION");
  command.add_flag("--signal-threads", options.signal_threads, kSignalThreadsHelp);
  command.add_flag("--no-children", options.no_children, "Leave out the target's descendants");
  command.add_flag("--no-stop", options.no_stop,
                   "Never stop a thread, even if its stack is then missing");
  command
      .add_option("--timeout", options.timeout, "Cancel after this long, and keep what there is")
      ->type_name("DURATION");
  add_list(command, "--tag", options.tags, "KEY=VALUE", "Add a tag to the manifest; repeatable");
}

void add_output_options(CLI::App& command, OutputOptions& options, const std::string& help) {
  command.add_option("-o,--output", options.file, help)->type_name("FILE");
  command.add_flag("--force", options.force, "Overwrite that file if it exists");
  command.add_flag("--strict", options.strict, "Exit with 3 if a profile asked for is not ok");
  command.add_flag("-q,--quiet", options.quiet, "Print nothing but errors");
}

void add_rate_options(CLI::App& command, RateOptions& options) {
  command
      .add_option("--heap-rate", options.heap,
                  "Mean bytes between heap samples; 1 for all, 0 for none [512KiB]")
      ->type_name("SIZE");
  command
      .add_option("--block-rate", options.block,
                  "Record all waits this long, and sample shorter ones; 0 for none [10us]")
      ->type_name("DURATION");
  command
      .add_option("--mutex-fraction", options.mutex,
                  "Record one contended unlock in N; 0 for none [1]")
      ->type_name("N");
}

void refuse_bundle_options(const CLI::App& run) {
  for (const CLI::Option* option : run.get_options()) {
    const std::string name = option->get_name();
    const bool suits_exec = name == "--exec" || name == "--quiet" || name == "--heap-rate" ||
                            name == "--block-rate" || name == "--mutex-fraction";
    if (option->count() > 0 && !option->get_positional() && !suits_exec) {
      throw BadInput{fmt::format(
          "{} has no effect with --exec, which writes no bundle; give it to profpack capture",
          name)};
    }
  }
}

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", fmt::format("profpack {}", profpack_version()));
    app_.footer(kExamples);
    app_.get_formatter()->column_width(28);

    capture_ = app_.add_subcommand("capture", "Write one bundle of a running process")
                   ->footer(kCaptureExamples);
    add_target(*capture_, capture_options_.target);
    add_agent_option(*capture_, capture_options_.agent);
    add_request_options(*capture_, capture_options_.request, "10s");
    add_output_options(*capture_, capture_options_.output,
                       "A .tar, .tar.gz, .tgz or .tar.zst file, or - for stdout");

    run_ =
        app_.add_subcommand("run", "Run a command with the probe, and write a bundle when it ends")
            ->footer(kRunExamples);
    run_->add_option("COMMAND", run_options_.command, "The command and its arguments, after --")
        ->type_name("");
    run_->positionals_at_end();
    run_->add_flag("--exec", run_options_.exec,
                   "Only add the probe and become the command; write no bundle");
    add_request_options(*run_, run_options_.request, "the command's life");
    add_output_options(*run_, run_options_.output, "A .tar, .tar.gz, .tgz or .tar.zst file");
    add_rate_options(*run_, run_options_.rates);
    add_listen_options(*run_, run_options_.listen, run_options_.with_args,
                       "Serve on this Unix socket while the command lives");

    serve_ = app_.add_subcommand("serve", "Answer requests for profiles, as a Go service does")
                 ->footer(kServeExamples);
    add_target(*serve_, serve_options_.target);
    add_listen_options(*serve_, serve_options_.listen, serve_options_.policy.with_args,
                       "The Unix socket [profpack.sock in $XDG_RUNTIME_DIR, or /run for root]");
    serve_->add_flag_callback(
        "--no-children", [this] { serve_options_.policy.with_children = false; },
        "Leave out the target's descendants");
    serve_->add_flag_callback(
        "--no-stop", [this] { serve_options_.policy.allows_stops = false; },
        "Never stop a thread, whatever a request says");
    serve_
        ->add_option_function<std::string>(
            "--user",
            [this](const std::string& name) { serve_options_.policy.user = user_named(name); },
            "Follow the target only among this user's processes")
        ->type_name("USER");
    serve_->add_flag("--signal-threads", serve_options_.policy.allows_signals, kSignalThreadsHelp);
    serve_->add_flag("-q,--quiet", serve_options_.quiet, "Print nothing but errors");

    doctor_ =
        app_.add_subcommand("doctor", "Show what can be collected here, and what would unlock more")
            ->footer(kDoctorExamples);
    add_target(*doctor_, doctor_target_);

    rates_ =
        app_.add_subcommand("rates", "Show or set the sampling rates of a process with the probe")
            ->footer(kRatesExamples);
    add_target(*rates_, rates_options_.target);
    add_agent_option(*rates_, rates_options_.agent);
    add_rate_options(*rates_, rates_options_.rates);
    CLI::Option* off =
        rates_->add_flag("--off", rates_options_.rates.off, "Set all three rates to 0");
    rates_->add_flag("--on", rates_options_.rates.on, "Restore the rates from before --off")
        ->excludes(off);
    rates_->add_flag("--no-children", rates_options_.no_children,
                     "Leave out the target's descendants");
  }

  int run(std::span<char*> arguments) {
    // What follows "--" is the command's, and must reach it untouched by the parser.
    const bool is_run = arguments.size() > 1 && std::string_view{arguments[1]} == "run";
    const auto dashes =
        is_run ? std::ranges::find(arguments, std::string_view{"--"}) : arguments.end();
    try {
      app_.parse(static_cast<int>(dashes - arguments.begin()), arguments.data());
    } catch (const CLI::Success& request) {
      return app_.exit(request);
    } catch (const CLI::ParseError& error) {
      const auto commands = app_.get_subcommands();
      throw BadInput{fmt::format("{}; see profpack {}--help", error.what(),
                                 commands.empty() ? "" : commands.front()->get_name() + " ")};
    }

    if (*capture_) {
      require_target(capture_options_.target, capture_options_.agent);
      return capture_command(capture_options_);
    }
    if (*rates_) {
      require_target(rates_options_.target, rates_options_.agent);
      return rates_command(rates_options_);
    }
    if (*doctor_) return doctor_command(doctor_target_);
    if (*serve_) return serve_command(serve_options_);
    if (!*run_) {
      throw BadInput{"give a command: capture, run, serve, doctor or rates; see profpack --help"};
    }
    std::vector<std::string>& command = run_options_.command;
    if (dashes != arguments.end()) {
      command.insert(command.end(), dashes + (command.empty() ? 1 : 0), arguments.end());
    }
    if (command.empty()) throw BadInput{"give a command to run, as in: profpack run -- ./server"};
    if (run_options_.exec) refuse_bundle_options(*run_);
    refuse_idle_listen_options(run_options_);
    return run_command(run_options_);
  }

 private:
  CLI::App app_{"Collects a native process's profiles into one bundle that go tool pprof reads.",
                "profpack"};
  CLI::App* capture_;
  CLI::App* run_;
  CLI::App* serve_;
  CLI::App* doctor_;
  CLI::App* rates_;
  CaptureOptions capture_options_;
  RunOptions run_options_;
  ServeOptions serve_options_;
  TargetSpec doctor_target_;
  RatesOptions rates_options_;
};

}  // namespace

int run_command_line(int argc, char** argv) {
  try {
    return CommandLine{}.run({argv, static_cast<std::size_t>(argc)});
  } catch (const BadInput& error) {
    print_message(error.what());
    return kWrongUsage;
  } catch (const std::exception& error) {
    print_message(error.what());
    return kFailure;
  }
}

}  // namespace profpack
