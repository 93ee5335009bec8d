#include "agent/report/html.h"

#include "agent/report/page.h"
#include "agent/report/sections.h"

namespace profpack {

std::string report_html(const Contents& contents) {
  const manifest::Manifest& manifest = contents.manifest;
  ProfileSurvey survey = survey_profiles(contents);
  std::vector<PageProfile> profiles;
  profiles.reserve(survey.shown.size());
  for (ShownProfile& shown : survey.shown) {
    const manifest::Profile& entry = shown.entry;
    const bool is_partial = entry.status() == "partial";
    profiles.push_back(
        {entry.name(),
         joined(
             {entry.estimated() ? "about" : "", shown.total_text(), is_partial ? "(partial)" : ""},
             " "),
         joined({shown.about(), is_partial ? "partial: " + entry.reason() : ""}, "; ")});
    profiles.back().stacks = std::move(shown.stacks);
  }
  std::vector<std::string> notes{manifest.notes().begin(), manifest.notes().end()};
  for (const manifest::Profile& entry : survey.opaque) {
    notes.push_back(entry.name() + ": " + opaque_text(entry));
  }
  return page_html({
      .title = subject_of(manifest),
      .subtitle = setting_of(manifest),
      .vitals = vitals_list(manifest),
      .above = Markup{"{}{}", findings_section(manifest), memory_section(manifest.memory())},
      .profiles = profiles,
      .below = Markup{"{}{}{}", gaps_section(survey.gaps, notes), threads_section(contents),
                      system_section(contents)},
  });
}

}  // namespace profpack
