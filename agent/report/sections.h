// The parts of report.html that need no script. Each is empty if it has nothing to show, and says
// so if it shows only some.
#pragma once

#include <span>

#include "agent/report/facts.h"
#include "agent/report/markup.h"

namespace profpack {

Markup vitals_list(const manifest::Manifest& manifest);
Markup findings_section(const manifest::Manifest& manifest);
Markup memory_section(const manifest::Memory& memory);
Markup gaps_section(std::span<const Gap> gaps, std::span<const std::string> notes);
Markup threads_section(const Contents& contents);
Markup system_section(const Contents& contents);

Markup facts_card(std::string_view title, std::span<const Fact> facts);

}  // namespace profpack
