// The options that several commands share.
#pragma once

#include "command.h"
#include "listeners.h"
#include "process_search.h"
#include "rates.h"
#include "request.h"

namespace profpack {

struct OutputOptions {
  std::optional<std::string> file;
  bool force = false;
  bool strict = false;
  bool quiet = false;
};

Options options_of(TargetSpec& target);
Options options_of(RequestOptions& request, std::string_view default_window);
Options options_of(OutputOptions& output, std::string file_help);
Options options_of(RateOptions& rates);
Options options_of(ListenOptions& listen, std::string socket_help);
Option agent_option(std::optional<std::string>& agent);

// Each throws BadInput.
void refuse_more_than_one(const Options& options);
void check_target(TargetSpec target, bool is_required);
void check_listen_options(const ListenOptions& listen);

}  // namespace profpack
