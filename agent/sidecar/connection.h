#pragma once

#include "io.h"
#include "service.h"

namespace profpack {

// Reads one request of the library's, and replies with its result or its failure.
void answer_call(const UniqueFd& socket, Service& service) noexcept;

}  // namespace profpack
