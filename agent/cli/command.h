// agent/cli: the commands and their options. Each is described once, as a Command; the parser,
// help, configuration file, variables, manual pages and completions all come from that.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace profpack {

enum ExitStatus : std::uint8_t {
  kSuccess = 0,
  kFailure = 1,
  kWrongUsage = 2,
  kIncomplete = 3,  // no profile at all; with --strict, one that is not ok
  kNotUploaded = 4,
  kAlarm = 5,  // with --fail-on
};

inline constexpr std::string_view kTargetChoice = "target";
inline constexpr std::string_view kPlaceChoice = "place";
inline constexpr const char* kConfigOption = "config";

struct Option {
  // "cpu" is --cpu. A name in capitals, such as "BUNDLE", is a positional argument.
  std::string name;
  // Where it goes, as it was typed. A vector makes it repeatable.
  std::variant<bool*, std::optional<std::string>*, std::vector<std::string>*> value;
  std::string value_name;  // such as DURATION, FILE or DIR; empty for a flag or a positional
  std::string help;
  char letter = 0;
  std::string_view choice;  // options of one choice exclude each other

  [[nodiscard]] bool is_positional() const { return name.front() >= 'A' && name.front() <= 'Z'; }
  [[nodiscard]] bool is_flag() const { return std::holds_alternative<bool*>(value); }
  // As --inject and --inject=force. Alone, its value is "true".
  [[nodiscard]] bool has_optional_value() const {
    return !is_flag() && !is_positional() && value_name.empty();
  }
  [[nodiscard]] bool is_list() const {
    return std::holds_alternative<std::vector<std::string>*>(value);
  }
  [[nodiscard]] bool takes_pairs() const { return value_name == "KEY=VALUE"; }
  [[nodiscard]] bool is_given() const;

  // In a configuration file, and in a message.
  [[nodiscard]] std::string key() const;
  [[nodiscard]] std::string spelling() const { return is_positional() ? name : "--" + name; }
};
using Options = std::vector<Option>;

inline Options operator+(Options left, const Options& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

struct Command {
  std::string name;
  std::string summary;  // empty for a command that only profpack itself calls
  std::string examples;
  Options options;

  // Owns what the options point to. Returns the exit status, and throws BadInput for wrong usage
  // and any other exception for a failure.
  std::function<int()> run;

  // Whether its last option is a command line, which reaches it untouched by the parser.
  bool ends_with_command = false;
  // If set, sees the options while they hold only what was typed. Throws BadInput.
  std::function<void()> check_flags;
  // If set, the file may list targets. Each call adds one, and returns that target's options.
  std::function<Options()> add_target;

  // Whether it takes --config, and with that the PROFPACK_* variables.
  [[nodiscard]] bool is_configurable() const;
};

inline constexpr const char* kProgramSummary =
    "Collects a native process's profiles into one bundle that go tool pprof reads.";

// An environment variable; empty if it is not set.
std::string_view variable(const char* name);

// In the order of the help.
std::vector<Command> all_commands();

Command capture_command();
Command run_command();
Command serve_command();
Command rates_command();
Command doctor_command();
Command show_command();
Command diff_command();
Command merge_command();
Command symbolize_command();
Command upload_command();
Command sidecar_command();
Command manual_command();

// Parses the arguments and runs the command. Returns the exit status; never throws.
int run_command_line(int argc, char** argv);

}  // namespace profpack
