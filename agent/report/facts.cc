#include "agent/report/facts.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "agent/report/wall_states.h"

namespace profpack {
namespace {

constexpr std::size_t kMostProfiles = 32;

// Empty if the value is.
std::string phrase(std::string_view before, const std::string& value, std::string_view after = "") {
  return value.empty() ? "" : fmt::format("{}{}{}", before, value, after);
}

bool has_missed_crash(const manifest::Manifest& manifest) {
  constexpr std::array kSignals{"SIGSEGV", "SIGBUS",  "SIGILL", "SIGFPE",
                                "SIGABRT", "SIGTRAP", "SIGSYS"};
  return std::ranges::count(kSignals, manifest.death().signal()) > 0 &&
         std::ranges::none_of(manifest.findings(), &manifest::Finding::has_crash);
}

std::string size_text(double bytes) { return bytes > 0 ? value_text(bytes, "bytes") : ""; }

bool is_utc_text(std::string_view time) {
  return time.size() == 20 && time[10] == 'T' && time.back() == 'Z';
}

std::vector<Fact> without_blanks(std::vector<Fact> facts) {
  std::erase_if(facts, [](const Fact& fact) { return fact.text.empty(); });
  return facts;
}

std::string stops_text(const manifest::Manifest& manifest) {
  if (!manifest.has_stops()) return "";
  if (manifest.stops().count() == 0) return "none";
  return fmt::format("{} by ptrace, the longest for {}", manifest.stops().count(),
                     value_text(manifest.stops().longest_us(), "microseconds"));
}

std::string tags_text(const manifest::Manifest& manifest) {
  std::vector<std::string> tags;
  for (const auto& [key, value] : manifest.tags()) tags.push_back(fmt::format("{}={}", key, value));
  std::ranges::sort(tags);
  return joined(tags);
}

std::string covers_text(const ShownProfile& profile) {
  const std::string& covers = profile.entry.covers();
  if (covers == "instant") return "at one instant";
  if (covers == "since_start") return "since the process started";
  if (covers == "between_bundles") return "between each process's first bundle and its last";
  if (covers == "since_watch") return "since the agent began to watch";
  if (covers == "since_attach") return "since the probe was attached";
  if (profile.duration_ns <= 0) return covers == "window" ? "over the window" : covers;
  const auto duration = static_cast<double>(profile.duration_ns);
  std::string over = "over " + value_text(duration, "nanoseconds");
  if (profile.timeline) over = "in the " + value_text(duration, "nanoseconds") + " before";
  const Stacks& stacks = profile.stacks;
  const ValueType& column = stacks.columns[stacks.default_column];
  if (column.type != "cpu" || column.unit != "nanoseconds") return over;
  const auto used = static_cast<double>(stacks.total(stacks.default_column));
  return fmt::format("{} ({} of one core)", over, share_text(used, duration));
}

std::string source_text(const manifest::Profile& entry) {
  const std::string source = entry.source() == "sampled" ? "outside" : entry.source();
  return joined({entry.estimated() ? "estimated" : "", phrase("from ", source)}, " ");
}

// "97% of stacks whole", rounded down. Empty at 100%.
std::string shortfall(bool is_known, double share, std::string_view what) {
  return is_known && share < 1 ? fmt::format("{:.0f}% {}", std::floor(100 * share), what) : "";
}

void add_gap(std::vector<Gap>& gaps, const Gap& gap) {
  const auto same = std::ranges::find_if(gaps, [&](const Gap& other) {
    return other.status == gap.status && other.reason == gap.reason && other.remedy == gap.remedy;
  });
  if (same == gaps.end()) {
    gaps.push_back(gap);
  } else {
    same->profiles += ", " + gap.profiles;
  }
}

void add_profile(ProfileSurvey& survey, const manifest::Profile& entry, const Contents& contents) {
  const auto found = contents.profiles.find(entry.name());
  const bool is_whole = entry.status() == "ok" || entry.status().empty();
  if (!is_whole) {
    add_gap(survey.gaps, {entry.name(), entry.status(), entry.reason(), entry.remedy()});
  }
  if (found == contents.profiles.end()) {
    if (is_whole) add_gap(survey.gaps, {entry.name(), "absent", "the bundle has no entry for it"});
    return;
  }
  const PackedProfile& message = found->second.message;
  if (!message) {
    survey.opaque.push_back(entry);
    return;
  }
  try {
    survey.shown.push_back({entry, stacks_of(message), message.tables().duration_nanos()});
    ShownProfile& shown = survey.shown.back();
    open_on_busy_time(shown);
    shown.timeline = timeline_of(contents, shown.stacks);
  } catch (const std::exception& error) {
    add_gap(survey.gaps, {entry.name(), "not shown", error.what(), "try go tool pprof on it"});
  }
}

}  // namespace

std::string joined(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) {
    if (!text.empty() && !part.empty()) text += separator;
    text += part;
  }
  return text;
}

