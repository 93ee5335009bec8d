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

  // The same for a target that was running when its capture began. Its status is not known, and
  // it may have been killed, so its end counts at either severity.
  [[nodiscard]] bool raise_end(const manifest::Manifest& manifest, const std::string& path) const;

 private:
  std::optional<Severity> least_;
};

}  // namespace profpack
