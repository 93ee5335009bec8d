// The routes that give profiles. Parameters, defaults and messages are Go's, and for `all`
// InfluxDB's, so that their clients work unchanged.
#include <fmt/format.h>

#include <algorithm>

#include "agent/capture/request.h"
#include "agent/encoding/profile_encoder.h"
#include "agent/formats/text_forms.h"
#include "agent/privacy/masking.h"
#include "agent/server/routes.h"
#include "collectors/base/obstacle.h"
#include "collectors/base/units.h"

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

HttpResponse binary(const Call& call, const RawProfile& raw, std::string_view file_name) {
  return HttpResponse::attachment(profile_file(raw, call.agent.symbols), file_name);
}

std::map<pid_t, std::shared_ptr<const ProbeRegion>> regions_of(const ProcessTree& tree) {
  std::map<pid_t, std::shared_ptr<const ProbeRegion>> regions;
  for (const auto& live : tree.live_members()) {
    if (live.member->has_region()) regions[live.member->pid()] = live.member->region();
  }
  return regions;
}

std::size_t bytes_held_by(const RawProfile& profile) {
  std::size_t bytes = profile.samples.capacity() * sizeof(RawSample);
  for (const RawSample& sample : profile.samples) {
    const std::size_t frames =
        sample.stack.frames.capacity() + (sample.creator ? sample.creator->frames.capacity() : 0);
    bytes += frames * sizeof(Frame) + sample.values.capacity() * sizeof(std::int64_t) +
             sample.labels.capacity() * sizeof(Label);
  }
  for (const auto& [path, file] : profile.attachments) bytes += file.size();
  return bytes;
}

// Encoding sums equal stacks and drops zeros, so a difference is the second reading followed by
// the first, negated.
RawProfile collect_delta(const Call& call, const CaptureSlots::Slot& slot,
                         const std::shared_ptr<Session>& session, const ProfileKind& kind,
                         Duration gap) {
  // Without the probe there are no totals to subtract, but waits can be estimated over the gap.
  session->tree().refresh();
  if (kind.has_estimate && !session->tree().root().has_region()) {
    return call.collect(session, kind, gap);
  }
  const auto pin = session->tree().catalog().pin();  // or a recorder would forget ended children
  slot.await_turn();
  call.agent.baselines.check(call.request.caller);
  const auto regions = regions_of(session->tree());
  RawProfile before = call.collect(session, kind);
  const auto room = call.agent.baselines.take(call.request.caller, bytes_held_by(before));
  slot.end_turn();
  const bool is_whole = sleep_for(call.stop, gap);
  slot.await_closing_turn();
  RawProfile delta = call.collect(session, kind);
  delta.shape.duration = delta.shape.time - before.shape.time;
  for (Obstacle& earlier : before.gaps) add_gap(delta, std::move(earlier));
  for (const auto& [pid, region] : regions_of(session->tree())) {
    const auto was = regions.find(pid);
    if (kind.span != ProfileKind::Span::kTotals || was == regions.end() ||
        was->second->identity() == region->identity())
      continue;
    before.forget({pid});
    add_gap(delta, {fmt::format("pid {} called exec, and its figures count from there", pid),
                    "ask again"});
  }
  for (RawSample& sample : before.samples) {
    for (std::int64_t& value : sample.values) value = -std::max(value, -INT64_MAX);
    delta.samples.push_back(std::move(sample));
  }
  if (!is_whole) {
    delta.gaps.push_back({"cancelled after " + about_duration(delta.shape.duration), "ask again"});
  }
  return delta;
}

HttpResponse over_window(const Call& call, const ProfileKind& kind, Duration window,
                         std::string_view on_failure) {
  const CaptureSlots::Slot slot{call.agent.slots, call.request.caller, "", call.stop};
  const auto session = call.agent.targets.open(call.request.caller, call.target);
  try {
    const RawProfile raw = call.collect(session, kind, window);
    return binary(call, raw, raw.trace ? "trace" : "profile");
  } catch (const Forbidden&) {
    throw;
  } catch (const Unavailable& error) {
    throw HttpError{500, fmt::format("{}: {}", on_failure, error.what())};
  }
}

Duration window_in(const Query& query) {
  const std::int64_t seconds = parse_integer(query.first("seconds").value_or("")).value_or(0);
  return seconds > 0 ? whole_seconds(seconds) : kDefaultProfileWindow;
}

