// How show, diff and merge take folders and s3:// prefixes.
#pragma once

#include "agent/analysis/merge_all.h"
#include "agent/cli/command.h"

namespace profpack {

// As they were typed.
struct SelectionOptions {
  std::optional<std::string> since;
  std::optional<std::string> until;
  std::vector<std::string> tags;
  std::optional<std::string> repeats;
};

Options options_of(SelectionOptions& selection);

// Tells of progress and of skipped bundles on standard error. Throws BadInput.
Merged merge_selected(const std::vector<std::string>& places, const SelectionOptions& options,
                      bool is_quiet);

// One bundle as it is, or several as their merge.
Input read_selected(const std::string& place, const SelectionOptions& options);

}  // namespace profpack
