// Finds the module that an address belongs to, without the loader's lock.
#pragma once

#include <cstdint>
#include <optional>

#include "collectors/in_target/probe/probe_state.h"

namespace profpack::probe {

// Call at start-up. They note the main program's segments, and its path.
void learn_main_program();
void learn_main_path();

// Records the module in the region when it is first seen. A module that takes the place of an
// unloaded one gets a number of its own. Signal-safe.
bool find_module(const RegionGuard& guard, std::uint64_t address, LoadedModule& module);

// An address in the code of the module that holds `address`, if its index has too few entries for
// that much code. Otherwise 0.
std::uint64_t code_with_few_entries(std::uint64_t address);

bool in_same_module(void* left, void* right);

// The PROT_* flags that the loader left on an address inside a module.
std::optional<int> page_protection(std::uint64_t address);

}  // namespace profpack::probe
