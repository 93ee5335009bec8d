#include "agent/analysis/symbolize.h"
#include "agent/cli/reading_options.h"

namespace profpack {
namespace {

constexpr auto kExamples = R"(Examples:
  profpack symbolize ticket.tar.gz --debug-dir releases/4.2 -o named.tar.gz
  DEBUGINFOD_URLS=http://localhost:8002 profpack symbolize ticket.tar.gz --debuginfod

Files are matched by build ID, whatever their names, and /usr/lib/debug is always searched.
A legacy profile has no build IDs, and needs the binary itself under its own name.)";

struct SymbolizeOptions {
  std::optional<std::string> bundle;
  std::vector<std::string> debug_dirs;
  bool debuginfod = false;
  OutputOptions output;
};

int run_symbolize(const SymbolizeOptions& options) {
  if (!options.bundle) throw BadInput{"give a BUNDLE, and --debug-dir DIR or --debuginfod"};
  Destination destination{options.output.store.file, options.output.store.force};
  DebugStore store{options.debug_dirs, options.debuginfod};
  Input input = read_input(*options.bundle);
  const bool is_damaged = tell_damage(input);

  const Symbolized result = symbolize(input.contents, store);
  if (!options.output.quiet || (options.output.strict && !result.is_complete)) {
    for (const std::string& line : result.account) print_status(line + "\n");
    if (result.account.empty())
      print_status("no frame lacks a name that a debug file could give\n");
  }
  if (const auto& error = store.server_error()) {
    print_message("debuginfod could not be asked: " + *error + "; check DEBUGINFOD_URLS");
  }
  const Bundle bundle = pack(std::move(input.contents));
  write_bundle(bundle, destination, "named-", options.output);
  return is_damaged || (options.output.strict && !result.is_complete) ? kIncomplete : kSuccess;
}

}  // namespace

Command symbolize_command() {
  const auto options = std::make_shared<SymbolizeOptions>();
  return {.name = "symbolize",
          .summary = "Name the frames of a stripped program's bundle, from debug files",
          .examples = kExamples,
          .options = Options{{"BUNDLE", &options->bundle, "", "A bundle, a folder or a profile"},
                             {"debug-dir", &options->debug_dirs, "DIR",
                              "A folder of debug files or binaries, or one file; repeatable"},
                             {"debuginfod", &options->debuginfod, "",
                              "Also ask the servers in DEBUGINFOD_URLS"}} +
                     bundle_options(options->output,
                                    "Exit with 3 if frames stay unnamed for want of a debug file"),
          .run = [options] { return run_symbolize(*options); }};
}

}  // namespace profpack
