// Which bundles a folder keeps. Each job (a target, its user and its limits) prunes only its own.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "collectors/base/clock.h"

namespace profpack {

struct Retention {
  std::optional<std::uint64_t> keep;
  std::optional<Duration> max_age;
  std::optional<std::uint64_t> max_bytes;

  [[nodiscard]] bool has_limit() const { return keep || max_age || max_bytes; }

  // One word, however the limits were spelled. Marks hold it, so its form must not change.
  [[nodiscard]] std::string text() const;
};

// What becomes of a bundle that is past the limits, and still waits for its upload.
enum class Unsent : std::uint8_t { kSpared, kDropped };

struct Pruned {
  std::size_t removed = 0;
  bool met_unsent = false;            // one was spared, or dropped
  std::vector<std::string> troubles;  // to be told even under --quiet
  std::vector<std::string> events;
};

// Removes the job's bundles from before `newest` until the limits hold.
// Those of another process that runs under `process_name` are another instance's, and stay.
Pruned prune(const std::filesystem::path& newest, std::string_view target_key,
             std::string_view process_name, const Retention& limits, Unsent unsent);

}  // namespace profpack
