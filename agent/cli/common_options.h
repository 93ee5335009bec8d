// The options that several commands share.
#pragma once

#include "agent/capture/rates.h"
#include "agent/capture/request.h"
#include "agent/cli/command.h"
#include "agent/net/listeners.h"
#include "agent/schedule/bundle_store.h"
#include "agent/schedule/schedule.h"
#include "collectors/target/process_search.h"

namespace profpack {

struct Reporting {
  bool strict = false;
  bool quiet = false;
  std::optional<std::string> fail_on;
};

Options options_of(TargetSpec& target);
Options options_of(RequestOptions& request, std::string_view default_window);
Options options_of(StoreOptions& store, std::string file_help);
Options options_of(Reporting& reporting);
Options options_of(ScheduleOptions& schedule);
Options options_of(RateOptions& rates);
Options options_of(ListenOptions& listen, std::string socket_help);
Options inject_options(RequestOptions& request, std::string help);
Option quiet_option(bool& quiet);
Option config_option(std::optional<std::string>& file);
Option agent_option(std::optional<std::string>& agent);

// Throws BadInput.
void check_target(TargetSpec target, bool is_required);

}  // namespace profpack
