#include <fmt/format.h>

#include "agent/manual/manual.h"

namespace profpack::manual {
namespace {

std::string in_quotes(std::string_view text) { return "'" + escaped(text, "\\'") + "'"; }

std::string candidates_of(const Argument& argument) {
  const auto from = [](std::string_view command) { return fmt::format(" -a '({})'", command); };
  const std::string choices = fmt::format("{}", fmt::join(argument.choices, " "));
  switch (argument.offer) {
    case Offer::kNothing: break;
    case Offer::kFiles: return " -F";
    case Offer::kFolders: return from("__fish_complete_directories");
    case Offer::kProcesses: return from("cat /proc/*/comm 2>/dev/null");
    case Offer::kUnits: return from(kListUnits);
    case Offer::kUsers: return from("__fish_complete_users");
    case Offer::kGroups: return from("__fish_complete_groups");
    case Offer::kCommandLine: return from("__profpack_command_line");
    case Offer::kOneChoice: return " -a " + in_quotes(choices);
    case Offer::kChoiceList: return from("__profpack_list " + choices);
  }
  return {};
}

std::string describe(const Topic& topic) {
  std::string text = fmt::format("\ncomplete -c profpack -n __fish_is_first_arg -a {} -d {}\n",
                                 topic.command, in_quotes(topic.summary));
  for (const Argument& option : topic.options) {
    text +=
        fmt::format("complete -c profpack -n '__profpack_in {}' -l {}", topic.command, option.name);
    if (option.letter != 0) text += fmt::format(" -s {}", option.letter);
    if (!option.value_name.empty()) text += option.offer == Offer::kFiles ? " -r" : " -x";
    text += fmt::format("{} -d {}\n", candidates_of(option), in_quotes(option.help));
  }
  if (!topic.positionals.empty()) {
    text += fmt::format("complete -c profpack -n '__profpack_in {}'{}\n", topic.command,
                        candidates_of(topic.positionals.back()));
  }
  return text;
}

}  // namespace

std::string fish_completion(const Program& program) {
  std::string text = fmt::format("# fish completion for profpack {}, generated from its options.\n",
                                 program.version);
  text += R"(
function __profpack_in
    set -l words (commandline -opc)
    test "$words[2]" = $argv[1]
end

function __profpack_list
    set -l before (commandline -ct | string replace -r '^--[a-z-]+=' '' | string replace -r '[^,]*$' '')
    printf '%s\n' "$before"$argv
end

function __profpack_command_line
    set -l words (commandline -opc)
    if set -l dashes (contains -i -- -- $words)
        set -e words[1..$dashes]
        complete -C (string join -- ' ' (string escape -- $words) (commandline -ct))
    else
        __fish_complete_command
    end
end

complete -c profpack -f
complete -c profpack -n __fish_is_first_arg -l help -d 'Print the help'
complete -c profpack -n __fish_is_first_arg -l version -d 'Print the version'
)";
  for (const Topic& topic : program.topics) text += describe(topic);
  return text;
}

}  // namespace profpack::manual
