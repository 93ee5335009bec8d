#include "command_line.h"

#include <fmt/format.h>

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
  profpack rates redis-server --off          stop sampling, until --on

To view a profile:
  tar xf profpack-*.tar.gz && go tool pprof -top profiles/cpu.pb.gz

Exit status: 0 a bundle was written, 1 none was, 2 wrong usage, 3 incomplete under --strict.)";

constexpr auto kCaptureExamples = R"(Examples:
  profpack capture redis-server
  profpack capture 812 --cpu 30s --tag ticket=4711 -o slow.tar.gz
  profpack capture nginx --only heap,thread -o - | tar t

Ctrl-C ends the CPU window and still writes the bundle. A second Ctrl-C aborts.
Without the probe, a process gives cpu and goroutine only; see profpack run --help.)";

constexpr auto kRunExamples = R"(Examples:
  profpack run -- ./batch-job input.csv
  profpack run --heap-rate 1 -o leak.tar.gz -- ./leaky
  profpack run --exec -- redis-server --port 7000

The command keeps its streams, terminal and signals, and profpack exits as it did.)";

constexpr auto kRatesExamples = R"(Examples:
  profpack rates redis-server
  profpack rates redis-server --heap-rate 64KiB
  profpack rates 812 --off)";

void add_target(CLI::App& command, std::string& target) {
  const auto is_given = [](const std::string& text) {
    return text.empty() ? "give a pid or a name" : "";
  };
  command.add_option("TARGET", target, "A pid or a process name")
      ->required()
      ->check(is_given)
      ->type_name("");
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
                  "perf, perf-user or timer [auto: the best that works]")
      ->type_name("SOURCE");
  add_list(command, "--only", options.only, "A,B",
           "Only these: cpu, goroutine (or thread), block, mutex, heap, allocs, threadcreate");
  add_list(command, "--skip", options.skip, "A,B", "All but these");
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

    rates_ =
        app_.add_subcommand("rates", "Show or set the sampling rates of a process with the probe")
            ->footer(kRatesExamples);
    add_target(*rates_, rates_options_.target);
    add_rate_options(*rates_, rates_options_.rates);
    CLI::Option* off = rates_->add_flag("--off", rates_options_.off, "Set all three rates to 0");
    rates_->add_flag("--on", rates_options_.on, "Restore the rates from before --off")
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

    if (*capture_) return capture_command(capture_options_);
    if (*rates_) return rates_command(rates_options_);
    if (!*run_) throw BadInput{"give a command: capture, run or rates; see profpack --help"};
    std::vector<std::string>& command = run_options_.command;
    if (dashes != arguments.end())
      command.insert(command.end(), dashes + (command.empty() ? 1 : 0), arguments.end());
    if (command.empty()) throw BadInput{"give a command to run, as in: profpack run -- ./server"};
    if (run_options_.exec) refuse_bundle_options(*run_);
    return run_command(run_options_);
  }

 private:
  CLI::App app_{"Collects a native process's profiles into one bundle that go tool pprof reads.",
                "profpack"};
  CLI::App* capture_;
  CLI::App* run_;
  CLI::App* rates_;
  CaptureOptions capture_options_;
  RunOptions run_options_;
  RatesOptions rates_options_;
};

}  // namespace

int run_command_line(int argc, char** argv) {
  try {
    return CommandLine{}.run({argv, static_cast<std::size_t>(argc)});
  } catch (const BadInput& error) {
    print_error(error.what());
    return kWrongUsage;
  } catch (const std::exception& error) {
    print_error(error.what());
    return kFailure;
  }
}

}  // namespace profpack