Duration trace_window_of_all(const Query& query) {
  const auto text = query.last("trace");
  if (!text) return 0s;
  const auto window = parse_go_duration(*text);
  if (!window) {
    throw BadInput{fmt::format("could not parse supplied duration for trace {:?}", *text)};
  }
  if (*window < 0s) throw BadInput{"negative trace durations not allowed"};
  check_trace_window(*window);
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
  if (!window) {
    throw BadInput{fmt::format("could not parse supplied duration for cpu profile {:?}", *text)};
  }
  return std::max<Duration>(*window, 0s);
}

}  // namespace

HttpResponse pprof_all(const Call& call) {
  const Duration trace_window = trace_window_of_all(call.query);
  const RequestOptions options{.only = call.query.all("only"), .skip = call.query.all("skip")};
  return call.bundle(call.target,
                     make_request(options, cpu_window_of_all(call.query), trace_window), "");
}

HttpResponse pprof_profile(const Call& call) {
  return over_window(call, *find_profile_kind("cpu"), window_in(call.query),
                     "Could not enable CPU profiling");
}

HttpResponse pprof_trace(const Call& call) {
  const Duration window =
      parse_go_duration(call.query.first("seconds").value_or("") + "s").value_or(0s);
  return over_window(call, *find_profile_kind("trace"), window > 0s ? window : 1s,
                     "Could not enable tracing");
}

HttpResponse pprof_lookup(const Call& call) {
  const ProfileKind* kind = find_profile_kind(call.rest);
  if (kind == nullptr || kind->route != kind->name) throw HttpError{404, "Unknown profile"};
  if (kind->has_window())
    return over_window(call, *kind, window_in(call.query), "Could not profile");
  const std::int64_t debug = parse_integer(call.query.first("debug").value_or("")).value_or(0);
  Duration gap{};
  if (const auto seconds = unless_zero(call.query.first("seconds")); seconds && !seconds->empty()) {
    gap = whole_seconds(parse_integer(*seconds).value_or(0));
    if (gap <= 0s) throw BadInput{R"(invalid value for "seconds" - must be a positive integer)"};
    if (debug != 0) throw BadInput{"seconds and debug params are incompatible"};
    if (kind->span == ProfileKind::Span::kPast) {
      throw BadInput{"recent takes no seconds; cut it by its label, as in -tagfocus=ago=1:10"};
    }
    check_window(gap);
  }

  const CaptureSlots::Slot slot{call.agent.slots, call.request.caller, "", call.stop};
  const auto session = call.agent.targets.open(call.request.caller, call.target);
  if (gap > 0s) {
    return binary(call, collect_delta(call, slot, session, *kind, gap),
                  fmt::format("{}-delta", call.rest));
  }
  slot.await_turn();
  const RawProfile raw = call.collect(session, *kind);
  if (debug == 0 || kind->has_length()) return binary(call, raw, call.rest);

  Symbolizer symbolizer{call.agent.symbols};
  if (debug >= 2 && kind->needs == ProfileKind::Needs::kStacks) {
    return HttpResponse::text(thread_dump_text(raw, symbolizer));
  }
  const EncodedProfile encoded = encode_profile(raw, symbolizer);
  std::string text = to_legacy_text(kind->name, *encoded.message, encoded.function_offsets);
  for (const std::int64_t comment : encoded.message->comment()) {
    text += fmt::format("# {}\n", encoded.message->string_table(static_cast<int>(comment)));
  }
  return HttpResponse::text(std::move(text));
}

// The first argument may hold the others too, where a server has rewritten its title.
HttpResponse pprof_cmdline(const Call& call) {
  const auto session = call.agent.targets.open(call.request.caller, call.target);
  Member& root = session->tree().root();
  const auto process = root.process();
  const std::string text =
      process ? read_file_at(process->folder(), process->path_of("cmdline")).value_or("") : "";
  if (!root.is_still_admitted()) throw Forbidden{gained_privileges()};
  const std::vector<std::string> arguments = masked_arguments(split_arguments(text));
  if (call.agent.policy.with_args) {
    return HttpResponse::text(join(arguments, std::string_view{"\0", 1}));
  }
  const std::string program = arguments.empty() ? "" : arguments.front();
  return HttpResponse::text(
      program.empty() || program.find(' ') != std::string::npos ? root.label().name : program);
}

}  // namespace profpack
