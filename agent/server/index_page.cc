// /debug/pprof/: laid out as Go's, since scripts read its table.
#include <fmt/format.h>

#include <map>

#include "agent/server/routes.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

std::string as_html(std::string_view text) {
  std::string html;
  for (const char letter : printable(text)) {
    const bool is_markup = std::string_view{"<>&\"'"}.find(letter) != std::string_view::npos;
    html += is_markup ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
  }
  return html;
}

struct Counts {
  std::size_t threads = 0;
  std::map<region::SiteKind, std::size_t> sites;  // of thread creation, the threads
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

std::map<std::string_view, Entry> entries_by_route(Counts& counts) {
  std::map<std::string_view, Entry> entries{
      {"cmdline", {"The program's name, and its arguments if the agent allows that."}},
      {"symbol", {"Names for addresses, as in symbol?0x401136+0x401200."}}};
  for (const ProfileKind& kind : profile_kinds()) {
    if (kind.is_optional()) continue;
    const std::size_t threads = kind.span == ProfileKind::Span::kInstant ? counts.threads : 0;
    entries[kind.route] = {kind.description, kind.sites ? counts.sites[*kind.sites] : threads};
  }
  return entries;
}

std::string page(std::string_view body) {
  return fmt::format(
      "<!DOCTYPE html>\n<html>\n<head>\n<title>/debug/pprof/</title>\n</head>\n<body>\n"
      "<h1>/debug/pprof/</h1>\n{}</body>\n</html>\n",
      body);
}

std::string list_of_profiles(const Call& call) {
  const CaptureSlots::Slot slot{call.agent.slots, call.request.caller, "", call.stop};
  const auto session = call.agent.targets.open(call.request.caller, call.target);
  Counts counts = count_in(session->tree());
  const auto entries = entries_by_route(counts);
  if (!session->tree().root().is_still_admitted()) throw Forbidden{gained_privileges()};
  const ProcessLabel root = session->tree().root().label();

  std::string html = fmt::format("<p>{}, pid {}</p>\n", as_html(root.name), root.pid);
  if (!counts.problem.empty()) {
    html += fmt::format("<p>There is no heap or allocs, and block and mutex need seconds: {}</p>\n",
                        as_html(counts.problem));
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
  return {
      200,
      {{"Content-Type", "text/html; charset=utf-8"}},
      page(has_target ? list_of_profiles(call)
                      : "<p>This agent has no target of its own. Ask for one of your processes at "
                        "<code>/pid/PID/debug/pprof/</code>.</p>\n")};
}

}  // namespace profpack
