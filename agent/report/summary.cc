#include "agent/report/summary.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/case_conv.hpp>
#include <ranges>
#include <utility>

#include "agent/report/call_site.h"
#include "agent/report/facts.h"
#include "agent/report/titles.h"
#include "agent/report/top_rows.h"
#include "agent/report/wall_states.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

constexpr std::size_t kScreenLines = 50;
constexpr std::size_t kMostRows = 10;

// Levels of detail. The first whose summary fits the screen is used.
struct Detail {
  std::size_t top_rows;
  std::size_t info_evidence;
  std::size_t alarm_evidence;
  std::size_t findings;
  std::size_t notes;
};
constexpr std::array<Detail, 5> kDetails{{{kMostRows, 3, 8, 20, 8},
                                          {5, 0, 8, 20, 8},
                                          {3, 0, 6, 12, 5},
                                          {2, 0, 4, 10, 4},
                                          {1, 0, 3, 6, 1}}};

struct Top {
  const ShownProfile* profile;
  std::vector<TopRow> rows;
  std::vector<Chart> charts;
};

std::vector<TopRow> waits_in(const Stacks& stacks) {
  return top_rows(stacks, Blame::kWaiting, kMostRows);
}

// Busy time comes first, however many threads sleep. Idle time shows only if there is no other.
std::vector<TopRow> top_by_state(const ShownProfile& profile) {
  const Stacks& stacks = profile.stacks;
  std::vector<TopRow> rows{{"running", time_in(stacks, wall::kRunning)},
                           {"waiting for a CPU", time_in(stacks, wall::kRunnable)}};
  for (const TopRow& row : waits_in(only(stacks, wall::kBlocked))) {
    rows.push_back({"blocked in " + row.name, row.value});
  }
  std::ranges::stable_sort(rows, std::greater{}, &TopRow::value);
  const double least = std::max(least_busy_time(profile), rows.front().value / 20);
  std::erase_if(rows, [&](const TopRow& row) { return row.value < least; });
  for (const TopRow& row : waits_in(only(stacks, wall::kSleeping))) {
    rows.push_back({"sleeping in " + row.name, row.value, !opens_on_busy_time(stacks)});
  }
  if (!rows.empty()) return rows;
  for (const TopRow& row : waits_in(only(stacks, wall::kIdle))) {
    rows.push_back({"idle in " + row.name, row.value, !opens_on_busy_time(stacks)});
  }
  return rows.empty() ? waits_in(stacks) : rows;
}

// `wall` tells where threads wait, and a finding where they did so unusually. So a history shows
// its course and its CPU time.
Top top_of_history(const ShownProfile& profile) {
  constexpr std::size_t kRows = 3;
  return {&profile, top_rows(profile.stacks, Blame::kWork, kRows),
          profile.timeline ? charts_of(*profile.timeline) : std::vector<Chart>{}};
}

Top top_of(const ShownProfile& profile) {
  if (is_history(profile.stacks)) return top_of_history(profile);
  if (has_states(profile.stacks)) return {&profile, top_by_state(profile)};
  return {&profile,
          top_rows(profile.stacks, blame_in(profile.entry.name(), profile.stacks), kMostRows)};
}

Ink ink_of(Severity severity) {
  if (severity == Severity::kCritical) return Ink::kRed;
  return severity == Severity::kWarning ? Ink::kYellow : Ink::kBlue;
}

std::string label_of(Severity severity) {
  const std::string label{name_of(severity)};
  return severity == Severity::kInfo ? label : boost::to_upper_copy(label);
}

std::string stack_text(const manifest::Finding::Evidence& evidence) {
  constexpr std::size_t kLongest = 12;
  const StackLines lines{evidence};
  const std::size_t end = std::min(lines.size(), lines.first_shown() + kLongest);
  std::vector<std::string> frames;
  for (std::size_t index = lines.first_shown(); index < end; ++index) {
    const FrameLine frame{lines[index]};
    frames.push_back(short_name(frame.name).append(lines.is_plumbing(index) ? "" : frame.place));
  }
  if (end < lines.size()) frames.emplace_back("...");
  return joined(frames, " < ");
}

