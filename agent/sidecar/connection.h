#pragma once

#include "agent/sidecar/service.h"
#include "collectors/base/io.h"

namespace profpack {

// Reads one request of the library's, and replies with its result or its failure.
void answer_call(const UniqueFd& socket, Service& service) noexcept;

}  // namespace profpack
