// agent/privacy: keeps secrets and, if asked, the names of hosts and users out of a bundle.
#pragma once

#include "agent/bundle/contents.h"
#include "collectors/system/identities.h"

namespace profpack {

// Replaces host names, user names and home directories everywhere: those of this host, those that
// the contents give away, and `more`. A trace that cannot be rewritten is left out, with a reason.
// Call it last before packing.
void anonymize(Contents& contents, const Identities& more = {});

}  // namespace profpack
