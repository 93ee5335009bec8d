#include <algorithm>
#include <cstdio>

#include "agent_client.h"
#include "bundle.h"
#include "commands.h"
#include "console.h"
#include "destination.h"
#include "interrupts.h"
#include "process_search.h"

namespace profpack {
namespace {

Bundle capture_here(const TargetSpec& target, const Request& request, std::stop_token cancel) {
  auto session =
      std::make_shared<Session>(await_target(target), ProcessTree::Options{request.with_children});
  SymbolCache symbols;
  return make_bundle(run_pipeline(std::move(session), request, std::move(cancel)), symbols);
}

}  // namespace

int capture_command(const CaptureOptions& options) {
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

}  // namespace profpack
