#include "agent/report/html.h"

#include <fmt/format.h>

#include <algorithm>

#include "agent/report/sections.h"
#include "agent/report/top_rows.h"
#include "agent/report/web_assets.h"

namespace profpack {
namespace {

// A second of work must show in an idle minute. But a stall may be a sleep, which is not busy.
void open_history(Stacks& stacks, const manifest::Manifest& manifest) {
  const bool has_stall = std::ranges::any_of(manifest.findings(), [](const auto& finding) {
    return finding.kind() == "recent_spike" && finding.text().starts_with("stall:");
  });
  const bool is_busy = !has_stall && stacks.total(Timeline::kBusyColumn) > 0;
  stacks.default_column = is_busy ? Timeline::kBusyColumn : Timeline::kWallColumn;
}

}  // namespace

std::string page_html(const Page& page) {
  const Markup head{
      R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'sha256-{}'; style-src 'sha256-{}'; img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{} &middot; profpack</title>
)",
      kReportScript.sha256, kReportStyles.sha256, page.title};
  const Markup top{
      R"(<div class="top"><span class="mark">profpack</span><nav id="links" aria-label="Sections"></nav>
<button id="theme" class="scripted" type="button">Theme</button></div>
<main>
<header><div><h1>{}</h1><p>{}</p></div>{}</header>
<div class="overview">{}</div>
)",
      page.title, page.subtitle, page.vitals, page.above};
  return fmt::format(R"({}<style>{}</style>
{}{}{}
</main>
<script id="data" type="application/json">{}</script>
<script type="module">{}</script>
</html>
)",
                     head.html(), kReportStyles.text, top.html(),
                     page.profiles.empty() ? "" : kExplorerMarkup.text, page.below.html(),
                     page_data(page.profiles), kReportScript.text);
}

std::string report_html(const Contents& contents) {
  return report_html(contents, survey_profiles(contents));
}

std::string report_html(const Contents& contents, ProfileSurvey survey) {
  const manifest::Manifest& manifest = contents.manifest;
  std::vector<PageProfile> profiles;
  profiles.reserve(survey.shown.size());
  for (ShownProfile& shown : survey.shown) {
    const manifest::Profile& entry = shown.entry;
    if (is_history(shown.stacks)) open_history(shown.stacks, manifest);
    const bool is_partial = entry.status() == "partial";
    profiles.push_back(
        {entry.name(),
         joined(
             {entry.estimated() ? "about" : "", shown.total_text(), is_partial ? "(partial)" : ""},
             " "),
         joined({shown.about(), is_partial ? "partial: " + entry.reason() : ""}, "; ")});
    if (entry.name() == "recent") profiles.back().timeline = std::move(shown.timeline);
    profiles.back().blame = blame_in(entry.name(), shown.stacks);
    profiles.back().stacks = std::move(shown.stacks);
  }
  std::vector<std::string> notes{manifest.notes().begin(), manifest.notes().end()};
  for (const manifest::Profile& entry : survey.opaque) {
    notes.push_back(entry.name() + ": " + opaque_text(entry));
  }
  return page_html({
      .title = title_of(manifest),
      .subtitle = setting_of(manifest),
      .vitals = vitals_list(manifest),
      .above =
          Markup{"{}{}", findings_section(manifest, profiles), memory_section(manifest.memory())},
      .profiles = profiles,
      .below = Markup{"{}{}{}", gaps_section(survey.gaps, notes), threads_section(contents),
                      system_section(contents)},
  });
}

}  // namespace profpack
