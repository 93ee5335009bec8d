#include "agent/cli/command.h"

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <cstdlib>

namespace profpack {

bool Option::is_given() const {
  if (is_flag()) return *std::get<bool*>(value);
  return is_list() ? !std::get<std::vector<std::string>*>(value)->empty()
                   : std::get<std::optional<std::string>*>(value)->has_value();
}

std::string Option::key() const { return boost::to_lower_copy(name); }

bool Command::is_configurable() const {
  return std::ranges::count(options, kConfigOption, &Option::name) > 0;
}

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets any
  return value != nullptr ? value : "";
}

std::vector<Command> all_commands() {
  return {capture_command(),   run_command(),    serve_command(),   doctor_command(),
          rates_command(),     show_command(),   diff_command(),    merge_command(),
          symbolize_command(), upload_command(), sidecar_command(), manual_command()};
}

}  // namespace profpack
