// --attach and --attach-journal: the ends of logs, and configuration files.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "agent/bundle/contents.h"
#include "collectors/profiles/request.h"

namespace profpack {

// Gives each a name that is safe in an archive, and unlike the others. Throws BadInput.
std::vector<Attachment> plan_attachments(const std::vector<std::string>& files,
                                         const std::optional<std::string>& journal_unit);

// Adds them as they are now, masked. One that cannot be read soon costs only a note. Call it
// before anonymizing.
void attach(Contents& contents, std::span<const Attachment> attachments);

}  // namespace profpack
