// agent/manual: the manual pages and shell completions, made from a description of the commands.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace profpack::manual {

// What a shell offers for an option's value, or for a positional argument.
enum class Offer : std::uint8_t {
  kNothing,
  kFiles,
  kFolders,
  kProcesses,
  kUnits,
  kUsers,
  kGroups,
  kCommandLine,
  kOneChoice,
  kChoiceList,  // with commas between them
};

struct Argument {
  std::string name;  // without dashes
  char letter = 0;
  std::string value_name;  // empty for a flag
  std::string help;
  bool is_repeatable = false;
  Offer offer = Offer::kNothing;
  std::vector<std::string_view> choices;
};

struct Topic {
  std::string command;
  std::string summary;
  // As in the help: indented lines are commands, and the others are prose.
  std::string examples;
  std::vector<Argument> positionals;
  std::vector<Argument> options;
  bool is_configurable = false;
};

struct Program {
  std::string summary;
  std::string version;
  std::string date;  // as in 2026-01-02
  std::vector<Topic> topics;
};

std::string overview_page(const Program& program);
std::string command_page(const Program& program, const Topic& topic);

std::string bash_completion(const Program& program);
std::string zsh_completion(const Program& program);
std::string fish_completion(const Program& program);

// Puts a backslash before each of the `special` characters.
inline std::string escaped(std::string_view text, std::string_view special) {
  std::string result;
  for (const char character : text) {
    if (special.find(character) != std::string_view::npos) result += '\\';
    result += character;
  }
  return result;
}

// Prints the names of the running services, in any of the three shells.
inline constexpr std::string_view kListUnits =
    "systemctl list-units --type=service --state=running --plain --no-legend 2>/dev/null | "
    "cut -d \" \" -f 1";

}  // namespace profpack::manual
