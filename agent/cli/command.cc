#include "agent/cli/command.h"

#include <algorithm>
#include <cctype>

namespace profpack {

bool Option::is_given() const {
  if (is_flag()) return *std::get<bool*>(value);
  return is_list() ? !std::get<std::vector<std::string>*>(value)->empty()
                   : std::get<std::optional<std::string>*>(value)->has_value();
}

std::string Option::key() const {
  std::string lower = name;
  for (char& character : lower) character = static_cast<char>(std::tolower(character));
  return lower;
}

bool Command::is_configurable() const {
  return std::ranges::count(options, kConfigOption, &Option::name) > 0;
}

std::vector<Command> all_commands() {
  return {capture_command(),   run_command(),    serve_command(),   doctor_command(),
          rates_command(),     show_command(),   diff_command(),    merge_command(),
          symbolize_command(), upload_command(), sidecar_command(), manual_command()};
}

}  // namespace profpack
