#include <algorithm>
#include <cstdio>

#include "agent_client.h"
#include "capture_contents.h"
#include "common_options.h"
#include "console.h"
#include "destination.h"
#include "interrupts.h"
#include "pack.h"
#include "process_search.h"

namespace profpack {
namespace {

constexpr auto kExamples = R"(Examples:
  profpack capture redis-server
  profpack capture 812 --cpu 30s --tag ticket=4711 -o slow.tar.gz
  profpack capture nginx --only heap,thread -o - | tar t

Ctrl-C ends the CPU window and still writes the bundle. A second Ctrl-C aborts.
Without the probe, a process gives no heap or allocs, and only estimates of block and mutex.)";

struct CaptureOptions {
  TargetSpec target;
  std::optional<std::string> agent;
  RequestOptions request;
  OutputOptions output;
};

Bundle capture_here(const TargetSpec& target, const Request& request, std::stop_token cancel) {
  auto session =
      std::make_shared<Session>(await_target(target), ProcessTree::Options{request.with_children});
  SymbolCache symbols;
  return pack(contents_of(run_pipeline(std::move(session), request, std::move(cancel)), symbols));
}

int capture(const CaptureOptions& options) {
  check_target(options.target, !options.agent);
  const Request request = make_request(options.request);
  prepare_agent_process();
  Destination destination{options.output.file, options.output.force};
  const Interrupts interrupts{[&] { return destination.abandon(); }};

  std::optional<ProgressBar> progress;
  if (!options.output.quiet) {
    progress.emplace(request.cpu_window + request.trace_window, interrupts.cancel());
  }
  const Bundle bundle = options.agent ? AgentClient{*options.agent}.capture(
                                            options.target, options.request, interrupts.cancel())
                                      : capture_here(options.target, request, interrupts.cancel());
  const auto path = destination.write(write_archive(bundle.entries, destination.compression()),
                                      default_file_name(bundle.manifest));
  progress.reset();

  if (!options.output.quiet) {
    print_closing_lines(bundle.manifest);
    if (path) std::puts(path->c_str());
  }
  const bool is_whole = std::ranges::all_of(
      bundle.manifest.profiles(),
      [](const manifest::Profile& profile) { return profile.status() == "ok"; });
  if (!options.output.strict || is_whole) return kSuccess;
  if (options.output.quiet) print_closing_lines(bundle.manifest);
  return kIncomplete;
}

}  // namespace

Command capture_command() {
  const auto options = std::make_shared<CaptureOptions>();
  return {.name = "capture",
          .summary = "Write one bundle of a running process",
          .examples = kExamples,
          .options = options_of(options->target) + Options{agent_option(options->agent)} +
                     options_of(options->request, "10s") +
                     options_of(options->output,
                                "A .tar, .tar.gz, .tgz or .tar.zst file, or - for stdout"),
          .run = [options] { return capture(*options); }};
}

}  // namespace profpack
