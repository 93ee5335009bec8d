#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "collectors/code/address_space.h"

namespace profpack {

// Names those of the addresses that lie in a global variable: "ledger", or "pool+0x28" for a part.
std::map<std::uint64_t, std::string> variables_at(const std::set<std::uint64_t>& addresses,
                                                  const AddressSpace& space);

}  // namespace profpack
