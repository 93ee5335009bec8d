#pragma once

#include <span>
#include <string>

#include "agent/report/markup.h"
#include "agent/report/page_data.h"

namespace profpack {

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