std::string process_text(const manifest::Manifest& manifest) {
  if (manifest.processes().empty() || !manifest.sources().empty()) return "";
  const manifest::Process& process = manifest.processes(0);
  return joined(
      {process.executable(), process.has_package() ? "from " + process.package() : "",
       process.has_threads() ? counted(process.threads(), "thread") : "",
       process.has_descriptors() ? counted(process.descriptors(), "descriptor") : "",
       process.has_resident_bytes() && (!manifest.has_memory() || manifest.processes_size() > 1)
           ? value_text(process.resident_bytes(), "bytes") + " resident"
           : "",
       process.has_started() ? "started " + period_text(process.started(), "") : "",
       process.ended() ? "ended" : ""});
}

std::string attachments_text(const Contents& contents) {
  std::vector<std::string> paths;
  for (const ArchiveEntry& file : contents.files) {
    if (file.path.starts_with(kAttachmentsFolder)) paths.push_back(file.path);
  }
  return joined(paths);
}

std::string memory_text(const manifest::Memory& memory) {
  if (memory.resident_bytes() <= 0) return "";
  std::vector<std::string> parts;
  for (const manifest::Memory::Part& part : memory.parts()) {
    if (part.bytes() == 0) continue;
    const bool needs_note =
        (part.name() == "unexplained" || part.name() == "live heap") && !part.note().empty();
    parts.push_back(joined(
        {part.name(), value_text(part.bytes(), "bytes"), needs_note ? "(" + part.note() + ")" : ""},
        " "));
  }
  return joined({joined({resident_text(memory), joined(parts)}, ": "), memory.note()}, "; ");
}

std::string host_text(const manifest::Manifest& manifest) {
  std::vector<std::string> parts;
  for (const Fact& fact : host_facts(manifest)) {
    if (fact.label != "Name") parts.push_back(fact.text);
  }
  return joined(parts);
}

class Summary {
 public:
  Summary(const Contents& contents, const Detail& detail, Style style)
      : contents_(contents), detail_(detail), screen_(style) {}

  std::string write(const ProfileSurvey& survey, const std::vector<Top>& tops) && {
    screen_.heading(title_of(manifest_), setting_of(manifest_));
    screen_.gap();
    write_findings();
    screen_.gap();
    write_facts();
    screen_.gap();
    for (const Top& top : tops) write_top(top);
    for (const manifest::Profile& entry : survey.opaque) {
      screen_.paragraph(entry.name(), opaque_text(entry));
    }
    screen_.gap();
    for (const Gap& gap : survey.gaps) write_gap(gap);
    write_notes();
    return std::move(screen_).text();
  }

 private:
  void write_findings() {
    screen_.paragraph("FAILED", failure_of(manifest_), Ink::kRed);
    const auto findings = ranked_findings(manifest_);
    const auto shown = findings | std::views::take(detail_.findings);
    // A crash says more than the death that it caused.
    const auto others = std::ranges::find_if_not(shown, &manifest::Finding::has_crash);
    for (const auto* crash : std::ranges::subrange{shown.begin(), others}) write(*crash);
    const std::optional<Death> death = death_of(manifest_);
    if (death) screen_.paragraph(label_of(death->severity), death->text, ink_of(death->severity));
    screen_.paragraph("Findings", all_clear(manifest_));
    for (const auto* finding : std::ranges::subrange{others, shown.end()}) write(*finding);
    write_rest(findings.size(), detail_.findings, "more finding");
  }

  void write(const manifest::Finding& finding) {
    const Severity severity = severity_of(finding);
    screen_.paragraph(label_of(severity),
                      joined({place_of(finding, manifest_), finding.text()}, ": "),
                      ink_of(severity));
    const std::size_t most =
        severity == Severity::kInfo ? detail_.info_evidence : detail_.alarm_evidence;
    for (const auto& evidence : finding.evidence() | std::views::take(most)) {
      screen_.item(evidence.text());
      screen_.aside(stack_text(evidence));
    }
    if (most > 0) write_rest(finding.evidence_size(), most, "more item");
  }

  void write_rest(std::size_t count, std::size_t told, std::string_view noun) {
    if (count <= told) return;
    screen_.aside(fmt::format("and {} in {}", counted(count - told, noun), kManifestPath));
  }

