// /debug/pprof/: laid out as Go's, since scripts read its table.
#include <fmt/format.h>

#include <array>
#include <map>

#include "agent/server/routes.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

struct Entry {
  std::string_view name;
  std::string_view description;
};

constexpr std::array kEntries{
    Entry{"allocs", "Where memory has been allocated, sampled by bytes."},
    Entry{"block", "Stacks that waited on locks, conditions and the like."},
    Entry{"cmdline", "The program's name, and its arguments if the agent allows that."},
    Entry{"goroutine", "Every thread's stack. debug=2 gives a dump to read."},
    Entry{"heap", "Where the memory that is still in use was allocated."},
    Entry{"mutex", "Stacks that held a lock while others waited for it."},
    Entry{"profile", "Where CPU time goes. seconds sets the window, 30 by default."},
    Entry{"symbol", "Names for addresses, as in symbol?0x401136+0x401200."},
    Entry{"threadcreate", "Stacks that started threads."},
    Entry{"trace", "A timeline for Perfetto. seconds sets its length, 1 by default."},
};

std::string as_html(std::string_view text) {
  std::string html;
  for (const char letter : printable(text)) {
    const bool is_markup = std::string_view{"<>&\"'"}.find(letter) != std::string_view::npos;
    html += is_markup ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
  }
  return html;
}

struct Census {
  std::map<std::string_view, std::size_t> counts;
  std::string problem;
};

// Threads for the two profiles of threads, and records for the others.
Census take_census(ProcessTree& tree) {
  Census census;
  tree.refresh();
  for (const auto& live : tree.live_members()) {
    census.counts["goroutine"] += live.process->threads().size();
    try {
      const auto snapshot = live.member->read_probe();
      ++census.counts["threadcreate"];
      for (const ProbeSite& site : snapshot->sites) {
        switch (site.key.kind) {
          case region::SiteKind::kHeap: census.counts["allocs"] = ++census.counts["heap"]; break;
          case region::SiteKind::kBlock: ++census.counts["block"]; break;
          case region::SiteKind::kMutex: ++census.counts["mutex"]; break;
          case region::SiteKind::kTcmalloc: ++census.counts["tcmalloc"]; break;
          case region::SiteKind::kGrowth: ++census.counts["growth"]; break;
          case region::SiteKind::kThread:
            census.counts["threadcreate"] +=
                site.counters[region::kLiveThreads] + site.counters[region::kEndedThreads];
        }
      }
    } catch (const Unavailable& error) {
      if (live.member.get() == &tree.root()) census.problem = error.what();
    }
  }
  return census;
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
  Census census = take_census(session->tree());
  if (!session->tree().root().is_still_admitted()) throw Forbidden{gained_privileges()};
  const ProcessLabel root = session->tree().root().label();

  std::string html = fmt::format("<p>{}, pid {}</p>\n", as_html(root.name), root.pid);
  if (!census.problem.empty()) {
    html += fmt::format("<p>There is no heap or allocs, and block and mutex need seconds: {}</p>\n",
                        as_html(census.problem));
  }
  html += "<table>\n<thead><td>Count</td><td>Profile</td></thead>\n";
  for (const Entry& entry : kEntries) {
    html += fmt::format("<tr><td>{0}</td><td><a href='{1}?debug=1'>{1}</a></td></tr>\n",
                        census.counts[entry.name], entry.name);
  }
  html +=
      "</table>\n<p><a href=\"goroutine?debug=2\">full goroutine stack dump</a></p>\n"
      "<p><a href=\"all?cpu=10s\">all profiles in one bundle, with 10 s of CPU</a></p>\n<ul>\n";
  for (const Entry& entry : kEntries) {
    html += fmt::format("<li><b>{}</b>: {}</li>\n", entry.name, entry.description);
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
