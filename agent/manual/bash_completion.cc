#include <fmt/format.h>

#include "agent/manual/manual.h"

namespace profpack::manual {
namespace {

// It needs nothing from the bash-completion package, but uses that for the command under `run`.
constexpr std::string_view kEngine = R"(
# Adds the lines of standard input that start with the word being completed.
_profpack_offer() {
  local line
  while IFS= read -r line; do
    [[ $1$line == "$word"* ]] && COMPREPLY+=("$1$line")
  done
}

_profpack_value() {
  case $1 in
    files) compopt -o default 2>/dev/null ;;
    folders) compopt -o dirnames 2>/dev/null ;;
    users) _profpack_offer < <(compgen -u) ;;
    groups) _profpack_offer < <(compgen -g) ;;
    units) _profpack_offer < <(_profpack_units) ;;
    processes)
      # Has the shell quote them: a process chooses its own name.
      compopt -o filenames 2>/dev/null
      _profpack_offer < <(cat /proc/[0-9]*/comm 2>/dev/null | sort -u)
      ;;
    one) _profpack_offer < <(printf '%s\n' "${@:2}") ;;
    list) _profpack_offer "${word%"${word##*,}"}" < <(printf '%s\n' "${@:2}") ;;
  esac
}

_profpack_command_line() {
  if declare -F _command_offset >/dev/null; then
    _command_offset "$1"
  elif (($1 == COMP_CWORD)); then
    _profpack_offer < <(compgen -c -- "$word")
  else
    _profpack_value files
  fi
}

_profpack() {
  local word=${COMP_WORDS[COMP_CWORD]} at commands options positional
  local -A values=()
  COMPREPLY=()
  _profpack_describe "${COMP_WORDS[1]}"
  if ((COMP_CWORD == 1)); then
    [[ $word == -* ]] && commands=(--help --version)
    _profpack_value one "${commands[@]}"
    return 0
  fi

  # The shell splits --name=value, and values too, at each = and colon.
  for ((at = 2; at < COMP_CWORD; at++)); do
    local value=${values[${COMP_WORDS[at]:-none}]-}
    if [[ $value ]]; then
      ((at++))
      if [[ ${COMP_WORDS[at]} == = ]]; then
        ((at == COMP_CWORD)) && word=
        ((at++))
      fi
      if ((at >= COMP_CWORD)); then
        local IFS=' '
        # shellcheck disable=SC2086
        _profpack_value $value
        return 0
      fi
      [[ ${COMP_WORDS[at]} == [=:] ]] && ((at++))
      while [[ ${COMP_WORDS[at + 1]-} == [=:] ]]; do ((at += 2)); done
      ((at >= COMP_CWORD)) && return 0
    elif [[ $positional == command && ${COMP_WORDS[at]} != -[!-]* && ${COMP_WORDS[at]} != --?* ]]; then
      [[ ${COMP_WORDS[at]} == -- ]] && ((at++))
      _profpack_command_line "$at"
      return 0
    fi
  done

  if [[ $word == -* ]]; then
    _profpack_value one "${options[@]}"
  elif [[ $positional == command ]]; then
    _profpack_command_line "$COMP_CWORD"
  else
    _profpack_value "$positional"
  fi
  return 0
}

complete -F _profpack profpack
)";

std::string value_of(const Argument& argument) {
  switch (argument.offer) {
    case Offer::kNothing: break;
    case Offer::kFiles: return "files";
    case Offer::kFolders: return "folders";
    case Offer::kProcesses: return "processes";
    case Offer::kUnits: return "units";
    case Offer::kUsers: return "users";
    case Offer::kGroups: return "groups";
    case Offer::kCommandLine: return "command";
    case Offer::kOneChoice: return fmt::format("one {}", fmt::join(argument.choices, " "));
    case Offer::kChoiceList: return fmt::format("list {}", fmt::join(argument.choices, " "));
  }
  return "nothing";
}

std::string describe(const Topic& topic) {
  std::string options;
  std::string values;
  for (const Argument& option : topic.options) {
    options += fmt::format(" --{}", option.name);
    if (option.value_name.empty()) continue;
    values += fmt::format(" [--{}]='{}'", option.name, value_of(option));
    if (option.letter != 0) values += fmt::format(" [-{}]='{}'", option.letter, value_of(option));
  }
  return fmt::format(
      "    {})\n      options=({} )\n      values=({} )\n      positional={}\n      ;;\n",
      topic.command, options, values,
      topic.positionals.empty() ? "nothing" : value_of(topic.positionals.back()));
}

}  // namespace

std::string bash_completion(const Program& program) {
  std::string commands;
  std::string cases;
  for (const Topic& topic : program.topics) {
    commands += " " + topic.command;
    cases += describe(topic);
  }
  return fmt::format(R"(# bash completion for profpack {}, generated from its options.

_profpack_describe() {{
  commands=({} )
  case $1 in
{}  esac
}}

_profpack_units() {{
  {}
}}
{})",
                     program.version, commands, cases, kListUnits, kEngine);
}

}  // namespace profpack::manual
