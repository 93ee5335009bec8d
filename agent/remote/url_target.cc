#include "agent/remote/url_target.h"

#include <fmt/format.h>
#include <strings.h>

#include <algorithm>

#include "agent/bundle/foreign_frames.h"
#include "agent/bundle/profile_parser.h"
#include "agent/capture/attachments.h"
#include "agent/findings/finding.h"
#include "agent/formats/gzip.h"
#include "agent/formats/message_text.h"
#include "agent/privacy/anonymize.h"
#include "agent/privacy/masking.h"
#include "agent/remote/http_client.h"
#include "agent/remote/remote_symbols.h"
#include "collectors/base/text.h"
#include "collectors/profiles/outcome.h"

namespace profpack {
namespace {

using std::chrono::system_clock;

constexpr std::size_t kMostTraceBytes = 256U << 20;
constexpr std::size_t kMostCommandLineBytes = 2U << 20;

// Where the routes may be, the likeliest first. Each ends in a slash.
std::vector<std::string> prefixes_for(std::string path) {
  constexpr std::string_view kFolder = "/pprof/";
  if (!path.ends_with('/')) path += '/';
  if (const std::size_t at = path.rfind(kFolder); at != std::string::npos) {
    return {path.substr(0, at + kFolder.size())};
  }
  return {path + "debug/pprof/", path + "pprof/", path};
}

class UrlCapture {
 public:
  UrlCapture(const UrlTarget& target, const Request& request, std::stop_token stop)
      : request_(request),
        stop_(std::move(stop)),
        client_(target, [this] { return is_cancelled(); }) {
    describe_request(target);
    try {
      prefix_ = find_prefix();
    } catch (const NoReply& error) {
      if (!is_cancelled()) {
        throw std::runtime_error{fmt::format(
            "cannot reach {}: {}; {}", printable(target.unix_socket.value_or(public_url(target))),
            error.obstacle.reason, error.obstacle.remedy)};
      }
    }
  }

  Contents run() && {
    for (const ProfileKind* wanted : request_.collectors) {
      const ProfileKind& kind = *wanted;
      // Only a profpack agent has wall and resident, and each would take another window.
      const bool is_rare = kind.is_optional() || !kind.counts_for_strict;
      const bool is_optional = is_rare && !request_.names_collectors;
      // Of the optional profiles, only gperftools' protocol has one.
      if (is_optional && (kind.name != "growth" || prefix_.ends_with("/debug/pprof/"))) continue;
      manifest::Profile entry = collect(kind);
      if (!is_optional || entry.status() != "unavailable") *manifest().add_profiles() = entry;
    }
    name_profiles();
    if (request_.with_args) read_arguments();
    manifest().set_end(utc_text(system_clock::now()));
    manifest().set_cancelled(is_cancelled());
    make_printable(manifest());
    add_profile_findings(contents_);
    attach(contents_, request_.attachments);
    if (request_.anonymizes) anonymize(contents_, {.hosts = {client_.url().host}});
    return std::move(contents_);
  }

 private:
  manifest::Manifest& manifest() { return contents_.manifest; }

  [[nodiscard]] bool is_cancelled() const {
    return stop_.stop_requested() ||
           (request_.timeout && Clock::now() - start_ >= *request_.timeout);
  }

  void describe_request(const UrlTarget& target) {
    const ServerUrl& url = client_.url();
    const bool is_local = target.unix_socket || url.host == "localhost" ||
                          url.host == "127.0.0.1" || url.host == "[::1]";
    const bool is_v6 = url.host.starts_with('[');
    if (!is_local) manifest().set_host(is_v6 ? url.host.substr(1, url.host.size() - 2) : url.host);
    manifest().mutable_stops()->set_count(0);
    manifest().add_processes()->set_name(url.host + ":" + url.port);
    if (request_.cpu.hz != CpuSettings{}.hz || request_.cpu.source != CpuSettings{}.source) {
      manifest().add_notes("--cpu-hz and --cpu-source were not used: a server samples itself");
    }
  }

