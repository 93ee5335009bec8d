#include "agent/report/graph_links.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "agent/net/server_url.h"
#include "agent/report/call_site.h"
#include "collectors/base/text.h"
#include "collectors/model/wall.h"

namespace profpack {
namespace {

constexpr std::size_t kMostFunctions = 8;

// Where a kind of finding is seen. The first row that fits counts.
struct Source {
  std::string_view kind;
  std::array<std::string_view, 2> profiles;  // the better first
  std::string_view words;                    // that the finding's text must have
  std::string_view state;                    // of the threads
};

constexpr std::array kSources{
    Source{"hot_path", {"cpu"}},
    Source{"hot_program", {"cpu"}},
    Source{"spinning_thread", {"cpu", "goroutine"}},
    Source{"busy_loop", {"cpu", "goroutine"}},
    Source{"cpu_throttled", {"cpu"}},
    Source{"lock_contention", {"block"}, "no one holder"},
    Source{"lock_contention", {"mutex"}},
    Source{"waiting", {"wall"}, "for a CPU:", wall::kRunnable},
    Source{"waiting", {"wall"}, "", wall::kBlocked},
    Source{"recent_spike", {"recent"}},
    Source{"heap_sites", {"heap", "allocs"}},
    Source{"heap_growth", {"heap", "allocs"}},
    Source{"resident_growth", {"resident"}},
    Source{"memory_growth", {"resident", "heap"}},
    Source{"memory_limit", {"heap", "resident"}},
    Source{"fragmentation", {"heap", "resident"}},
    Source{"odd_host", {"cpu"}, " hosts in CPU:"},
    Source{"odd_host", {"heap"}, " hosts in live heap:"},
    Source{"odd_host", {"goroutine"}, " hosts in threads:"},
};

// Any other finding that has stacks, such as a crash or a deadlock, has them from threads.
constexpr Source kThreads{.profiles{"goroutine"}};

const Source& source_of(const manifest::Finding& finding) {
  const auto* found = std::ranges::find_if(kSources, [&](const Source& source) {
    return source.kind == finding.kind() && finding.text().find(source.words) != std::string::npos;
  });
  return found != kSources.end() ? *found : kThreads;
}

// The function that it names, or else the sites of its stacks.
std::vector<std::string> functions_of(const manifest::Finding& finding) {
  if (finding.has_sentence()) return {short_name(FrameLine{finding.sentence().function()}.name)};
  std::vector<std::string> sites;
  for (const auto& evidence : finding.evidence()) {
    if (evidence.stack().empty() || sites.size() == kMostFunctions) continue;
    std::string site = site_of(StackLines{evidence});
    if (std::ranges::count(sites, site) == 0) sites.push_back(std::move(site));
  }
  return sites;
}

bool has_function(const Stacks& stacks, const std::string& name) {
  return std::ranges::any_of(stacks.functions, [&](const Stacks::Function& function) {
    return short_name(function.name) == name;
  });
}

// Whether a filter by that label would leave some samples, but not all.
bool narrows(const Stacks& stacks, std::string_view key, std::string_view value) {
  const auto count = std::ranges::count_if(
      stacks.samples, [&](const auto& sample) { return stacks.label(sample, key) == value; });
  return !value.empty() && count > 0 && count < std::ssize(stacks.samples);
}

// "41-39", of "spike: from 41 to 39 s ago ..."; "5-0", of "spike: in the last 5 s ...".
std::string range_in(std::string_view text) {
  take_word(text, ":");
  std::array<std::string_view, 4> words;
  for (std::string_view& word : words) word = take_word(text, ": ");
  return words[0] == "from" ? fmt::format("{}-{}", words[1], words[3])
                            : fmt::format("{}-0", words[3]);
}

ViewSettings settings_for(const manifest::Finding& finding, const Source& source,
                          const PageProfile& profile) {
  const Stacks& stacks = profile.stacks;
  ViewSettings settings;
  if (stacks.column_named("inuse_space")) settings.emplace_back("value", "inuse_space");
  if (profile.timeline) settings.emplace_back("range", range_in(finding.text()));
  if (narrows(stacks, "host", finding.host())) settings.emplace_back("by.host", finding.host());
  if (narrows(stacks, "state", source.state)) settings.emplace_back("by.state", source.state);
  // The threads of a deadlock may be in several processes.
  const bool is_of_one = finding.has_sentence() || &source != &kThreads;
  const std::string pid = finding.has_pid() && is_of_one ? std::to_string(finding.pid()) : "";
  if (narrows(stacks, "pid", pid)) settings.emplace_back("id.process", pid);
  const auto program = std::ranges::find_if(stacks.labels, [&](const Stacks::Label& label) {
    return label.key == "process" &&
           finding.text().starts_with("busiest program: " + label.value + " has ");
  });
  if (program != stacks.labels.end()) settings.emplace_back("by.process", program->value);
  return settings;
}

}  // namespace

Markup graph_link(const PageProfile& profile, std::span<const std::string> functions,
                  ViewSettings settings) {
  if (!functions.empty()) {
    settings.emplace_back("search", '"' + join(functions, "\" \"") + '"');
    settings.emplace_back("only", "yes");
    settings.emplace_back("zoom", "matches");
  }
  Markup address{"#profile={}", percent_encoded(profile.name)};
  for (const auto& [key, value] : settings) {
    address.add("&amp;{}={}", key, Markup::preformatted(percent_encoded(value)));
  }
  return Markup{R"(<a class="graph-link scripted" href="{}">Show in {}</a>)", address,
                profile.name};
}

Markup graph_link(const manifest::Finding& finding, std::span<const PageProfile> profiles) {
  const Source& source = source_of(finding);
  const std::vector<std::string> named = functions_of(finding);
  if (named.empty() && &source == &kThreads) return {};
  for (const std::string_view name : source.profiles) {
    const auto profile = std::ranges::find(profiles, name, &PageProfile::name);
    if (profile == profiles.end() || profile->stacks.samples.empty()) continue;
    std::vector<std::string> shown = named;
    std::erase_if(shown, [&](const auto& each) { return !has_function(profile->stacks, each); });
    if (shown.empty() && !named.empty()) continue;
    return graph_link(*profile, shown, settings_for(finding, source, *profile));
  }
  return {};
}

}  // namespace profpack
