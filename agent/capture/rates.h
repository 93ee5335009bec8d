#pragma once

#include <optional>
#include <string>

#include "collectors/region/region_layout.h"

namespace profpack {

class ProcessTree;

namespace api {
class Rates;
}

// A change of rates, as it was typed.
struct RateOptions {
  std::optional<std::string> heap;
  std::optional<std::string> block;
  std::optional<std::string> mutex;
  bool on = false;
  bool off = false;

  [[nodiscard]] bool changes_any() const { return heap || block || mutex || on || off; }

  // Throws BadInput.
  [[nodiscard]] region::Rates applied_to(region::Rates rates,
                                         const region::Rates& when_on = {}) const;
};

// Applies the change to each process that has a probe, and returns the rates that then hold.
// Throws Unavailable if none has.
api::Rates change_rates(ProcessTree& tree, const RateOptions& change);

}  // namespace profpack
