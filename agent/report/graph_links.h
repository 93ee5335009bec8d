// Links to a view of the page's graphs. web/view.js reads their addresses.
#pragma once

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "agent/report/markup.h"
#include "agent/report/page_data.h"

namespace profpack {

using ViewSettings = std::vector<std::pair<std::string, std::string>>;

// To the stacks that have one of these functions, which are given by their short names.
Markup graph_link(const PageProfile& profile, std::span<const std::string> functions,
                  ViewSettings settings = {});

// Empty if no profile shows what the finding is about.
Markup graph_link(const manifest::Finding& finding, std::span<const PageProfile> profiles);

}  // namespace profpack
