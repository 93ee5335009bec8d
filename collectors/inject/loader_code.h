#pragma once

#include <cstddef>
#include <span>

namespace profpack {

// loader/loader.cc as machine code, which runs at any address. It starts at its first byte.
std::span<const std::byte> loader_code();

}  // namespace profpack
