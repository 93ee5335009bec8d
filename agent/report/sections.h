// A page, and those of its sections that need no script. Each section is empty if it has nothing to
// show, and says so if it shows only some.
#pragma once

#include <span>
#include <string>

#include "agent/report/facts.h"
#include "agent/report/markup.h"
#include "agent/report/page_data.h"

namespace profpack {

Markup vitals_list(const manifest::Manifest& manifest);
Markup findings_section(const manifest::Manifest& manifest, std::span<const PageProfile> profiles);
Markup memory_section(const manifest::Memory& memory);
Markup gaps_section(std::span<const Gap> gaps, std::span<const std::string> notes);
Markup threads_section(const Contents& contents);
Markup system_section(const Contents& contents);

Markup facts_card(std::string_view title, std::span<const Fact> facts);

struct Page {
  std::string title;
  std::string subtitle;
  Markup vitals;  // beside the title
  Markup above;   // sections above the profiles
  std::span<const PageProfile> profiles;
  Markup below;
};

// The whole file, with its styles, its script, and a policy that lets nothing else load or run.
std::string page_html(const Page& page);

}  // namespace profpack
