// Pages that are one file each, and work offline.
#pragma once

#include <map>
#include <string>

#include "agent/bundle/contents.h"

namespace profpack {

struct ProfileSurvey;

// report.html.
std::string report_html(const Contents& contents);
std::string report_html(const Contents& contents, ProfileSurvey survey);

struct DiffSide {
  const Contents& contents;
  std::string name;                      // such as its file's
  std::map<std::string, double> scales;  // by profile: what its values are multiplied by, if not 1
};

// A differential flame graph for each profile that both have, in the columns that both have.
// Functions are matched by name.
std::string diff_html(const DiffSide& before, const DiffSide& after);

}  // namespace profpack
