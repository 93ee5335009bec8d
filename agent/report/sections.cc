#include "agent/report/sections.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "agent/bundle/thread_groups.h"
#include "agent/report/call_site.h"
#include "agent/report/graph_links.h"

namespace profpack {
namespace {

constexpr std::size_t kMostFindings = 50;
constexpr std::size_t kMostEvidence = 20;
constexpr std::size_t kMostStackFrames = 64;
constexpr std::size_t kMostParts = 16;
constexpr std::size_t kMostNotes = 100;
constexpr std::size_t kMostRows = 500;
constexpr std::size_t kMostThreadBytes = 1 << 20;
constexpr std::size_t kMostFileBytes = 128 << 10;
constexpr std::size_t kMostBytesOfFiles = 1 << 20;

Markup rest_of(std::size_t count, std::size_t shown, std::string_view noun,
               std::string_view where = kManifestPath) {
  if (count <= shown) return {};
  return Markup{R"(<p class="cut">Not shown: {}. See {}.</p>)", counted(count - shown, noun),
                where};
}

// A log's news is at its end.
std::string_view last_lines(std::string_view text, std::size_t most_bytes) {
  if (text.size() <= most_bytes) return text;
  text.remove_prefix(text.size() - most_bytes);
  return text.substr(text.substr(0, text.size() - 1).find('\n') + 1);
}

// Cut at the end of a line, if there is one.
std::string_view first_lines(std::string_view text, std::size_t most_bytes) {
  if (text.size() <= most_bytes) return text;
  return text.substr(0, std::min(text.rfind('\n', most_bytes), most_bytes));
}

Markup frame_items(const StackLines& lines, std::size_t first, std::size_t end) {
  Markup items;
  for (std::size_t index = first; index < end; ++index) {
    const FrameLine frame{lines[index]};
    items.add(R"(<li class="{}" title="{}">{}<small>{}</small></li>)",
              lines.is_plumbing(index) ? "faint" : "", frame.name, short_name(frame.name),
              frame.place);
  }
  return items;
}

Markup evidence_item(const manifest::Finding::Evidence& evidence) {
  const StackLines lines{evidence};
  const std::size_t shown = std::min(lines.size(), kMostStackFrames);
  // Folding a single frame would save no room.
  const std::size_t folded = lines.first_shown() > 1 ? std::min(lines.first_shown(), shown) : 0;
  Markup frames;
  if (folded > 0) {
    frames.add(R"(<li class="folded"><details><summary>{}</summary><ol>{}</ol></details></li>)",
               counted(folded, "inner frame"), frame_items(lines, 0, folded));
  }
  frames.add("{}", frame_items(lines, folded, shown));
  if (!frames.empty()) frames = Markup{R"(<ol class="stack">{}</ol>)", frames};
  return Markup{"<li><p>{}</p>{}{}</li>", evidence.text(), frames,
                rest_of(evidence.stack_size(), kMostStackFrames, "more frame")};
}

Markup finding_line(Severity severity, std::string_view text, const Markup& link) {
  return Markup{R"(<span class="badge">{}</span><span class="text">{}</span>{})", name_of(severity),
                text, link};
}

Markup bare_finding(Severity severity, std::string_view text, const Markup& link = {}) {
  return Markup{R"(<div class="finding {}"><div class="line">{}</div></div>)", name_of(severity),
                finding_line(severity, text, link)};
}

Markup finding_card(const manifest::Finding& finding, const manifest::Manifest& manifest,
                    const Markup& link, bool is_first) {
  const Severity severity = severity_of(finding);
  const std::string text = joined({place_of(finding, manifest), finding.text()}, ": ");
  if (finding.evidence().empty()) return bare_finding(severity, text, link);
  Markup items;
  for (const auto& evidence : finding.evidence() | std::views::take(kMostEvidence)) {
    items.add("{}", evidence_item(evidence));
  }
  return Markup{R"(<details class="finding {}"{}><summary class="line">{}</summary>)"
                R"(<ul class="evidence">{}</ul>{}</details>)",
                name_of(severity),
                is_first && severity != Severity::kInfo ? " open" : "",
                finding_line(severity, text, link),
                items,
                rest_of(finding.evidence_size(), kMostEvidence, "more item")};
}

Markup thread_group(const ThreadGroup& group, bool is_first) {
  const std::vector<std::string>& headings = group.headings;
  const bool is_open = is_first || std::ranges::any_of(headings, [](const std::string& heading) {
                         return heading.find(", held by ") != std::string::npos;
                       });
  Markup body;
  for (const SourceFrame& frame : group.stack) {
    body.add("<span>{}({})</span><small>{}</small>", frame.name, frame.is_inlined ? "..." : "",
             place_text(frame, ""));
  }
  if (const auto& creator = group.creator) {
    body.add("<span>created by {}</span><small>{}</small>", creator->name,
             place_text(*creator, ""));
  }
  for (const std::string& line : group.stray_lines) body.add("<span>{}</span>", line);
  Markup others;
  for (const std::string_view heading : headings | std::views::drop(1)) {
    others.add("<li>{}</li>", heading);
  }
  if (!others.empty()) others = Markup{R"(<ul class="others">{}</ul>)", others};
  return Markup{R"(<details class="thread"{}><summary><span class="count">{}</span>)"
                R"(<code>{}</code></summary>{}<div class="calls">{}</div></details>)",
                is_open ? " open" : "",
                counted(headings.size(), "thread"),
                headings.empty() ? "" : headings.front(),
                others,
                body};
}

Markup table_card(std::string_view title, const Markup& head, const Markup& rows,
                  std::size_t count) {
  return Markup{R"(<div class="card wide"><h3>{}</h3><div class="scroll" tabindex="0"><table>)"
                "<thead><tr>{}</tr></thead><tbody>{}</tbody></table></div>{}</div>",
                title, head, rows, rest_of(count, kMostRows, "more row")};
}

Markup process_table(const manifest::Manifest& manifest) {
  if (manifest.processes().empty() || manifest.processes(0).pid() == 0) return {};
  Markup rows;
  for (const manifest::Process& process : manifest.processes() | std::views::take(kMostRows)) {
    rows.add(R"(<tr><td class="number">{}</td><td>{}{}</td><td class="number">{}</td>)"
             R"(<td class="number">{}</td><td class="number">{}</td><td>{}</td>)"
             R"(<td class="name">{}<small>{}</small></td></tr>)",
             process.pid(), process.name(), process.ended() ? " (ended)" : "",
             process.has_threads() ? value_text(process.threads(), "count") : "",
             process.has_descriptors() ? value_text(process.descriptors(), "count") : "",
             process.has_resident_bytes() ? value_text(process.resident_bytes(), "bytes") : "",
             period_text(process.started(), ""), process.executable(),
             joined({process.args().begin(), process.args().end()}, " "));
  }
  const Markup head{R"(<th class="number">Pid</th><th>Name</th><th class="number">Threads</th>)"
                    R"(<th class="number">Descriptors</th><th class="number">Resident</th>)"
                    "<th>Started</th><th>Program</th>"};
  return table_card("Processes", head, rows, manifest.processes_size());
}

Markup source_table(const manifest::Manifest& manifest) {
  if (manifest.sources().empty()) return {};
  Markup rows;
  for (const manifest::Source& source : manifest.sources() | std::views::take(kMostRows)) {
    rows.add(R"(<tr><td class="name">{}</td><td>{}</td><td>{}</td><td>{}</td></tr>)", source.name(),
             source.host(), period_text(source.start(), source.end()),
             source.has_skipped() ? "left out: " + source.skipped() : "merged");
  }
  return table_card("Merged from", Markup{"<th>Bundle</th><th>Host</th><th>Time</th><th>Use</th>"},
                    rows, manifest.sources_size());
}

Markup file_list(const Contents& contents) {
  Markup list;
  std::size_t count = 0;
  std::size_t shown = 0;
  std::size_t bytes = 0;
  for (const ArchiveEntry& file : contents.files) {
    if (file.path == kThreadsPath || file.path == kSummaryPath || file.path == kReportPath)
      continue;
    ++count;
    const bool is_attached = file.path.starts_with(kAttachmentsFolder);
    const std::string_view text =
        (is_attached ? last_lines : first_lines)(file.bytes, kMostFileBytes);
    const bool is_binary = text.find('\0') != std::string_view::npos;
    if (is_binary || shown == kMostRows || bytes + text.size() > kMostBytesOfFiles) continue;
    ++shown;
    bytes += text.size();
    list.add(
        R"(<details class="file"><summary><code>{}</code></summary><pre tabindex="0">{}</pre>{}</details>)",
        file.path, Markup::preformatted(text),
        rest_of(file.bytes.size(), text.size(), is_attached ? "earlier byte" : "more byte",
                "the bundle"));
  }
  if (count == 0) return {};
  return Markup{R"(<div class="card wide list">{}{}</div>)", list,
                rest_of(count, shown, "file", "the bundle")};
}

}  // namespace

Markup vitals_list(const manifest::Manifest& manifest) {
  if (!manifest.sources().empty()) return {};  // the sum of several moments would mean nothing
  double threads = 0;
  double descriptors = 0;
  for (const manifest::Process& process : manifest.processes()) {
    threads += process.threads();
    descriptors += process.descriptors();
  }
  Markup items;
  const auto add = [&](std::string_view label, double value, std::string_view unit) {
    if (value > 0) items.add("<div><dt>{}</dt><dd>{}</dd></div>", label, value_text(value, unit));
  };
  add("Resident", resident_bytes_of(manifest).value_or(0), "bytes");
  add("Processes", manifest.processes_size() > 1 ? manifest.processes_size() : 0, "count");
  add("Threads", threads, "count");
  add("Descriptors", descriptors, "count");
  return items.empty() ? items : Markup{R"(<dl class="vitals">{}</dl>)", items};
}

Markup findings_section(const manifest::Manifest& manifest, std::span<const PageProfile> profiles) {
  Markup list;
  if (const std::string failure = failure_of(manifest); !failure.empty()) {
    list.add("{}", bare_finding(Severity::kCritical, failure));
  }
  const auto findings = ranked_findings(manifest);
  const auto shown = findings | std::views::take(kMostFindings);
  const auto add_card = [&](const manifest::Finding* finding) {
    list.add("{}", finding_card(*finding, manifest, graph_link(*finding, profiles),
                                finding == findings.front()));
  };
  const auto others = std::ranges::find_if_not(shown, &manifest::Finding::has_crash);
  std::for_each(shown.begin(), others, add_card);
  if (const auto death = death_of(manifest))
    list.add("{}", bare_finding(death->severity, death->text));
  if (const std::string text = all_clear(manifest); !text.empty()) {
    list.add(R"(<div class="finding"><p class="line">{}</p></div>)", text);
  }
  std::for_each(others, shown.end(), add_card);
  return Markup{
      R"(<section id="findings"><h2>Findings</h2><div class="card list">{}{}</div></section>)",
      list, rest_of(findings.size(), kMostFindings, "more finding")};
}

Markup memory_section(const manifest::Memory& memory) {
  if (memory.resident_bytes() <= 0) return {};
  Markup bar;
  Markup rows;
  double left = 0;
  int index = 0;
  for (const manifest::Memory::Part& part : memory.parts() | std::views::take(kMostParts)) {
    constexpr int kColors = 7;
    const std::string color =
        part.name() == "unexplained" ? "rest" : std::to_string(index++ % kColors);
    const double width = part.bytes() > 0 ? 100 * part.bytes() / memory.resident_bytes() : 0;
    bar.add(R"(<rect class="part-{}" x="{:.2f}%" width="{:.2f}%" height="100%"/>)", color, left,
            width);
    left += width;
    rows.add(R"(<tr><td><i class="swatch part-{}"></i>{}<small>{}</small></td>)"
             R"(<td class="number">{}</td><td class="number faint">{}</td></tr>)",
             color, part.name(), part.note(), value_text(part.bytes(), "bytes"),
             share_text(part.bytes(), memory.resident_bytes()));
  }
  return Markup{R"(<section id="memory"><h2>Where the memory is <span>{}</span></h2>)"
                R"(<div class="card"><svg class="split" aria-hidden="true">{}</svg>)"
                R"(<table class="parts">{}</table><p class="faint">{}</p>{}</div></section>)",
                resident_text(memory),
                bar,
                rows,
                memory.note(),
                rest_of(memory.parts_size(), kMostParts, "more part")};
}

Markup gaps_section(std::span<const Gap> gaps, std::span<const std::string> notes) {
  if (gaps.empty() && notes.empty()) return {};
  Markup list;
  for (const Gap& gap : gaps) {
    list.add(R"(<div class="finding"><div class="line"><span class="badge">{}</span>)"
             R"(<span class="text"><b>{}</b> {}<small>{}</small></span></div></div>)",
             gap.status, gap.profiles, gap.reason, gap.remedy);
  }
  for (const std::string& note : notes | std::views::take(kMostNotes)) {
    list.add(R"(<div class="finding"><div class="line"><span class="badge">note</span>)"
             R"(<span class="text">{}</span></div></div>)",
             note);
  }
  return Markup{
      R"(<section id="gaps"><h2>Gaps and notes</h2><div class="card list">{}{}</div></section>)",
      list, rest_of(notes.size(), kMostNotes, "more note")};
}

Markup threads_section(const Contents& contents) {
  const auto file = std::ranges::find(contents.files, kThreadsPath, &ArchiveEntry::path);
  if (file == contents.files.end() || file->bytes.empty()) return {};
  const std::string_view shown = first_lines(file->bytes, kMostThreadBytes);
  Markup groups;
  for (std::string_view rest = shown; !rest.empty();) {
    groups.add("{}", thread_group(decode_thread_group(take_thread_group(rest)), groups.empty()));
  }
  return Markup{
      R"(<section id="threads"><h2>Threads <span>grouped by stack</span></h2><div class="card list">)"
      R"(<div class="toolbar scripted"><input id="thread-search" type="search" aria-label="Filter threads")"
      R"( placeholder="Filter by id, name, state or function"><output id="thread-matches"></output>)"
      R"(<button id="thread-expand" type="button" aria-pressed="false">Expand all</button></div>{}{}</div></section>)",
      groups, rest_of(file->bytes.size(), shown.size(), "more byte", kThreadsPath)};
}

Markup system_section(const Contents& contents) {
  const manifest::Manifest& manifest = contents.manifest;
  const Markup cards{"{}{}{}{}{}",
                     facts_card("Host", host_facts(manifest)),
                     facts_card("Capture", capture_facts(manifest)),
                     process_table(manifest),
                     source_table(manifest),
                     file_list(contents)};
  if (cards.empty()) return {};
  return Markup{R"(<section id="system"><h2>System</h2><div class="cards">{}</div></section>)",
                cards};
}

Markup facts_card(std::string_view title, std::span<const Fact> facts) {
  if (facts.empty()) return {};
  Markup items;
  for (const Fact& fact : facts) items.add("<dt>{}</dt><dd>{}</dd>", fact.label, fact.text);
  return Markup{R"(<div class="card"><h3>{}</h3><dl class="facts">{}</dl></div>)", title, items};
}

}  // namespace profpack
