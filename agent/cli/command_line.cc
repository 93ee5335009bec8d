#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <span>

#include "agent/bundle/bundle.h"
#include "agent/cli/command.h"
#include "agent/cli/configuration.h"
#include "agent/cli/console.h"
#include "collectors/base/obstacle.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

constexpr auto kExamples = R"(Examples:
  profpack run --exec -- redis-server &      start a server with the probe
  profpack capture redis-server --cpu 10s    take a bundle of it
  profpack run -- ./batch-job input.csv      profile a command's whole life
  profpack serve redis-server --listen :6060 answer go tool pprof and curl
  profpack rates redis-server --off          stop sampling, until --on
  profpack show profpack-*.tar.gz            see what a bundle found

To view a profile:
  tar xf profpack-*.tar.gz && go tool pprof -top profiles/cpu.pb.gz

Exit status: 0 a bundle was written, 1 none was, 2 wrong usage, 3 no profile, or one incomplete
under --strict, 4 written but not uploaded.)";

void add_option(CLI::App& parser, const Option& option) {
  const std::string names =
      (option.letter != 0 ? fmt::format("-{},", option.letter) : "") + option.spelling();
  if (const auto* flag = std::get_if<bool*>(&option.value)) {
    parser.add_flag(names, **flag, option.help);
    return;
  }
  if (option.has_optional_value()) {
    parser.add_flag(names, *std::get<std::optional<std::string>*>(option.value), option.help);
    return;
  }
  const auto* list = std::get_if<std::vector<std::string>*>(&option.value);
  CLI::Option* added =
      list != nullptr
          ? parser.add_option(names, **list, option.help)->allow_extra_args(option.is_positional())
          : parser.add_option(names, *std::get<std::optional<std::string>*>(option.value),
                              option.help);
  added->option_text(option.is_positional() ? " " : option.value_name);
}

int configure_and_run(const Command& command, const CLI::App& parser) {
  std::set<std::string> typed;
  for (const Option& option : command.options) {
    if (parser.count(option.spelling()) > 0) typed.insert(option.name);
  }
  if (command.check_flags) command.check_flags();
  const Configuration configuration{command, typed};
  try {
    return command.run();
  } catch (const BadInput& error) {
    throw BadInput{configuration.locate(error.what())};
  }
}

// A signed link is as good as a password, and anyone can read a process's arguments.
void hide_links(std::span<char*> arguments) {
  std::string_view previous;
  for (char* argument : arguments) {
    const std::string_view text = argument;
    if (text == "--") return;
    const bool is_url =
        std::exchange(previous, text) == "--upload" || text.starts_with("--upload=");
    if (!is_url || text.find("s3://") != std::string_view::npos) continue;
    std::fill(argument + (text.starts_with("--") ? text.find('=') + 1 : 0), argument + text.size(),
              '*');
  }
}

int parse_and_run(std::span<char*> arguments) {
  CLI::App parser{kProgramSummary, "profpack"};
  parser.set_version_flag("--version", fmt::format("profpack {}", profpack_version()));
  parser.footer(kExamples)->require_subcommand(0, 1);
  parser.get_formatter()->column_width(28);

  const std::vector<Command> commands = all_commands();
  const Command* chosen = nullptr;
  std::vector<std::string_view> names;
  for (const Command& command : commands) {
    CLI::App* added = parser.add_subcommand(command.name, command.summary);
    added->footer(command.examples)->positionals_at_end(command.ends_with_command);
    if (command.summary.empty()) {
      added->group("");
    } else {
      names.push_back(command.name);
    }
    for (const Option& option : command.options) add_option(*added, option);
    if (arguments.size() > 1 && command.name == arguments[1]) chosen = &command;
  }

  const auto dashes = chosen != nullptr && chosen->ends_with_command
                          ? std::ranges::find(arguments, std::string_view{"--"})
                          : arguments.end();
  try {
    parser.parse(static_cast<int>(dashes - arguments.begin()), arguments.data());
  } catch (const CLI::Success& request) {
    return parser.exit(request);
  } catch (const CLI::ParseError& error) {
    throw BadInput{fmt::format("{}; see profpack {}--help", error.what(),
                               chosen != nullptr ? chosen->name + " " : "")};
  }
  if (chosen == nullptr) {
    throw BadInput{fmt::format("give a command: {}; see profpack --help", join(names, ", "))};
  }
  if (dashes != arguments.end()) {
    auto& words = *std::get<std::vector<std::string>*>(chosen->options.back().value);
    words.insert(words.end(), dashes + (words.empty() ? 1 : 0), arguments.end());
  }
  return configure_and_run(*chosen, *parser.get_subcommand(chosen->name));
}

}  // namespace

int run_command_line(int argc, char** argv) {
  try {
    std::vector<std::string> copies{argv, argv + argc};
    hide_links({argv, copies.size()});
    std::vector<char*> arguments(copies.size());
    std::ranges::transform(copies, arguments.begin(),
                           [](std::string& copy) { return copy.data(); });
    return parse_and_run(arguments);
  } catch (const BadInput& error) {
    print_error(error.what());
    return kWrongUsage;
  } catch (const std::exception& error) {
    print_failure(error);
    return kFailure;
  }
}

}  // namespace profpack