  // Throws NoReply if the server never answers. `symbol` is tried first, as the cheapest route.
  std::string find_prefix() {
    const std::vector<std::string> prefixes = prefixes_for(client_.url().path);
    bool has_answered = false;
    for (const std::string route : {"symbol", "heap"}) {
      for (const std::string& prefix : prefixes) {
        try {
          const RemoteReply reply = client_.fetch({.path = prefix + route});
          has_answered = true;
          const bool fits =
              route == "symbol" ? reply.body.starts_with("num_symbols") : !reply.is_web_page();
          has_found_routes_ = reply.status == 200 && fits;
          if (has_found_routes_) return prefix;
        } catch (const NoReply& error) {
          if (error.has_begun || has_answered) return prefix;
          throw;
        }
        if (prefixes.size() == 1) return prefix;
      }
    }
    return prefixes.front();
  }

  [[nodiscard]] RemoteRequest request_for(const ProfileKind& kind) const {
    RemoteRequest request{.path = prefix_ + std::string{kind.route}};
    if (kind.span == ProfileKind::Span::kCpuWindow) {
      request.window = std::chrono::ceil<std::chrono::seconds>(request_.cpu_window);
      request.query = fmt::format("seconds={}", request.window / 1s);
    } else if (kind.span == ProfileKind::Span::kTraceWindow) {
      request.window = request_.trace_window;
      request.query =
          fmt::format("seconds={:f}", std::chrono::duration<double>{request.window}.count());
      request.most_bytes = kMostTraceBytes;
    }
    return request;
  }

  manifest::Profile collect(const ProfileKind& kind) {
    manifest::Profile entry;
    entry.set_name(std::string{kind.name});
    const auto start = Clock::now();
    try {
      fetch_profile(request_for(kind), entry);
    } catch (const NoReply& error) {
      set_trouble(entry, "failed", error.obstacle);
    } catch (const std::runtime_error& error) {
      set_trouble(entry, "failed",
                  {fmt::format("the reply cannot be read: {}", error.what()),
                   "look at it with curl, or leave it out with --skip " + entry.name()});
    }
    entry.set_collect_ms(static_cast<std::uint32_t>((Clock::now() - start) / 1ms));
    return entry;
  }

  void fetch_profile(const RemoteRequest& request, manifest::Profile& entry) {
    if (request.window > 0ns && is_cancelled()) {
      throw NoReply{{"cancelled before its window began", "let the capture finish"}, false};
    }
    const ProfileKind kind = kind_named(entry.name());
    const auto start = Clock::now();
    RemoteReply reply = client_.fetch(request);
    if (reply.status == 404 && kind.format == ProfileKind::Format::kMutex) {
      reply = client_.fetch({.path = prefix_ + "contention"});  // gperftools' name for it
    }
    const Duration elapsed = Clock::now() - start;
    if (reply.status != 200 || reply.is_web_page()) {
      Obstacle obstacle = client_.explain(reply);
      if (reply.status == 404 && has_found_routes_) {
        obstacle.remedy =
            "this server has no such profile; leave it out with --skip " + entry.name();
      }
      set_trouble(entry, reply.status == 404 ? "unavailable" : "failed", obstacle);
      return;
    }
    StoredProfile stored = decode(std::move(reply.body), std::min(elapsed, request.window), entry);
    contents_.profiles[entry.name()] = std::move(stored);
    entry.set_source("url");
    entry.set_covers(request.window > 0ns                       ? "window"
                     : kind.span == ProfileKind::Span::kInstant ? "instant"
                                                                : "since_start");
    if (elapsed < request.window && is_cancelled()) {
      set_trouble(entry, "partial", early_end(elapsed, false));
    }
  }

