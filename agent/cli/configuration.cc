#include "agent/cli/configuration.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>

#include "collectors/base/obstacle.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

using Text = std::optional<std::string>;
using List = std::vector<std::string>;

Settings from_command_line(const Options& options, const std::set<std::string>& typed) {
  Settings settings;
  for (const Option& option : options) {
    if (!typed.contains(option.name)) continue;
    List& values = settings[option.key()].values;
    if (option.is_flag()) {
      values = {option.is_given() ? "1" : "0"};
    } else {
      values = option.is_list() ? *std::get<List*>(option.value)
                                : List{std::get<Text*>(option.value)->value_or("")};
    }
  }
  return settings;
}

List parse_variable(const Option& option, std::string_view text, const std::string& name) {
  if (option.is_flag()) {
    if (text == "1" || text == "true" || text == "yes") return {"1"};
    if (text == "0" || text == "false" || text == "no") return {"0"};
    throw BadInput{fmt::format("{}: '{}' is neither true nor false; write 1 or 0", name, text)};
  }
  if (!option.is_list()) return {std::string{text}};
  List values;
  for (auto item = take_word(text, ","); !item.empty(); item = take_word(text, ",")) {
    values.emplace_back(trimmed(item));
  }
  return values;
}

Settings from_variables(const Options& options) {
  Settings settings;
  for (const Option& option : options) {
    std::string name = "PROFPACK_" + boost::to_upper_copy(option.name);
    std::ranges::replace(name, '-', '_');
    const std::string_view text = trimmed(variable(name.c_str()));
    if (!text.empty()) settings[option.key()] = {parse_variable(option, text, name), name};
  }
  return settings;
}

Options settable(Options options) {
  std::erase_if(options,
                [](const Option& option) { return option.is_positional() && option.is_list(); });
  return options;
}

// One file serves all the commands, and each takes the keys that it has.
ConfigFile read_shared_file(const std::string& path) {
  const std::vector<Command> commands = all_commands();
  Options anywhere;
  Options for_targets;
  for (const Command& command : commands) {
    if (command.is_configurable()) anywhere = anywhere + settable(command.options);
    if (command.add_target) for_targets = for_targets + command.add_target();
  }
  std::erase_if(anywhere, [](const Option& option) { return option.name == kConfigOption; });
  return read_config_file(path, anywhere, for_targets);
}

// The option that a layer sets for that choice, if any.
const Option* chosen_in(const Settings& layer, const Options& options, std::string_view choice) {
  const Option* chosen = nullptr;
  for (const Option& option : options) {
    const auto setting = layer.find(option.key());
    if (choice.empty() || option.choice != choice || setting == layer.end() ||
        (option.is_flag() && setting->second.values.front() == "0")) {
      continue;
    }
    if (chosen != nullptr) {
      const std::string& origin = setting->second.origin;
      throw BadInput{fmt::format("{}{}{} excludes {}; give one of them", origin,
                                 origin.empty() ? "" : ": ", chosen->spelling(),
                                 option.spelling())};
    }
    chosen = &option;
  }
  return chosen;
}

void assign(const Option& option, const List& values) {
  if (option.is_flag()) {
    *std::get<bool*>(option.value) = values.front() == "1";
  } else if (option.is_list()) {
    *std::get<List*>(option.value) = values;
  } else {
    *std::get<Text*>(option.value) = values.front();
  }
}

}  // namespace

Configuration::Configuration(const Command& command, const std::set<std::string>& typed) {
  const Options options = settable(command.options);
  const Settings flags = from_command_line(options, typed);
  const Settings variables = command.is_configurable() ? from_variables(options) : Settings{};
  const Settings& namer = flags.contains(kConfigOption) ? flags : variables;
  const auto path = namer.find(kConfigOption);
  const ConfigFile file =
      path != namer.end() ? read_shared_file(path->second.values.front()) : ConfigFile{};
  const auto target_in = [&](const Settings& layer) {
    const Option* chosen = chosen_in(layer, options, kTargetChoice);
    return chosen != nullptr ? List{chosen->key(), layer.at(chosen->key()).values.front()} : List{};
  };
  const List named = target_in(target_in(flags).empty() ? variables : flags);
  const auto table =
      named.empty() ? file.targets.end() : std::ranges::find(file.targets, named, target_in);
  const Settings none;
  apply(options, {&flags, &variables, table != file.targets.end() ? &*table : &none, &file.common});

  if (!command.add_target || file.targets.empty() || !named.empty()) return;
  if (const Option* single = chosen_in(file.common, options, kTargetChoice)) {
    throw BadInput{fmt::format(
        "{}: '{}' names a target beside the list; move it under a [[targets]] of its own",
        file.common.at(single->key()).origin, single->key())};
  }
  for (const Settings& own : file.targets) {
    apply(command.add_target(), {&flags, &variables, &own, &file.common});
  }
}

void Configuration::apply(const Options& options, const Layers& layers) {
  for (const Option& option : options) {
    std::optional<List> values;
    for (const Settings* layer : layers) {
      const Option* chosen = chosen_in(*layer, options, option.choice);
      if (chosen != nullptr && chosen != &option) break;
      const auto found = layer->find(option.key());
      if (found == layer->end()) continue;
      const Setting& setting = found->second;
      if (!setting.origin.empty()) applied_.emplace_back(option.spelling(), setting);
      // KEY=VALUE lists are joined with the strongest layer last, so that its keys win.
      List& all = values ? *values : values.emplace();
      all.insert(all.begin(), setting.values.begin(), setting.values.end());
      if (!option.takes_pairs()) break;
    }
    if (values) assign(option, *values);
  }
}

std::string Configuration::locate(const std::string& complaint) const {
  // Several targets may set this option; the value that the complaint quotes picks the culprit.
  const Setting* culprit = nullptr;
  for (const auto& [spelling, setting] : applied_) {
    if (!complaint.starts_with(spelling + ":") && !complaint.starts_with(spelling + " ")) continue;
    const auto is_quoted = [&](const std::string& value) {
      return complaint.find(fmt::format("'{}'", trimmed(value))) != std::string::npos ||
             complaint.find(fmt::format(": {} ", value)) != std::string::npos;
    };
    if (culprit == nullptr || std::ranges::any_of(setting.values, is_quoted)) culprit = &setting;
  }
  return culprit != nullptr ? fmt::format("{}: {}", culprit->origin, complaint) : complaint;
}

}  // namespace profpack