  void write_facts() {
    screen_.paragraph("Process", process_text(manifest_));
    if (!manifest_.processes().empty()) {
      const auto& args = manifest_.processes(0).args();
      screen_.paragraph("Arguments", joined({args.begin(), args.end()}, " "));
    }
    screen_.paragraph(manifest_.sources().empty() ? "With" : "Processes",
                      other_processes_text(manifest_));
    screen_.paragraph("Memory", memory_text(manifest_.memory()));
    screen_.paragraph("Host", host_text(manifest_));
    screen_.paragraph("Attached", attachments_text(contents_));
    for (const Fact& fact : capture_facts(manifest_)) {
      const bool is_usual = fact.label == "Time" || fact.label == "Writer" || fact.text == "none" ||
                            fact.text == "request";
      if (!is_usual) screen_.paragraph(fact.label, fact.text);
    }
  }

  void write_top(const Top& top) {
    const ShownProfile& profile = *top.profile;
    const Stacks& stacks = profile.stacks;
    const ValueType& column = stacks.columns[stacks.default_column];
    const bool needs_type = column.unit != "count" && column.type != profile.entry.name();
    const std::string total =
        top.rows.empty() && top.charts.empty()
            ? "nothing recorded"
            : joined({profile.total_text(), needs_type ? column.type : ""}, " ");
    screen_.paragraph(profile.entry.name(), joined({total, profile.about()}));
    for (const Chart& chart : top.charts | std::views::take(detail_.top_rows)) {
      screen_.row("", chart.name, chart.line);
    }
    const auto whole = static_cast<double>(stacks.total(stacks.default_column));
    for (const TopRow& row : top.rows | std::views::take(detail_.top_rows)) {
      screen_.row(row.is_in_total ? share_text(row.value, whole) : "",
                  value_text(row.value, column.unit), row.name);
    }
  }

  void write_gap(const Gap& gap) {
    const std::string label = gap.status == "partial" ? "Partial" : "Missing";
    const std::string status = gap.status == "partial" ? "" : " (" + gap.status + ")";
    const std::string advice = joined({gap.reason, gap.remedy, other_way(gap)}, "; ");
    screen_.paragraph(label, joined({gap.profiles + status, advice}, ": "), Ink::kYellow);
  }

  // The resident profile needs no probe.
  [[nodiscard]] std::string other_way(const Gap& gap) const {
    const bool lacks_heap =
        gap.status == "unavailable" && std::ranges::count(words_of(gap.profiles, ", "), "heap") > 0;
    if (!lacks_heap || !manifest_.has_system() || gap.remedy.find("resident") != gap.remedy.npos)
      return "";
    for (const manifest::Profile& entry : manifest_.profiles()) {
      if (entry.name() != "resident") continue;
      return entry.has_path() ? "meanwhile, resident shows who touched new memory" : "";
    }
    return "with a window, resident shows who touches new memory";
  }

  void write_notes() {
    std::vector<std::string> notes{manifest_.notes().begin(), manifest_.notes().end()};
    for (const manifest::Source& source : manifest_.sources()) {
      if (source.has_skipped())
        notes.push_back(source.name() + " was left out: " + source.skipped());
    }
    for (const std::string& note : notes | std::views::take(detail_.notes)) {
      screen_.paragraph("Note", note);
    }
    write_rest(notes.size(), detail_.notes, "more note");
  }

  const Contents& contents_;
  const manifest::Manifest& manifest_ = contents_.manifest;
  const Detail& detail_;
  Screen screen_;
};

}  // namespace

std::string summary_text(const Contents& contents, Style style) {
  return summary_text(contents, survey_profiles(contents), style);
}

std::string summary_text(const Contents& contents, const ProfileSurvey& survey, Style style) {
  std::vector<Top> tops;
  tops.reserve(survey.shown.size());
  for (const ShownProfile& profile : survey.shown) tops.push_back(top_of(profile));

  // The richest detail is for a few profiles on their own.
  std::string text;
  for (const Detail& detail : kDetails | std::views::drop(tops.size() > 3 ? 1 : 0)) {
    text = Summary{contents, detail, style}.write(survey, tops);
    if (std::cmp_less_equal(std::ranges::count(text, '\n'), kScreenLines)) break;
  }
  return text;
}

}  // namespace profpack
