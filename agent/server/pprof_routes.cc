// The routes that give profiles. Parameters, defaults and messages are Go's, and for `all`
// InfluxDB's, so that their clients work unchanged.
#include <fmt/format.h>

#include <algorithm>

#include "bad_input.h"
#include "gzip.h"
#include "profile_encoder.h"
#include "routes.h"
#include "server_limits.h"
#include "text_forms.h"
#include "units.h"

namespace profpack {
namespace {

constexpr Duration kDefaultProfileWindow = 30s;

std::optional<std::int64_t> parse_integer(std::string_view text) {
  return parse_number<std::int64_t>(text.substr(text.starts_with('+') ? 1 : 0));
}

Duration whole_seconds(std::int64_t count) {
  constexpr std::int64_t kFarTooLong = 1'000'000'000;
  return 1s * std::clamp(count, -kFarTooLong, kFarTooLong);
}

// Nomad's client always sends seconds=0, so that counts as absent.
std::optional<std::string> unless_zero(std::optional<std::string> seconds) {
  return seconds && parse_integer(*seconds) == 0 ? std::nullopt : std::move(seconds);
}

RawProfile collect_one(const Call& call, const std::shared_ptr<Session>& session,
                       const Collector& collector, Duration window = {}) {
  Outcome outcome =
      std::move(call.capture(session, {.collectors = {&collector}, .cpu_window = window}, call.stop)
                    .outcomes.front());
  if (!outcome.profile) throw Unavailable{outcome.why_not};
  return std::move(*outcome.profile);
}

EncodedProfile encode(const Call& call, const RawProfile& raw) {
  Symbolizer symbolizer{call.agent.symbols};
  return encode_profile(raw, symbolizer);
}

HttpResponse binary(const Call& call, const RawProfile& raw, std::string_view file_name) {
  return HttpResponse::attachment(gzip(encode(call, raw).message.SerializeAsString()), file_name);
}

// Encoding sums equal stacks and drops zeros, so a difference is just the first with its sign
// turned.
RawProfile collect_delta(const Call& call, const std::shared_ptr<Session>& session,
                         const Collector& collector, Duration gap) {
  RawProfile before = collect_one(call, session, collector);
  const bool is_whole = sleep_for(call.stop, gap);
  RawProfile delta = collect_one(call, session, collector);
  delta.shape.duration = delta.shape.time - before.shape.time;
  for (RawSample& sample : before.samples) {
    for (std::int64_t& value : sample.values) value = -std::max(value, -INT64_MAX);
    delta.samples.push_back(std::move(sample));
  }
  if (!is_whole)
    delta.gaps.push_back({"cancelled after " + about_duration(delta.shape.duration), "ask again"});
  return delta;
}

Duration trace_window_of_all(const Query& query) {
  const auto text = query.last("trace");
  if (!text) return 0s;
  const auto window = parse_go_duration(*text);
  if (!window)
    throw BadInput{fmt::format("could not parse supplied duration for trace {:?}", *text)};
  if (*window < 0s) throw BadInput{"negative trace durations not allowed"};
  if (*window > limits::kTrace) throw BadInput{"cannot trace for longer than 45s"};
  return *window;
}

// With `seconds`, any value of `cpu` only turns the profile on.
Duration cpu_window_of_all(const Query& query) {
  const auto text = query.last("cpu");
  if (!text) return 0s;
  std::optional<Duration> window = parse_go_duration(*text);
  if (const auto seconds = unless_zero(query.last("seconds"))) {
    const auto count = parse_integer(*seconds);
    window = count ? std::optional{whole_seconds(*count)} : std::nullopt;
  }
  if (!window)
    throw BadInput{fmt::format("could not parse supplied duration for cpu profile {:?}", *text)};
  return std::max<Duration>(*window, 0s);
}

}  // namespace

HttpResponse pprof_all(const Call& call) {
  const bool wants_trace = trace_window_of_all(call.query) > 0s;
  const Duration window = cpu_window_of_all(call.query);
  return call.bundle(
      call.target,
      make_request({.only = call.query.all("only"), .skip = call.query.all("skip")}, window), "",
      wants_trace);
}

HttpResponse pprof_profile(const Call& call) {
  const std::int64_t seconds = parse_integer(call.query.first("seconds").value_or("")).value_or(0);
  const CaptureSlots::Slot slot{call.agent.slots, call.request.caller, "", call.stop};
  const auto session = call.agent.targets.open(call.request.caller, call.target);
  try {
    return binary(call,
                  collect_one(call, session, *find_collector("cpu"),
                              seconds > 0 ? whole_seconds(seconds) : kDefaultProfileWindow),
                  "profile");
  } catch (const Forbidden&) {
    throw;
  } catch (const Unavailable& error) {
    throw HttpError{500, fmt::format("Could not enable CPU profiling: {}", error.what())};
  }
}

HttpResponse pprof_trace(const Call& call) {
  call.agent.targets.open(call.request.caller, call.target);
  throw HttpError{500, fmt::format("Could not enable tracing: {}", Unavailable{no_trace()}.what())};
}

HttpResponse pprof_lookup(const Call& call) {
  const Collector* collector = find_collector(call.rest);
  if (collector == nullptr || collector->name == "cpu") throw HttpError{404, "Unknown profile"};
  const std::int64_t debug = parse_integer(call.query.first("debug").value_or("")).value_or(0);
  Duration gap{};
  if (const auto seconds = unless_zero(call.query.first("seconds")); seconds && !seconds->empty()) {
    gap = whole_seconds(parse_integer(*seconds).value_or(0));
    if (gap <= 0s) throw BadInput{R"(invalid value for "seconds" - must be a positive integer)"};
    if (debug != 0) throw BadInput{"seconds and debug params are incompatible"};
    check_window(gap);
  }

  const CaptureSlots::Slot slot{call.agent.slots, call.request.caller, "", call.stop};
  const auto session = call.agent.targets.open(call.request.caller, call.target);
  if (gap > 0s)
    return binary(call, collect_delta(call, session, *collector, gap),
                  fmt::format("{}-delta", call.rest));
  const RawProfile raw = collect_one(call, session, *collector);
  if (debug == 0) return binary(call, raw, call.rest);

  const EncodedProfile encoded = encode(call, raw);
  const bool is_dump = debug >= 2 && collector->name == "goroutine";
  std::string text =
      is_dump ? to_thread_dump(encoded.message, encoded.function_offsets)
              : to_legacy_text(collector->name, encoded.message, encoded.function_offsets);
  for (const std::int64_t comment : encoded.message.comment()) {
    text += fmt::format("# {}\n", encoded.message.string_table(static_cast<int>(comment)));
  }
  return HttpResponse::text(std::move(text));
}

// The first argument may hold the others too, where a server has rewritten its title.
HttpResponse pprof_cmdline(const Call& call) {
  const auto session = call.agent.targets.open(call.request.caller, call.target);
  Member& root = session->tree().root();
  const auto process = root.process();
  std::string arguments =
      process ? read_file_at(process->folder(), process->path_of("cmdline")).value_or("") : "";
  if (!root.is_still_admitted()) throw Forbidden{gained_privileges()};
  arguments.erase(arguments.find_last_not_of('\0') + 1);
  if (call.agent.policy.with_args) return HttpResponse::text(std::move(arguments));
  const std::string program = arguments.substr(0, arguments.find('\0'));
  return HttpResponse::text(
      program.empty() || program.find(' ') != std::string::npos ? root.label().name : program);
}

}  // namespace profpack
