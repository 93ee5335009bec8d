// A bundle from a core file. It has stacks and names, and none of the process's memory.
#pragma once

#include <optional>
#include <string>

#include "agent/bundle/contents.h"
#include "collectors/linux/core_locator.h"
#include "collectors/profiles/request.h"
#include "collectors/target/process_tree.h"

namespace profpack {

// Binaries are sought under `sysroot`, and then on this host. Throws std::runtime_error.
Contents contents_of_core(const std::string& path, const std::optional<std::string>& sysroot,
                          const Request& request);

// Of a target that died with no probe: from its core if there is one, and otherwise why not.
Contents contents_of_death(const ProcessTree& tree, const CoreLocator& locator,
                           const manifest::Death& death, const Request& request);

// For a crash that the probe missed: takes its findings and threads from the core, if there is one.
void add_core(Contents& last, const ProcessTree& tree, const CoreLocator& locator,
              const manifest::Death& death, const Request& request);

}  // namespace profpack
