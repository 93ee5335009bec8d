#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>

#include <algorithm>
#include <future>

#include "bad_input.h"
#include "capture_contents.h"
#include "child_command.h"
#include "common_options.h"
#include "console.h"
#include "destination.h"
#include "interrupts.h"
#include "pack.h"
#include "probe_environment.h"
#include "server.h"
#include "signal_relay.h"

namespace profpack {
namespace {

constexpr auto kExamples = R"(Examples:
  profpack run -- ./batch-job input.csv
  profpack run --heap-rate 1 -o leak.tar.gz -- ./leaky
  profpack run --exec -- redis-server --port 7000

The command keeps its streams, terminal and signals, and profpack exits as it did.)";

struct RunOptions {
  std::vector<std::string> command;
  bool exec = false;
  RequestOptions request;
  OutputOptions output;
  RateOptions rates;
  ListenOptions listen;
};

// Whoever reads the command's output must see its end when the command closes it.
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

// A command that has ended has no threads to show, which counts only if they were asked for.
bool is_whole(const manifest::Manifest& manifest, const RequestOptions& options) {
  return std::ranges::all_of(manifest.profiles(), [&](const manifest::Profile& profile) {
    const bool is_expected =
        profile.name() == "goroutine" && manifest.processes(0).ended() && options.only.empty();
    return profile.status() == "ok" || is_expected;
  });
}

int write_bundle(const Capture& capture, Destination& destination, const RunOptions& options) {
  SymbolCache symbols;
  const Bundle bundle = pack(contents_of(capture, symbols));
  const auto path = destination.write(write_archive(bundle.entries, destination.compression()),
                                      default_file_name(bundle.manifest));
  const bool fails = options.output.strict && !is_whole(bundle.manifest, options.request);
  if (!options.output.quiet || fails) {
    print_closing_lines(bundle.manifest);
    print_status(path.value_or("") + "\n");
  }
  return fails ? kIncomplete : kSuccess;
}

// Requests wait in the queue until the child has become the command.
std::jthread start_serving(std::optional<Server>& server, const RunOptions& options,
                           const Request& request, ChildCommand& child) {
  if (!options.listen.names_a_place()) return {};
  Server& started = server.emplace(options.listen, TargetSpec{std::to_string(child.pid())},
                                   AgentPolicy{request.with_children, request.with_args,
                                               request.allows_stops, request.may_signal_threads},
                                   false);
  for (const std::string& line : started.describe()) {
    if (!options.output.quiet) print_message(line);
  }
  return std::jthread{[&](const std::stop_token& stop) {
    child.await_release(stop);
    started.run(stop);
  }};
}

void relay_until_exit(const SignalRelay& relay, const RegionInbox& inbox, ProcessTree& tree) {
  std::array<pollfd, 2> watched{{{relay.descriptor(), POLLIN}, {inbox.descriptor(), POLLIN}}};
  while (relay.relay()) {
    poll(watched.data(), watched.size(), -1);
    tree.receive_regions();
  }
}

void refuse_idle_options(const RunOptions& options, const Options& for_bundles) {
  for (const Option& option : for_bundles) {
    if (options.exec && option.is_given() && option.name != "quiet") {
      throw BadInput{fmt::format(
          "{} has no effect with --exec, which writes no bundle; give it to profpack capture",
          option.spelling())};
    }
  }
  const ListenOptions& listen = options.listen;
  check_listen_options(listen);
  const bool has_any =
      listen.socket_group || listen.socket_mode || listen.token_file || listen.no_token;
  if (has_any && !listen.names_a_place()) {
    throw BadInput{"the serving options need --socket or --listen"};
  }
}

int run(const RunOptions& options) {
  if (options.command.empty())
    throw BadInput{"give a command to run, as in: profpack run -- ./server"};
  const region::Rates rates = options.rates.applied_to({});
  if (options.exec) return exec_command(options.command, environment_with_probe(rates, nullptr));

  const Request request = make_request(options.request, kUntilExit);
  if (options.output.file == "-") {
    throw BadInput{
        "-o - cannot be used with run, whose standard output is the command's; name a file"};
  }
  const std::vector<int> inherited = open_descriptors();
  const auto inbox = std::make_shared<const RegionInbox>();
  const auto child =
      std::make_shared<ChildCommand>(options.command, environment_with_probe(rates, inbox.get()));
  std::optional<SignalRelay> relay{child->pid()};
  prepare_agent_process();
  Destination destination{options.output.file, options.output.force};
  let_go_of(inherited);

  auto process = Process::open(child->pid());
  if (!process) throw_errno("cannot see the command in /proc");
  const auto session = std::make_shared<Session>(
      Selection{std::move(process)}, ProcessTree::Options{request.with_children, inbox});
  std::optional<Server> server;
  std::jthread serving = start_serving(server, options, request, *child);
  // Whatever goes wrong with the bundle, the command runs to its end.
  auto bundle_status = std::async(std::launch::async, [&]() -> int {
    try {
      const Capture capture = run_pipeline(session, request, {}, [child] { child->release(); });
      return child->failed_to_start() ? kFailure : write_bundle(capture, destination, options);
    } catch (const std::exception& error) {
      child->release();
      print_message(error.what());
      return kFailure;
    }
  });
  relay_until_exit(*relay, *inbox, session->tree());
  serving.request_stop();
  relay.reset();

  // The bundle is all that is left to do, so there is nothing to cancel; only to abort.
  const Interrupts interrupts{[&] { return destination.abandon(); }};
  const int status = bundle_status.get();
  serving = {};
  const int command_status = exit_like(child->wait());
  return command_status == kSuccess && options.output.strict ? status : command_status;
}

}  // namespace

Command run_command() {
  const auto options = std::make_shared<RunOptions>();
  const Options for_bundles =
      options_of(options->request, "the command's life") +
      options_of(options->output, "A .tar, .tar.gz, .tgz or .tar.zst file") +
      options_of(options->listen, "Serve on this Unix socket while the command lives");
  return {.name = "run",
          .summary = "Run a command with the probe, and write a bundle when it ends",
          .examples = kExamples,
          .options = Options{{"exec", &options->exec, "",
                              "Only add the probe and become the command; write no bundle"}} +
                     options_of(options->rates) + for_bundles +
                     Options{{"COMMAND", &options->command, "",
                              "The command and its arguments, after --"}},
          .run =
              [options, for_bundles] {
                refuse_idle_options(*options, for_bundles);
                return run(*options);
              },
          .ends_with_command = true};
}

}  // namespace profpack
