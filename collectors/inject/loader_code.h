#pragma once

#include <cstddef>
#include <span>

namespace profpack {

// in_target/loader/loader.cc as position-independent machine code. It starts at its first byte.
std::span<const std::byte> loader_code();

}  // namespace profpack
