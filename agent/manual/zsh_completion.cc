#include <fmt/format.h>

#include "agent/manual/manual.h"

namespace profpack::manual {
namespace {

std::string in_quotes(std::string_view text) {
  std::string result = "'";
  for (const char character : text) {
    result += character == '\'' ? std::string{"'\\''"} : std::string{character};
  }
  return result + "'";
}

std::string action_of(const Argument& argument) {
  switch (argument.offer) {
    case Offer::kNothing: break;
    case Offer::kFiles: return "_files";
    case Offer::kFolders: return "_files -/";
    case Offer::kProcesses: return "_profpack_processes";
    case Offer::kUnits: return "_profpack_units";
    case Offer::kUsers: return "_users";
    case Offer::kGroups: return "_groups";
    case Offer::kCommandLine: return "_normal";
    case Offer::kOneChoice: return fmt::format("({})", fmt::join(argument.choices, " "));
    case Offer::kChoiceList:
      return fmt::format("_sequence compadd - {}", fmt::join(argument.choices, " "));
  }
  return " ";
}

std::string option_spec(const Argument& option, const std::string& spelling) {
  std::string spec = (option.is_repeatable ? "*" : "") + spelling;
  if (!option.value_name.empty()) spec += spelling.starts_with("--") ? "=" : "+";
  spec += fmt::format("[{}]", escaped(option.help, "\\[]:"));
  if (!option.value_name.empty()) {
    spec += fmt::format(":{}:{}", escaped(option.value_name, ":"), action_of(option));
  }
  return spec;
}

std::string describe(const Topic& topic) {
  std::vector<std::string> specs;
  for (const Argument& option : topic.options) {
    specs.push_back(option_spec(option, "--" + option.name));
    if (option.letter != 0) specs.push_back(option_spec(option, {'-', option.letter}));
  }
  for (const Argument& positional : topic.positionals) {
    // Three colons leave only the command's own words for the completion of that command.
    const std::string_view words = positional.offer == Offer::kCommandLine ? "(-)*:::"
                                   : positional.is_repeatable              ? "*:"
                                                                           : ":";
    specs.push_back(fmt::format("{}{}:{}", words, positional.name, action_of(positional)));
  }
  std::string text = fmt::format("    {})\n      _arguments -S", topic.command);
  for (const std::string& spec : specs) text += " \\\n        " + in_quotes(spec);
  return text + "\n      ;;\n";
}

}  // namespace

std::string zsh_completion(const Program& program) {
  std::string commands;
  std::string cases;
  for (const Topic& topic : program.topics) {
    commands += fmt::format("    {}\n", in_quotes(topic.command + ":" + topic.summary));
    cases += describe(topic);
  }
  return fmt::format(R"zsh(#compdef profpack
# zsh completion for profpack {}, generated from its options.

_profpack_processes() {{
  compadd "$@" -- ${{(fu)"$(cat /proc/<->/comm 2>/dev/null)"}}
}}

_profpack_units() {{
  compadd "$@" -- $({})
}}

_profpack() {{
  local -a subcommands=(
{}  )
  if ((CURRENT == 2)); then
    if [[ $PREFIX == -* ]]; then compadd -- --help --version; else _describe command subcommands; fi
    return
  fi
  shift words
  ((CURRENT--))
  case $words[1] in
{}  esac
}}

_profpack "$@"
)zsh",
                     program.version, kListUnits, commands, cases);
}

}  // namespace profpack::manual
