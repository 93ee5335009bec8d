#include "agent/cli/common_options.h"

#include <fmt/format.h>

#include "collectors/base/obstacle.h"

namespace profpack {
namespace {

std::string usual_profiles() {
  std::vector<std::string> names;
  for (const ProfileKind& kind : profile_kinds()) {
    if (kind.needs == ProfileKind::Needs::kTcmalloc) continue;
    names.emplace_back(kind.name);
    if (!kind.alias.empty()) names.back() += fmt::format(" (or {})", kind.alias);
  }
  return join(names, ", ");
}

}  // namespace

Options options_of(TargetSpec& target) {
  return {
      {"TARGET", &target.pid_or_name, "", "A pid or a process name", 0, kTargetChoice},
      {"pidfile", &target.pidfile, "FILE", "Instead: the process in this file", 0, kTargetChoice},
      {"unit", &target.unit, "NAME", "Instead: the processes of this systemd unit", 0,
       kTargetChoice},
      {"cgroup", &target.cgroup, "PATH", "Instead: the processes in this cgroup", 0,
       kTargetChoice}};
}

Options options_of(RequestOptions& request, std::string_view default_window) {
  return {
      {"cpu", &request.cpu, "DURATION",
       fmt::format("Length of the CPU window; 0 for none [{}]", default_window)},
      {"cpu-hz", &request.cpu_hz, "N", "Samples for each second of CPU time [100]"},
      {"cpu-source", &request.cpu_source, "SOURCE",
       "perf, perf-user, timer, ptrace or gperftools [auto: the best that does no harm]"},
      {"only", &request.only, "A,B", "Only these: " + usual_profiles()},
      {"skip", &request.skip, "A,B", "All but these"},
      {"trace", &request.trace, "DURATION", "Length of a timeline for Perfetto; 0 for none [0]"},
      {"signal-threads", &request.signal_threads, "",
       "Where stacks may not be read, let the probe take them by a signal, which can interrupt a "
       "sleep"},
      {"no-children", &request.no_children, "", "Leave out the target's descendants"},
      {"stop", &request.stop, "",
       "Where nothing else gives stacks, stop running threads for them. This can cut a write or a "
       "wait short, and a program that does not expect that loses data",
       0, "stop"},
      {"no-stop", &request.no_stop, "", "Never stop a thread [the default]", 0, "stop"},
      {"timeout", &request.timeout, "DURATION", "Cancel after this long, and keep what there is"},
      {"tag", &request.tags, "KEY=VALUE", "Add a tag to the manifest; repeatable"},
      {"with-args", &request.with_args, "",
       "Include the target's arguments, with those that look like secrets masked"},
      {"with-data", &request.with_data, "",
       "Include paths of open files, socket peers and the text of a fatal exception or panic, "
       "masked in the same way"},
      {"anonymize", &request.anonymize, "", "Replace host names, user names and home directories"}};
}

Options options_of(StoreOptions& store, std::string file_help) {
  return {{"output", &store.file, "FILE", std::move(file_help), 'o', kPlaceChoice},
          {"force", &store.force, "", "Overwrite that file if it exists"}};
}

Options options_of(Reporting& reporting) {
  return {{"strict", &reporting.strict, "", "Exit with 3 if a profile asked for is not ok"},
          {"fail-on", &reporting.fail_on, "SEVERITY",
           "warning or critical: print such alarms, even with --quiet, and exit with 5"},
          quiet_option(reporting.quiet)};
}

Options options_of(ScheduleOptions& schedule) {
  return {
      {"every", &schedule.every, "DURATION", "Take a bundle at this interval"},
      {"jitter", &schedule.jitter, "DURATION", "Delay each of those by a random time up to this"},
      {"when", &schedule.when, "CONDITION",
       "Take one when rss, cpu, threads or fds passes a mark, as in 'rss>90% for 30s', or on "
       "'stalled for 30s'; repeatable"},
      {"cooldown", &schedule.cooldown, "DURATION",
       "The least time between two bundles of one condition, or of one crash [5m]"},
      {"on-signal", &schedule.on_signal, "SIGNAL",
       "Take one when profpack gets this signal, such as USR2"}};
}

Options options_of(RateOptions& rates) {
  return {
      {"heap-rate", &rates.heap, "SIZE",
       "Mean bytes between heap samples; 1 for all, 0 for none [512KiB]"},
      {"block-rate", &rates.block, "DURATION",
       "Record all waits this long, and sample shorter ones; 0 for none [10us]"},
      {"mutex-fraction", &rates.mutex, "N", "Record one contended unlock in N; 0 for none [1]"}};
}

Options options_of(ListenOptions& listen, std::string socket_help) {
  return {
      {"socket", &listen.socket, "PATH", std::move(socket_help)},
      {"socket-group", &listen.socket_group, "GROUP", "Let this group use the socket"},
      {"socket-mode", &listen.socket_mode, "MODE", "The socket's mode [0600; with a group, 0660]"},
      {"listen", &listen.address, "HOST:PORT",
       "Serve the target over TCP; with no host, on loopback"},
      {"token-file", &listen.token_file, "FILE", "Over TCP, require the token in this file", 0,
       "token"},
      {"no-token", &listen.no_token, "", "Listen beyond loopback without one", 0, "token"}};
}

Options inject_options(RequestOptions& request, std::string help) {
  Options rates = options_of(request.inject_rates);
  for (Option& rate : rates) rate.help = "With --inject: " + rate.help;
  return Options{{"inject", &request.inject, "",
                  std::move(help) + "; --inject=force does so under a seccomp filter too"}} +
         rates;
}

Option quiet_option(bool& quiet) { return {"quiet", &quiet, "", "Print nothing but errors", 'q'}; }

Option config_option(std::optional<std::string>& file) {
  return {kConfigOption, &file, "FILE",
          "Read options from this TOML file; flags and PROFPACK_* variables win"};
}

Option agent_option(std::optional<std::string>& agent) {
  return {"agent", &agent, "SOCKET", "Ask the agent at this socket; with no TARGET, for its own"};
}

void check_target(TargetSpec target, bool is_required) {
  for (const Option& option : options_of(target)) {
    if (*std::get<std::optional<std::string>*>(option.value) == "") {
      throw BadInput{fmt::format("{}: it is empty; give a value", option.spelling())};
    }
  }
  if (is_required && !target.is_given()) {
    throw BadInput{"give a TARGET: a pid, a name, --pidfile, --unit or --cgroup"};
  }
}

}  // namespace profpack
