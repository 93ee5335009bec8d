#include "agent/capture/request.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "collectors/base/obstacle.h"
#include "collectors/base/units.h"

namespace profpack {
namespace {

constexpr Duration kLongestTrace = 1h;
constexpr Duration kLongestWait = 24h * 365;

std::set<const ProfileKind*> named_in(const std::vector<std::string>& lists,
                                      std::string_view what) {
  std::set<const ProfileKind*> named;
  for (std::string_view list : lists) {
    do {
      const std::string_view name = take_word(list, ", ");
      const ProfileKind* kind = find_profile_kind(name);
      if (kind == nullptr) {
        std::vector<std::string_view> known;
        for (const ProfileKind& each : profile_kinds()) known.push_back(each.name);
        throw BadInput{
            fmt::format("{}: unknown profile '{}'; choose from {}", what, name, join(known, ", "))};
      }
      named.insert(kind);
    } while (list.find_first_not_of(", ") != std::string_view::npos);
  }
  return named;
}

std::vector<const ProfileKind*> select_collectors(const RequestOptions& options,
                                                  const Request& request) {
  const auto only = named_in(options.only, "--only");
  const auto skipped = named_in(options.skip, "--skip");
  std::vector<const ProfileKind*> selected;
  for (const ProfileKind& kind : profile_kinds()) {
    const bool lacks_window =
        kind.span == ProfileKind::Span::kCpuWindow && request.cpu_window == 0ns;
    if (lacks_window && !kind.is_in_history()) continue;
    if (kind.span == ProfileKind::Span::kTraceWindow && request.trace_window == 0ns) continue;
    if ((only.empty() || only.contains(&kind)) && !skipped.contains(&kind))
      selected.push_back(&kind);
  }
  if (selected.empty()) {
    throw BadInput{"no profile is left to collect; check --only, --skip, --cpu and --trace"};
  }
  return selected;
}

std::string checked_source(const std::string& source) {
  const auto names = cpu_source_names();
  if (source == kBestCpuSource || std::ranges::count(names, source) > 0) return source;
  throw BadInput{fmt::format("--cpu-source: unknown source '{}'; choose from {}, {}", source,
                             kBestCpuSource, join(names, ", "))};
}

std::optional<InjectSettings> injection_of(const RequestOptions& options) {
  const std::string mode = options.inject.value_or("false");
  if (mode == "false" || mode == "no" || mode == "0") {
    if (options.stay) throw BadInput{"--stay keeps an injected probe sampling; add --inject"};
    return std::nullopt;
  }
  if (!mode.empty() && mode != "true" && mode != "yes" && mode != "1" && mode != "force") {
    throw BadInput{
        fmt::format("--inject: unknown value '{}'; write --inject or --inject=force", mode)};
  }
  if (options.no_stop) {
    throw BadInput{"--inject has to stop one thread, which --no-stop forbids; give one of them"};
  }
  return InjectSettings{mode == "force", options.stay, options.inject_rates.applied_to({})};
}

}  // namespace

Request make_request(const RequestOptions& options, Duration default_cpu_window,
                     Duration default_trace_window) {
  Request request{
      .cpu_window = default_cpu_window,
      .trace_window = default_trace_window,
      .may_signal_threads = options.signal_threads,
      .allows_stops = !options.no_stop && (options.stop || options.cpu_source == "ptrace"),
      .forbids_stops = options.no_stop,
      .with_children = !options.no_children,
      .with_args = options.with_args,
      .with_data = options.with_data,
      .anonymizes = options.anonymize,
      .names_collectors = !options.only.empty()};
  if (options.stop && options.no_stop)
    throw BadInput{"--stop excludes --no-stop; give one of them"};
  if (options.cpu) request.cpu_window = parse_duration(*options.cpu, "--cpu", kLongestWait);
  if (options.cpu_hz) {
    request.cpu.hz = static_cast<int>(parse_count(*options.cpu_hz, "--cpu-hz", 1, kMaxCpuHz));
  }
  if (options.cpu_source) request.cpu.source = checked_source(*options.cpu_source);
  if (options.timeout) {
    request.timeout = parse_duration(*options.timeout, "--timeout", kLongestWait);
  }
  if (request.timeout == 0ns) request.timeout.reset();
  if (options.trace) {
    request.trace_window = parse_duration(*options.trace, "--trace", kLongestTrace);
  }
  request.injection = injection_of(options);
  request.collectors = select_collectors(options, request);
  for (const std::string& tag : options.tags) {
    const std::size_t equals = tag.find('=');
    if (equals == 0 || equals == std::string::npos) {
      throw BadInput{fmt::format("--tag: '{}' is not key=value; write one like env=prod", tag)};
    }
    request.tags[tag.substr(0, equals)] = tag.substr(equals + 1);
  }
  return request;
}

}  // namespace profpack