std::string counted(double count, std::string_view noun) {
  const std::string_view plural = noun.ends_with('s') ? "es" : "s";
  return fmt::format("{} {}{}", value_text(count, "count"), noun, count == 1 ? "" : plural);
}

std::string subject_of(const manifest::Manifest& manifest) {
  const bool is_named = !manifest.processes().empty() && !manifest.processes(0).name().empty();
  return is_named ? manifest.processes(0).name() : "Profiles";
}

std::string title_of(const manifest::Manifest& manifest) {
  constexpr std::size_t kMostNames = 3;
  std::set<std::string> programs;
  for (const manifest::Process& process : manifest.processes()) {
    if (!process.name().empty()) programs.insert(process.name());
  }
  if (manifest.sources().empty() || programs.size() < 2) return subject_of(manifest);
  if (programs.size() > kMostNames) return counted(programs.size(), "program");
  return joined({programs.begin(), std::prev(programs.end())}) + " and " + *programs.rbegin();
}

std::string setting_of(const manifest::Manifest& manifest) {
  std::string who;
  if (!manifest.sources().empty()) {
    const auto is_used = [](const manifest::Source& source) { return !source.has_skipped(); };
    const auto used = std::ranges::count_if(manifest.sources(), is_used);
    who = "merged from " + counted(used, "bundle");
  } else if (!manifest.processes().empty() && manifest.processes(0).pid() != 0) {
    who = fmt::format("pid {}", manifest.processes(0).pid());
    if (const int others = manifest.processes_size() - 1; others > 0) {
      who += " and " + counted(others, "other process");
    }
  }
  return joined({joined({who, phrase("on ", manifest.host())}, " "),
                 period_text(manifest.start(), manifest.end()),
                 manifest.cancelled() ? "cut short" : ""});
}

std::string period_text(const std::string& start, const std::string& end) {
  const auto day = [](const std::string& time) { return time.substr(0, 10); };
  const auto hour = [](const std::string& time) { return time.substr(11, 8); };
  if (!is_utc_text(start)) return joined({start, end}, " to ");
  std::string text = joined({day(start), hour(start)}, " ");
  if (is_utc_text(end) && end != start) {
    text += " to " + joined({day(end) == day(start) ? "" : day(end), hour(end)}, " ");
  }
  return text + " UTC";
}

Severity severity_of(const manifest::Finding& finding) {
  if (finding.severity() == "critical") return Severity::kCritical;
  return finding.severity() == "info" ? Severity::kInfo : Severity::kWarning;
}

bool is_alarm(const manifest::Finding& finding) { return severity_of(finding) != Severity::kInfo; }

std::string_view name_of(Severity severity) {
  if (severity == Severity::kCritical) return "critical";
  return severity == Severity::kWarning ? "warning" : "info";
}

std::vector<const manifest::Finding*> ranked_findings(const manifest::Manifest& manifest) {
  std::vector<const manifest::Finding*> findings{manifest.findings().pointer_begin(),
                                                 manifest.findings().pointer_end()};
  std::ranges::stable_sort(findings, {}, [](const auto* finding) { return severity_of(*finding); });
  return findings;
}

std::string place_of(const manifest::Finding& finding, const manifest::Manifest& manifest) {
  const bool tells_pid =
      finding.has_pid() && manifest.processes_size() > 1 &&
      finding.text().find(fmt::format("(pid {}, ", finding.pid())) == std::string::npos;
  return joined({finding.host(), tells_pid ? fmt::format("pid {}", finding.pid()) : ""});
}

std::string failure_of(const manifest::Manifest& manifest) {
  const auto& profiles = manifest.profiles();
  const auto has_failed = [](const manifest::Profile& entry) { return entry.status() == "failed"; };
  const auto is_missing = [&](const manifest::Profile& entry) {
    return has_failed(entry) || entry.status() == "unavailable";
  };
  if (profiles.empty() || !std::ranges::all_of(profiles, is_missing)) return "";
  // Some profiles are unavailable even on a healthy host, so a failed one's reason is preferred.
  const auto failed = std::ranges::find_if(profiles, has_failed);
  const manifest::Profile& told = failed != profiles.end() ? *failed : profiles[0];
  return joined({"no profile could be collected", joined({told.reason(), told.remedy()}, "; ")},
                ": ");
}

std::string all_clear(const manifest::Manifest& manifest) {
  const std::optional<Death> death = death_of(manifest);
  if (std::ranges::any_of(manifest.findings(), is_alarm) || !failure_of(manifest).empty())
    return "";
  if (death && death->severity != Severity::kInfo) return "";
  // Only captures that ran the checks for faults have a `system`.
  if (manifest.has_system()) return "No alarm in what was collected.";
  if (!manifest.sources().empty()) return "The merged inputs record no alarm.";
  return "These profiles were not checked for faults, such as a deadlock.";
}

