#pragma once

#include <optional>
#include <string>

#include "agent/report/facts.h"

namespace profpack {

// --fail-on
class FailOn {
 public:
  // Throws BadInput.
  explicit FailOn(const std::optional<std::string>& severity);

  // Prints the bundle's alarms of that severity or worse as errors, and tells whether it has any.
  [[nodiscard]] bool raise(const manifest::Manifest& manifest, const std::string& path) const;

 private:
  std::optional<Severity> least_;
};

}  // namespace profpack
