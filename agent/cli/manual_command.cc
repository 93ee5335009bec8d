// The build runs this to write the manual pages and the completions, so that they cannot go stale.
#include <fmt/chrono.h>
#include <fmt/format.h>

#include <filesystem>
#include <fstream>
#include <map>

#include "agent/bundle/bundle.h"
#include "agent/cli/command.h"
#include "agent/manual/manual.h"
#include "collectors/base/io.h"
#include "collectors/base/obstacle.h"
#include "collectors/base/text.h"
#include "collectors/profiles/request.h"

namespace profpack {
namespace {

namespace fs = std::filesystem;
using manual::Offer;

// By the option's name, or else by the name of its value.
Offer offer_for(const Option& option) {
  const std::map<std::string_view, Offer> offers{
      {"only", Offer::kChoiceList}, {"skip", Offer::kChoiceList},
      {"unit", Offer::kUnits},      {"cpu-source", Offer::kOneChoice},
      {"cgroup", Offer::kFolders},  {"on-signal", Offer::kOneChoice},
      {"FILE", Offer::kFiles},      {"TARGET", Offer::kProcesses},
      {"PATH", Offer::kFiles},      {"COMMAND", Offer::kCommandLine},
      {"SOCKET", Offer::kFiles},    {"USER", Offer::kUsers},
      {"DIR", Offer::kFolders},     {"GROUP", Offer::kGroups}};
  for (const std::string& key : {option.name, option.value_name}) {
    if (const auto found = offers.find(key); found != offers.end()) return found->second;
  }
  return option.is_positional() ? Offer::kFiles : Offer::kNothing;
}

std::vector<std::string_view> choices_for(const Option& option) {
  std::vector<std::string_view> choices;
  if (option.name == "on-signal") return {"USR1", "USR2"};
  if (option.name == "cpu-source") {
    choices = cpu_source_names();
    choices.push_back(kBestCpuSource);
  } else if (offer_for(option) == Offer::kChoiceList) {
    for (const ProfileKind& kind : profile_kinds()) choices.push_back(kind.name);
  }
  return choices;
}

// A reproducible build sets the variable.
std::string build_date() {
  const auto seconds = parse_number<std::time_t>(variable("SOURCE_DATE_EPOCH"));
  return fmt::format("{:%F}", fmt::gmtime(seconds.value_or(std::time(nullptr))));
}

manual::Program describe_program() {
  manual::Program program{kProgramSummary, std::string{profpack_version()}, build_date()};
  for (const Command& command : all_commands()) {
    if (command.summary.empty()) continue;
    manual::Topic topic{.command = command.name,
                        .summary = command.summary,
                        .examples = command.examples,
                        .is_configurable = command.is_configurable()};
    for (const Option& option : command.options) {
      (option.is_positional() ? topic.positionals : topic.options)
          .push_back({option.name, option.letter, option.value_name, option.help, option.is_list(),
                      offer_for(option), choices_for(option)});
    }
    topic.options.push_back({.name = "help", .letter = 'h', .help = "Print the help"});
    program.topics.push_back(std::move(topic));
  }
  return program;
}

void write_file(const fs::path& path, const std::string& text) {
  std::ofstream file{path};
  if (!(file << text).flush()) throw_errno("cannot write " + path.string());
}

void write_manual(const fs::path& folder) {
  const manual::Program program = describe_program();
  const fs::path pages = folder / "man1";
  fs::create_directories(pages);
  // A command that has gone must not leave its page in a build folder.
  for (const fs::directory_entry& page : fs::directory_iterator{pages}) {
    if (page.path().filename().string().starts_with("profpack")) fs::remove(page);
  }
  write_file(pages / "profpack.1", manual::overview_page(program));
  for (const manual::Topic& topic : program.topics) {
    write_file(pages / fmt::format("profpack-{}.1", topic.command),
               manual::command_page(program, topic));
  }
  write_file(folder / "profpack.bash", manual::bash_completion(program));
  write_file(folder / "_profpack", manual::zsh_completion(program));
  write_file(folder / "profpack.fish", manual::fish_completion(program));
}

}  // namespace

Command manual_command() {
  const auto folder = std::make_shared<std::optional<std::string>>();
  return {.name = "manual",
          .options = {{"DIR", folder.get(), "", "Where to write the pages and the completions"}},
          .run = [folder] {
            if (!*folder) throw BadInput{"give a DIR to write the pages and the completions in"};
            write_manual(**folder);
            return kSuccess;
          }};
}

}  // namespace profpack