  StoredProfile decode(std::string bytes, Duration window, manifest::Profile& entry) {
    StoredProfile stored{.time = system_clock::now()};
    entry.set_status("ok");
    if (is_timeline(entry.name())) {
      if (is_go_trace(bytes)) {
        manifest().add_notes("the trace is Go's own, and not gzipped; open it with: go tool trace");
      } else if (!is_gzip(bytes)) {
        throw Malformed{"it is no trace"};
      }
      stored.opaque = std::move(bytes);
      return stored;
    }
    ParsedProfile parsed = parse_profile(bytes, quotas_);
    if (!parsed.gap.empty()) set_trouble(entry, "partial", {parsed.gap, "capture again"});
    if (!parsed.note.empty()) manifest().add_notes(entry.name() + ": " + parsed.note);
    if (parsed.message.time_nanos() == 0) {  // the older forms tell no time
      parsed.message.set_time_nanos(Duration{stored.time.time_since_epoch() - window}.count());
      if (window > 0ns) parsed.message.set_duration_nanos(window.count());
    }
    note_if_off(entry.name(), parsed.message);
    stored.message = std::move(parsed.message);
    return stored;
  }

  // A profile that is off looks just like one that found nothing.
  void note_if_off(const std::string& name, const pprof::Profile& profile) {
    using enum ProfileKind::Format;
    const ProfileKind::Format format = kind_named(name).format;
    if (!profile.sample().empty() || (format != kContention && format != kMutex)) return;
    manifest().add_notes(fmt::format(
        "{} is empty, which may only mean that it is off; Go records it after {}", name,
        format == kMutex ? "runtime.SetMutexProfileFraction" : "runtime.SetBlockProfileRate"));
  }

  // Runs after all profiles are fetched, so that they lie close together in time.
  void name_profiles() {
    RemoteSymbols symbols{client_, prefix_ + "symbol"};
    for (manifest::Profile& entry : *manifest().mutable_profiles()) {
      if (pprof::Profile* message = message_of(contents_, entry.name())) {
        symbols.name(*message);
        finish_profile(*message, entry);
      }
    }
    if (const auto& trouble = symbols.trouble()) {
      manifest().add_notes("some frames have no name, because of the symbol route: " + *trouble);
    }
  }

  // Go separates the arguments with NULs, and gperftools with line breaks.
  void read_arguments() {
    try {
      RemoteReply reply =
          client_.fetch({.path = prefix_ + "cmdline", .most_bytes = kMostCommandLineBytes});
      if (reply.status != 200 || reply.is_web_page()) throw NoReply{client_.explain(reply), true};
      if (reply.body.find('\0') == std::string::npos) std::ranges::replace(reply.body, '\n', '\0');
      for (const std::string& argument : masked_arguments(split_arguments(reply.body))) {
        manifest().mutable_processes(0)->add_args(printable(argument));
      }
    } catch (const NoReply& error) {
      manifest().add_notes(fmt::format("the arguments are missing: {}", error.what()));
    }
  }

  const Request& request_;
  std::stop_token stop_;
  Clock::time_point start_ = Clock::now();
  HttpClient client_;
  std::string prefix_ = prefixes_for(client_.url().path).front();
  bool has_found_routes_ = false;
  ProfileQuotas quotas_;
  Contents contents_{new_manifest(system_clock::now(), request_.tags)};
};

}  // namespace

bool is_url(std::string_view target) {
  const std::string start{target.substr(0, 8)};
  return strncasecmp(start.c_str(), "http://", 7) == 0 ||
         strcasecmp(start.c_str(), "https://") == 0;
}

std::string public_url(const UrlTarget& target) {
  const ServerUrl url = HttpClient{target, {}}.url();
  return printable(url.origin() + (url.path == "/" ? "" : url.path));
}

Contents capture_url(const UrlTarget& target, const Request& request, std::stop_token stop) {
  return UrlCapture{target, request, std::move(stop)}.run();
}

}  // namespace profpack