std::optional<double> resident_bytes_of(const manifest::Manifest& manifest) {
  if (manifest.memory().has_processes()) return manifest.memory().resident_bytes();
  const auto& processes = manifest.processes();
  if (std::ranges::count_if(processes, &manifest::Process::has_resident_bytes) != 1) {
    return std::nullopt;
  }
  return std::ranges::find_if(processes, &manifest::Process::has_resident_bytes)->resident_bytes();
}

std::string resident_text(const manifest::Memory& memory) {
  return value_text(memory.resident_bytes(), "bytes") + " resident" +
         (memory.processes() > 1 ? " in " + counted(memory.processes(), "process") : "");
}

std::optional<Death> death_of(const manifest::Manifest& manifest) {
  if (!manifest.has_death()) return std::nullopt;
  const manifest::Death& death = manifest.death();
  Death told{Severity::kWarning, "The process ended"};
  if (death.has_signal()) {
    told = {Severity::kCritical, "The process was killed by " + death.signal()};
  } else if (death.has_exit_status()) {
    told = {death.exit_status() == 0 ? Severity::kInfo : Severity::kWarning,
            fmt::format("The process exited with status {}", death.exit_status())};
  }
  if (death.oom_killed()) {
    told = {Severity::kCritical, told.text + ", and its cgroup counted an OOM kill at that time"};
  }
  const std::string memory =
      joined({phrase("", size_text(death.last_resident_bytes()), " resident"),
              phrase("peak until then ", size_text(death.peak_resident_bytes())),
              phrase("limit ", size_text(death.memory_limit_bytes()))});
  const std::string seen = "Last seen" + phrase(" at ", period_text(death.last_seen(), ""));
  told.text += "." + phrase(" " + seen + ": ", memory, ".");
  if (has_missed_crash(manifest)) {
    told.text += " The place was not recorded; `profpack capture --core` finds it in a core file.";
  }
  return told;
}

std::vector<Fact> capture_facts(const manifest::Manifest& manifest) {
  return without_blanks({
      {"Time", joined({period_text(manifest.start(), manifest.end()),
                       manifest.cancelled() ? "cut short by a signal or a timeout" : ""})},
      {"Cause", joined({manifest.cause().kind(), manifest.cause().text()}, ": ")},
      {"Tags", tags_text(manifest)},
      {"Stops", stops_text(manifest)},
      {"Privacy", manifest.anonymized() ? "host and user names are replaced" : ""},
      {"Writer", phrase("profpack ", manifest.format() == 0 ? "" : manifest.version())},
  });
}

std::vector<Fact> host_facts(const manifest::Manifest& manifest) {
  const manifest::System& system = manifest.system();
  const std::string cpus = system.cpus() > 0 ? counted(system.cpus(), "CPU") : "";
  return without_blanks({
      {"Name", manifest.host()},
      {"System", system.distribution()},
      {"Kernel", system.kernel()},
      {"CPU", joined({cpus, system.cpu()}, ": ")},
      {"Memory", size_text(system.memory_bytes())},
  });
}

std::string ShownProfile::total_text() const {
  const ValueType& column = stacks.columns[stacks.default_column];
  const auto total = static_cast<double>(stacks.total(stacks.default_column));
  if (column.unit != "count") return value_text(total, column.unit);
  const bool is_native = !entry.source().empty() && stacks.columns.size() == 1 &&
                         std::ranges::count(stacks.labels, "pid", &Stacks::Label::key) > 0;
  if (column.type == "threadcreate" || (column.type == "goroutine" && is_native)) {
    return counted(total, "thread");
  }
  if (column.type == "goroutine") return counted(total, "goroutine");
  return joined({value_text(total, "count"), column.type}, " ");
}

std::string ShownProfile::about() const {
  return joined({covers_text(*this), source_text(entry),
                 entry.contradicted() ? "contradicted by the process's own figures" : "",
                 shortfall(entry.has_rooted(), entry.rooted(), "of stacks whole"),
                 shortfall(entry.has_named(), entry.named(), "of frames named"),
                 entry.lost() > 0 ? counted(entry.lost(), "event") + " without a stack" : ""}) +
         states_text(stacks);
}

ProfileSurvey survey_profiles(const Contents& contents) {
  ProfileSurvey survey;
  const auto& entries = contents.manifest.profiles();
  const int count = std::min<int>(entries.size(), kMostProfiles);
  for (int index = 0; index < count; ++index) add_profile(survey, entries[index], contents);
  if (count < entries.size()) {
    survey.gaps.push_back({counted(entries.size() - count, "more profile"), "not shown",
                           fmt::format("only the first {} are", kMostProfiles),
                           "name one with profpack show --profile"});
  }
  return survey;
}

std::string opaque_text(const manifest::Profile& entry) {
  const bool is_perfetto = is_timeline(entry.name()) && entry.unit() == "events";
  if (!is_perfetto) return "is in the bundle, but is no pprof profile";
  return counted(entry.total(), "event") + "; open " + profile_path(entry.name()) + " in Perfetto";
}

}  // namespace profpack
