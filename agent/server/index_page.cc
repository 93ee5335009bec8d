// /debug/pprof/: laid out as Go's, since scripts read its table.
#include <fmt/format.h>

#include <map>

#include "agent/report/markup.h"
#include "agent/server/routes.h"

namespace profpack {
namespace {

constexpr const char* kPageStart =
    "<!DOCTYPE html>\n<html>\n<head>\n<title>/debug/pprof/</title>\n</head>\n<body>\n"
    "<h1>/debug/pprof/</h1>\n";
constexpr const char* kPageEnd = "</body>\n</html>\n";

struct Counts {
  std::size_t threads = 0;
  std::map<region::SiteKind, std::size_t> sites;  // for kThread, the threads created
  std::string problem;
};

Counts count_in(ProcessTree& tree) {
  Counts counts;
  tree.refresh();
  for (const auto& live : tree.live_members()) {
    counts.threads += live.process->threads().size();
    try {
      const auto snapshot = live.member->read_probe();
      ++counts.sites[region::SiteKind::kThread];
      for (const ProbeSite& site : snapshot->sites) {
        const auto threads =
            site.counters[region::kLiveThreads] + site.counters[region::kEndedThreads];
        counts.sites[site.key.kind] += site.key.kind == region::SiteKind::kThread ? threads : 1;
      }
    } catch (const Unavailable& error) {
      if (live.member.get() == &tree.root()) counts.problem = error.what();
    }
  }
  return counts;
}

struct Entry {
  std::string_view description;
  std::size_t count = 0;
};

std::map<std::string_view, Entry> entries_by_route(Counts& counts, bool has_history) {
  std::map<std::string_view, Entry> entries{
      {"cmdline", {"The program's name, and its arguments if the agent allows that."}},
      {"symbol", {"Names for addresses, as in symbol?0x401136+0x401200."}}};
  for (const ProfileKind& kind : profile_kinds()) {
    if (kind.is_optional() && (!has_history || kind.span != ProfileKind::Span::kPast)) continue;
    const std::size_t threads = kind.span == ProfileKind::Span::kInstant ? counts.threads : 0;
    entries[kind.route] = {kind.description, kind.sites ? counts.sites[*kind.sites] : threads};
  }
  return entries;
}

std::string list_of_profiles(const Call& call) {
  const CaptureSlots::Slot slot{call.agent.slots, call.request.caller, "", call.stop};
  const auto session = call.agent.targets.open(call.request.caller, call.target);
  Counts counts = count_in(session->tree());
  const auto entries = entries_by_route(counts, call.history_of(*session) != nullptr);
  if (!session->tree().root().is_still_admitted()) throw Forbidden{gained_privileges()};
  const ProcessLabel root = session->tree().root().label();

  std::string html = Markup{"<p>{}, pid {}</p>\n", root.name, root.pid}.html();
  if (!counts.problem.empty()) {
    html += Markup{"<p>There is no heap or allocs, and block and mutex need seconds: {}</p>\n",
                   counts.problem}
                .html();
  }
  html += "<table>\n<thead><td>Count</td><td>Profile</td></thead>\n";
  for (const auto& [route, entry] : entries) {
    html += fmt::format("<tr><td>{0}</td><td><a href='{1}?debug=1'>{1}</a></td></tr>\n",
                        entry.count, route);
  }
  html +=
      "</table>\n<p><a href=\"goroutine?debug=2\">full goroutine stack dump</a></p>\n"
      "<p><a href=\"all?cpu=10s\">all profiles in one bundle, with 10 s of CPU</a></p>\n<ul>\n";
  for (const auto& [route, entry] : entries) {
    html += fmt::format("<li><b>{}</b>: {}</li>\n", route, entry.description);
  }
  return html + "</ul>\n";
}

}  // namespace

HttpResponse pprof_index(const Call& call) {
  const bool has_target = call.target.is_given() || call.agent.targets.has_served_target();
  const std::string body =
      has_target ? list_of_profiles(call)
                 : "<p>This agent has no target of its own. Ask for one of your processes at "
                   "<code>/pid/PID/debug/pprof/</code>.</p>\n";
  return {200, {{"Content-Type", "text/html; charset=utf-8"}}, kPageStart + body + kPageEnd};
}

}  // namespace profpack
